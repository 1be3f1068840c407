"""Bus bandwidth against message size. Needs the `plot` extra."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from cclmatrix.smoke.sweep import Measurement
from cclmatrix.worlds.bench_report import BenchReport

FORMATS = tuple(FigureCanvasBase.get_supported_filetypes())


def plot_bandwidth(report: BenchReport, path: Path) -> None:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.add_subplot()
    collectives = dict.fromkeys(each.point.collective for each in report.measurements)
    for index, name in enumerate(collectives):
        _draw(axes, report.measurements, name, label=name, style=f"C{index}o-")
        if report.baseline:
            saved = report.baseline.measurements.values()
            _draw(axes, saved, name, label=f"{name}, saved run", style=f"C{index}--")
    setup = report.outcome.setup
    axes.set_title(f"{setup.backend} on {setup.device}, {setup.ranks} ranks")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(lambda size, _: _size_text(size))
    axes.set(xlabel="size", ylabel="bus bandwidth (GB/s)", ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path)


def _draw(
    axes: Axes, measurements: Iterable[Measurement], collective: str, *, label: str, style: str
) -> None:
    line = [each for each in measurements if each.point.collective == collective]
    sizes, bandwidths = [each.point.size for each in line], [each.busbw for each in line]
    if line:
        axes.plot(sizes, bandwidths, style, label=label, markersize=4)


def _size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:g} {unit}"
        size /= 1024
    return f"{size:g} GiB"

"""Time whole commands side by side, so that each figure is a ratio from one run."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

# An editable install would otherwise compile its source on each run, as no installed peer does.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

CCLMATRIX = (sys.executable, "-m", "cclmatrix")


def seconds_to_run(command: Sequence[str], statuses: Sequence[int] = (0,), **options) -> float:
    started = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True, **options)
    seconds = time.perf_counter() - started
    if result.returncode not in statuses:
        sys.exit(f"{command} exited {result.returncode}:\n{result.stdout}{result.stderr}")
    return seconds


def median_seconds(commands: Mapping[str, Sequence[str]], rounds: int = 5, **options) -> dict:
    """The median of each command. They take turns, so that drift in the machine hits all alike."""
    samples = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            samples[name].append(seconds_to_run(command, **options))
    return {name: statistics.median(times) for name, times in samples.items()}


def print_ratio(what: str, ours: float, peer: float, *, at_most: float, unit: str = "s") -> None:
    ratio = ours / peer
    verdict = "met" if ratio <= at_most else "MISSED"
    print(
        f"{what}: {ours:.4g} {unit} / {peer:.4g} {unit} = {ratio:.3f}"
        f" (target: at most {at_most:.3g}, {verdict})"
    )

"""From a runner's first step to torch imported in the first script, against hand-written uv.

Both sides install from one folder of wheels, served on the loopback address, so the network is
left out. The wheels are downloaded once, with pip's own configuration.
"""

import argparse
import hashlib
import http.server
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from functools import partial
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from measure import print_ratio, seconds_to_run
from packaging.utils import canonicalize_name

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument(
    "--cuda",
    nargs=2,
    metavar=("TORCH", "CUDA"),
    help="time an NCCL job with this CUDA build from pip's index, such as 2.14.1 13.0. Needs 20 GB",
)
OPTIONS = parser.parse_args()
BUILD, CUDA = OPTIONS.cuda or (version("torch"), None)
TORCH = BUILD.partition("+")[0]
REPOSITORY = Path(__file__).resolve().parents[1]
PYTHON = Path(sys._base_executable).resolve()
TARGET = f"cuda{CUDA}-{TORCH}" if CUDA else TORCH
MATRIX = f"""
backend: {"nccl" if CUDA else "gloo"}
on: push
targets: {{runner: own, torch: {TORCH}, index: default{f", cuda: {CUDA}" if CUDA else ""}}}
stages: {{{", ".join(f"job{n}: {{run: python -c 'import torch'}}" for n in range(1, 6))}}}
"""
# A runner that lasts has uv already, and uv's cache.
BY_HAND = f"""
[ -e "$HOME/uv/bin/uv" ] || python3 -m pip install --quiet --target "$HOME/uv" uv
"$HOME/uv/bin/uv" venv --quiet --python python3 .venv
"$HOME/uv/bin/uv" pip install --quiet --index-url "$PIP_INDEX_URL" torch=={TORCH}
.venv/bin/python -c 'import torch'
"""


class Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Index(http.server.ThreadingHTTPServer):
    # With the default of 5, uv's parallel connections are dropped, and each retries after a second.
    request_queue_size = 128


def serve_wheels(folder: Path) -> tuple[Path, str]:
    """As PyTorch's index does: with hashes, and with each wheel's metadata beside it."""
    wheels = folder / "files"
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", f"--wheel-dir={wheels}"]
    seconds_to_run([*command, REPOSITORY, f"torch=={BUILD}"])
    for wheel in list(wheels.glob("*.whl")):
        with zipfile.ZipFile(wheel) as archive:
            name = min((n for n in archive.namelist() if n.endswith("-info/METADATA")), key=len)
            Path(f"{wheel}.metadata").write_bytes(archive.read(name))
        page = folder / canonicalize_name(wheel.name.partition("-")[0]) / "index.html"
        page.parent.mkdir()
        link = f"/files/{quote(wheel.name)}#sha256={hashlib.sha256(wheel.read_bytes()).hexdigest()}"
        page.write_text(f'<a href="{link}" data-core-metadata="true">{wheel.name}</a>')
    server = Index(("127.0.0.1", 0), partial(Files, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return next(wheels.glob("cclmatrix-*.whl")), f"http://127.0.0.1:{server.server_port}"


class Runner:
    """A self-hosted runner's folders. Each job gets a new checkout and an empty RUNNER_TEMP."""

    def __init__(self, folder: Path, project: Path, index: str) -> None:
        self.folder, self.project, self.checkout = folder, project, folder / "work/repository"
        (folder / "bin").mkdir(parents=True)
        (folder / "bin/python3").symlink_to(PYTHON)
        self.env = {
            "PATH": f"{folder}/bin:/usr/bin:/bin",
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": index,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "GITHUB_ACTIONS": "true",
            "GITHUB_EVENT_NAME": "push",
            "RUNNER_WORKSPACE": f"{folder}/work",
            "RUNNER_TEMP": f"{folder}/temp",
        }

    def run(self, script: str, *, new_checkout: bool = True) -> tuple[float, float]:
        """Seconds by the clock, and of CPU."""
        if new_checkout:
            for folder in (self.checkout, self.folder / "temp"):
                shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree(self.project, self.checkout)
            (self.folder / "temp").mkdir()
        os.sync()  # or this run would pay for writing the files of the one before
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        seconds = seconds_to_run(["bash", "-ec", script], cwd=self.checkout, env=self.env)
        return seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    def discard(self) -> None:
        """For five seconds, ext4 is slow to make files where many were just deleted."""
        shutil.rmtree(self.folder)
        os.sync()
        time.sleep(6)


def ours(stage: int) -> str:
    return f"exec bash .github/cclmatrix/bootstrap.sh nox -s job{stage}-ci-{TARGET}"


def megabytes(folder: Path) -> int:
    """du counts a file once, however many links it has."""
    return int(subprocess.check_output(["du", "-sm", folder]).split()[0])


def main(top: Path) -> None:
    tool, index = serve_wheels(top / "index")
    project = top / "project"
    (project / "matrix").mkdir(parents=True)
    (project / "matrix/project.yaml").write_text(f"tool: {tool}\nrunners: {{own: {{labels: x}}}}")
    (project / "matrix/ci.yaml").write_text(MATRIX)
    (project / "noxfile.py").write_text("import cclmatrix.nox\n\ncclmatrix.nox.register()\n")
    seconds_to_run([sys.executable, "-m", "cclmatrix", "generate"], cwd=project)

    samples = {}
    for number in range(OPTIONS.rounds):
        for name, script in (("uv", BY_HAND), ("ours", ours(1))):
            runner = Runner(top / name, project, index)
            for state in ("bare", "lasting", "lasting", "lasting"):  # short runs vary more
                samples.setdefault((name, state), []).append(runner.run(script))
            if name == "ours" and number == OPTIONS.rounds - 1:
                one_job = megabytes(runner.folder)
                for other in range(2, 6):
                    runner.run(ours(other), new_checkout=False)
                five_jobs = megabytes(runner.folder)
            elif name == "uv":
                one_copy = megabytes(runner.checkout / ".venv")
            runner.discard()

    for state, target in (("bare", 1.5), ("lasting", 1.0)):
        for column, unit in enumerate(("s", "CPU s")):
            we, uv = (
                statistics.median(sample[column] for sample in samples[name, state])
                for name in ("ours", "uv")
            )
            print_ratio(f"a {state} runner / uv by hand", we, uv, at_most=target, unit=unit)
    what = f"disk for five jobs, with the tool (one job: {one_job} MB) / one environment with torch"
    print_ratio(what, five_jobs, one_copy, at_most=1.2, unit="MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

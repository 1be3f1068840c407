"""The build of examples/cpp-backend in a fresh checkout, with a warm ccache against a cold one."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from measure import CCLMATRIX, print_ratio, seconds_to_run

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/cpp-backend"


def build_in(checkout: Path, cache: Path) -> tuple[float, float, dict]:
    """The seconds of the whole job and of its build script, and the cache's statistics."""
    leftovers = shutil.ignore_patterns(".cclmatrix", ".nox", "build", "dist", "*.egg-info")
    shutil.copytree(EXAMPLE, checkout, ignore=leftovers)
    subprocess.run(["git", "init", "--quiet"], cwd=checkout, check=True)
    env = {**os.environ, "CCACHE_DIR": str(cache)}
    whole = seconds_to_run([*CCLMATRIX, "run", "build-storeccl"], cwd=checkout, env=env)
    [lock] = (json.loads(path.read_text()) for path in checkout.glob(".cclmatrix/*/lock.json"))
    [script] = (step["seconds"] for step in lock["steps"] if step["title"] == "run")
    shutil.rmtree(checkout)
    return whole, script, lock["cache"]


def main() -> None:
    if not shutil.which("ccache"):
        raise SystemExit("This benchmark needs ccache.")
    with tempfile.TemporaryDirectory() as scratch:
        cold, warm = (build_in(Path(scratch, name), Path(scratch, "cache")) for name in "ab")
    print(f"cold: {cold[2]}; warm: {warm[2]}")
    print(f"the whole job, with torch's install: {warm[0]:.1f} s warm, {cold[0]:.1f} s cold")
    print_ratio("the build script, warm to cold", warm[1], cold[1], at_most=0.3)


if __name__ == "__main__":
    main()

"""Lint 100 workflows, against check-jsonschema on the same files.

Given folders, such as checkouts of other projects, it times their workflows instead.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from measure import CCLMATRIX, median_seconds, print_ratio

WORKFLOWS = 100

ACTION = """\
inputs:
  role: {default: ""}
runs:
  using: composite
  steps:
    - if: inputs.role != ''
      uses: aws-actions/configure-aws-credentials@v6
      with:
        role-to-assume: ${{ inputs.role }}
        aws-region: us-east-1
    - run: pip install -r requirements.txt
      shell: bash
"""

# Every second job lacks its grant, so that findings are made and printed too.
WORKFLOW = """\
name: suite-NUMBER
on:
  pull_request:
  push: {branches: [main], tags: ["ciflow/*"]}
  schedule: [{cron: "17 3 * * *"}]
  workflow_dispatch:
permissions:
  contents: read
jobs:
"""
JOBS = """\
  build-NUMBER:
    runs-on: [self-hosted, gpu]
    permissions: {contents: read, id-token: write}
    container:
      image: nvidia/cuda:13.0.0-devel-ubuntu24.04
      options: --gpus all --shm-size=8g
    strategy:
      matrix:
        python: ["3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - uses: ./.github/actions/setup
        with:
          role: ${{ github.event_name == 'push' && vars.ROLE || '' }}
      - name: Build NUMBER
        run: |
          pip install torch --index-url https://download.pytorch.org/whl/cu130
          python -m build --wheel --no-isolation --outdir dist/NUMBER
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-NUMBER-${{ matrix.python }}
          path: dist
  test-NUMBER:
    needs: build-NUMBER
    uses: pytorch/test-infra/.github/workflows/linux_job_v2.yml@main
    strategy:
      matrix:
        python: ["3.11", "3.12"]
        arch: [cuda, rocm]
        include:
          - {arch: cuda, version: "13.0", tag: cu130}
          - {arch: rocm, version: "7.2", tag: rocm7.2}
    with:
      gpu-arch-type: ${{ matrix.arch }}
      gpu-arch-version: ${{ matrix.version }}
      download-artifact: wheel-NUMBER-${{ matrix.python }}
      script: |
        pip install torch --index-url https://download.pytorch.org/whl/${{ matrix.tag }}
        pytest tests/NUMBER
"""


def write_workflows(root: Path) -> None:
    (root / ".github/actions/setup").mkdir(parents=True)
    (root / ".github/actions/setup/action.yml").write_text(ACTION)
    (root / ".github/workflows").mkdir()
    for number in range(WORKFLOWS):
        jobs = "".join(JOBS.replace("NUMBER", f"{number}-{pair}") for pair in range(2))
        text = WORKFLOW.replace("NUMBER", str(number)) + jobs
        (root / f".github/workflows/suite-{number}.yml").write_text(text)


def compare(roots: list[Path]) -> None:
    files = [str(path) for root in roots for path in root.glob(".github/workflows/*.y*ml")]
    peer = (sys.executable, "-m", "check_jsonschema", "--builtin-schema", "github-workflows")
    commands = {"lint": [*CCLMATRIX, "lint", *files], "check-jsonschema": [*peer, *files]}
    # A crash exits 1 too, and is quick.
    verdict = subprocess.run(commands["lint"], capture_output=True, text=True).stdout
    if not verdict.endswith(f"in {len(files)} workflows\n"):
        sys.exit("lint did not get through the workflows")
    seconds = median_seconds(commands, statuses=(0, 1))
    what = f"lint of {len(files)} workflows / check-jsonschema"
    print_ratio(what, seconds["lint"], seconds["check-jsonschema"], at_most=1)


if __name__ == "__main__":
    if sys.argv[1:]:
        compare([Path(folder) for folder in sys.argv[1:]])
    else:
        with tempfile.TemporaryDirectory() as folder:
            write_workflows(Path(folder))
            compare([Path(folder)])

"""Bytecode is compiled ahead for what `import torch` loads, and for nothing else."""

import subprocess
import sys
from pathlib import Path

import torch

from cclmatrix.jobs.install.precompile import modules_imported_by

LOADED = "import sys, torch; print(*(vars(m).get('__file__') for m in [*sys.modules.values()]))"


def test_it_finds_most_of_what_the_real_torch_loads_and_little_else():
    output = subprocess.check_output([sys.executable, "-c", LOADED], text=True)
    package = Path(torch.__file__).parent
    loaded = {file for file in package.rglob("*.py") if str(file) in output}
    found = set(modules_imported_by(package))
    assert len(found & loaded) > 0.9 * len(loaded)
    assert len(found - loaded) < 0.03 * len(loaded)


def test_a_job_compiles_them_while_its_setup_runs(project, pypi):
    files = {
        "torch/__init__.py": "from torch import (  # nn\n nn as n,\n)\nif 0:\n import torch.lazy",
        "torch/version.py": "__version__ = '2.13.0'",
        "torch/nn/__init__.py": "from ..broken import a\nfrom . import linear",
        "torch/nn/linear.py": "import os",
        "torch/broken.py": "a b",
        "torch/lazy.py": "",
    }
    pypi.add_torch("2.13.0", files=files)
    project.write("""
        targets: [{runner: cpu, torch: 2.13.0, index: default}]
        setup: until ls "$VIRTUAL_ENV"/lib/*/*/torch/nn/__pycache__/__init__*; do sleep .05; done
        stages: {test: {timeout: 1m, run: "true"}}
    """)
    project.run("test-ci")
    compiled = project.root.glob(".cclmatrix/work/*/*/venv/lib/*/*/torch/**/*.pyc")
    assert {file.name.partition(".")[0] for file in compiled} == {"__init__", "linear"}

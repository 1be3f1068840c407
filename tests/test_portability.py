"""The commands that only read and write text need neither torch nor anything of Linux's."""

import subprocess
import sys

# Third parties choose their ways by platform, so they are imported before Linux's are taken away.
WITHOUT_LINUX = """
import os, signal, sys
import click, filelock, jinja2, nox, pydantic, requests, rich.console, yaml

for module in ("torch", "fcntl", "grp", "pty", "pwd", "resource", "termios"):
    sys.modules[module] = None
for name in ("fork", "getuid", "killpg", "setsid", "uname", "sched_getaffinity"):
    delattr(os, name)
del signal.SIGKILL, signal.SIGHUP, signal.SIGSTOP

import cclmatrix.nox
from cclmatrix.cli import main

for command in ("--help", "init --tool . --backends gloo,nccl,rccl", "generate", "list", "lint"):
    assert not main(command.split(), standalone_mode=False), command
"""


def test_init_generate_list_and_lint(tmp_path):
    command = [sys.executable, "-c", WITHOUT_LINUX]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    assert "0 errors and 0 warnings in 3 workflows" in result.stdout

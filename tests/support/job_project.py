"""A project whose jobs run for real, with stand-in wheels from loopback indexes."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

from support.projects import write_project

PROJECT = """\
tool: "."
retry: {attempts: 4, delay: 0.01s}
runners:
  cpu: {labels: ubuntu-24.04}
  gpu: {labels: [self-hosted, gpu], gpus: 4}
"""


@dataclass
class JobProject:
    root: Path
    env: dict  # laid over the tests' own
    prefix: tuple = ()  # a command that runs ours on another host

    def write(self, matrix, *, backend="gloo", project=PROJECT):
        """As matrix/ci.yaml, so that ids read `test-ci-...`."""
        text = f"backend: {backend}\non: [pull_request, workflow_dispatch]\n{dedent(matrix)}"
        write_project(self.root, project, ci=text)

    def start(self, *arguments, env=None, **options):
        return subprocess.Popen(
            [*self.prefix, sys.executable, "-m", "cclmatrix", "run", *map(str, arguments)],
            **{"cwd": self.root, "stdin": subprocess.PIPE, **options},
            env={**os.environ, **self.env, **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *arguments, status=0, input=None, **options):
        process = self.start(*arguments, **options)
        output, _ = process.communicate(input, timeout=900)
        assert process.returncode == status, output
        return output

    def results(self, job):
        return self.root / ".cclmatrix" / job

    def lock(self, job):
        return json.loads((self.results(job) / "lock.json").read_text())

    def commit(self):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Change"]):
            subprocess.run(["git", *arguments], cwd=self.root, check=True)
        return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=self.root, text=True)[:-1]


def read_until(process, text):
    """Of a started job's output, the lines up to the one that is `text`."""
    lines = []
    for line in process.stdout:
        lines.append(line)
        if line.strip() == text:
            return "".join(lines)
    raise AssertionError(f"{text!r} never came:\n{''.join(lines)}")


def is_running(pid):
    try:
        return Path(f"/proc/{int(pid)}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.05)


def write_program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{dedent(script)}\n")
    path.chmod(0o755)

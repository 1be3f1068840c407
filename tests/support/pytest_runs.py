"""Run a real pytest on a small project, and read what it reported."""

import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from xml.etree import ElementTree


@dataclass(frozen=True, kw_only=True)
class Reported:
    outcome: str  # passed, failure, error, skip or xfail
    message: str
    text: str
    stdout: str
    stderr: str
    properties: dict
    seconds: float


@dataclass(frozen=True, kw_only=True)
class PytestRun:
    status: int
    output: str
    tests: dict

    @property
    def outcomes(self):
        return {name: test.outcome for name, test in self.tests.items()}


def run_pytest(folder, files, *arguments, env=None, python=sys.executable):
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(source))
    junit = folder / "junit.xml"
    command = [python, "-m", "pytest", f"--junitxml={junit}", "-o", "junit_logging=all"]
    command += [f"--basetemp={folder / 'temp'}", *arguments]
    env = {**os.environ, **(env or {})}
    result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    output = result.stdout + result.stderr
    assert junit.exists(), output
    cases = ElementTree.parse(junit).iter("testcase")
    tests = {case.get("name"): _reported(case) for case in cases}
    return PytestRun(status=result.returncode, output=output, tests=tests)


def _reported(case):
    verdicts = (each for each in case if each.tag in ("failure", "error", "skipped"))
    verdict = next(verdicts, ElementTree.Element("passed"))
    return Reported(
        outcome=verdict.get("type", verdict.tag).removeprefix("pytest."),
        message=verdict.get("message", ""),
        text=verdict.text or "",
        stdout=case.findtext("system-out", ""),
        stderr=case.findtext("system-err", ""),
        properties={each.get("name"): each.get("value") for each in case.iter("property")},
        seconds=float(case.get("time")),
    )

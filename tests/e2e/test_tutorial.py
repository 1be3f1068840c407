"""Follow docs/tutorial.md as a reader does: save its files, type its commands, compare the output.

A `console` block holds commands and what they print, where `...` stands for any text. Any other
block starts with a comment that names its file, and holds that file or a diff of it.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support.projects import REPOSITORY

pytestmark = pytest.mark.e2e

PAGE = (REPOSITORY / "docs/tutorial.md").read_text()
IDENTITY = "[user]\nname = Author\nemail = author@example.invalid\n"


class Terminal:
    """Runs each command in a new bash, with the folder and the variables that the last one left."""

    def __init__(self, home):
        (home / "gitconfig").write_text(IDENTITY)
        self.saved = home / "variables"
        self.env = {
            **os.environ,
            "PWD": str(home),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "GIT_CONFIG_GLOBAL": str(home / "gitconfig"),
        }

    @property
    def folder(self):
        return Path(self.env["PWD"])

    def run(self, command):
        script = f"trap 'env -0 >\"$0\"' EXIT\nexec 2>&1\n{command}"
        options = {"cwd": self.folder, "env": self.env, "text": True, "timeout": 900}
        result = subprocess.run(["bash", "-c", script, self.saved], capture_output=True, **options)
        self.env = dict(entry.split("=", 1) for entry in self.saved.read_text().split("\0")[:-1])
        return result


def assert_shows(shown, output):
    """Every shown line is a whole line of the output, and only a line of `...` skips others."""
    lines = [
        r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r" *\n"
        for line in shown.splitlines()
    ]
    assert re.fullmatch("".join(lines), output), f"The page shows:\n{shown}\nIt printed:\n{output}"


def apply_diff(diff, path):
    before, after = (
        "".join(line[1:] for line in diff.splitlines(keepends=True) if line[0] != dropped)
        for dropped in "+-"
    )
    assert path.read_text().count(before) == 1
    path.write_text(path.read_text().replace(before, after))


def all_but_stages(matrix):
    return {**yaml.safe_load(matrix), "stages": None}


def test_the_tutorial_does_what_it_shows(tmp_path, distributions):
    terminal, failed = Terminal(tmp_path), []
    page = PAGE.replace("PATH/TO/cclmatrix", shlex.quote(str(distributions["wheel"])))
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
                result = terminal.run(command)
                assert_shows(shown, result.stdout)
                if result.returncode:
                    failed.append((command, result.returncode))
            continue
        comment, body = block.split("\n", 1)
        path = terminal.folder / comment.removeprefix("# ")
        if language == "diff":
            apply_diff(body, path)
            continue
        if language == "yaml":
            assert all_but_stages(block) == all_but_stages(path.read_text())
        path.write_text(block)

    assert failed == [
        ("nox -s test-gloo", 1),
        ("cclmatrix repro .cclmatrix/test-gloo-2.13.0/lock.json --yes", 1),
    ]
    assert terminal.run("git status --short").stdout == " M train.py\n"
    assert "gate-gloo:" in (terminal.folder / ".github/workflows/gloo.yml").read_text()

"""The Python environment that a job runs in: made once, and reused while its inputs stay."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from pathlib import Path

from pydantic import Field

import cclmatrix
from cclmatrix.errors import BadInput, CclmatrixError, CheckFailed
from cclmatrix.jobs.install.interpreter import Interpreter, describe
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.jobs.state.paths import remove_folder
from cclmatrix.jobs.state.source import digest_of_files
from cclmatrix.matrix.plan import Job
from cclmatrix.payload import with_payload
from cclmatrix.records import Document, read_document
from cclmatrix.startup import PTH_LINE

# A variable that activating an environment sets, and the one that then holds its path. conda sets
# CONDA_PROMPT_MODIFIER even when the environment was active already.
ACTIVATION_MARKERS = {"VIRTUAL_ENV": "VIRTUAL_ENV", "CONDA_PROMPT_MODIFIER": "CONDA_PREFIX"}
_PLUGIN = "cclmatrix.pytest_plugin"
# A requirements or constraints file, or a script.
_INPUT_FILE = re.compile(
    r"""\s(?:-r|-c|--requirement|--constraint)[\s="']*([\w./+-]+)|([\w./+-]+\.(?:ba)?sh)\b"""
)


class InstallRecord(Document):
    """Marks an environment as complete. Written after the check, removed before any change."""

    inputs: str
    made: str = Field(default_factory=lambda: date.today().isoformat())
    index: str | None = None
    versions: dict[str, str] = Field(default_factory=dict)  # of torch and its companions
    pinned: dict[str, str] = Field(default_factory=dict)
    linked: tuple[str, ...] = ()  # the keys of its packages in the shared cache


class JobEnvironment:
    def __init__(self, folder: Path, shell: Shell) -> None:
        self.folder = folder
        self._venv = folder / "venv"
        self._record_path = folder / "installed.json"
        self._shell = shell

    def take_record(self) -> InstallRecord | None:
        """Read and remove it, so that an install that is interrupted is never reused."""
        record = None
        with suppress(BadInput):
            record = read_document(InstallRecord, self._record_path)
        self._record_path.unlink(missing_ok=True)
        return record

    def mark_complete(self, record: InstallRecord) -> None:
        record.write(self._record_path)

    def existing(self) -> Interpreter | None:
        try:
            return describe(self._venv / "bin/python", self._shell.env)
        except CclmatrixError:
            return None

    def create(self, base: Interpreter, *, overlay: bool, uv: str | None = None) -> Interpreter:
        """With `overlay`, it sees the packages of `base` and installs only into itself.

        One that `uv` makes is empty: it has no pip yet.
        """
        remove_folder(self._venv)
        if uv:  # its scripts find Python beside themselves, so the cache can share them
            command = [uv, "venv", "--relocatable", "--no-config", "--no-project", "--no-cache"]
        else:  # virtualenv brings its own pip, so `base` needs no ensurepip
            command = [*module_command("virtualenv"), "--no-periodic-update"]
            command += ["--no-setuptools"] if overlay else []  # it would hide the base's
        finished = self._shell.run([*command, "--quiet", "--python", base.executable, self._venv])
        if finished.status:
            raise CheckFailed(f"cannot make an environment: {finished.last_line or finished}")
        python = describe(self._venv / "bin/python", self._shell.env)
        # Beside PYTHONPATH, which a script such as `PYTHONPATH=src pytest` replaces.
        startup = [f"import sys; sys.path.append({str(self.folder / 'payload')!a})"]
        startup.append(PTH_LINE)
        if overlay:
            # --system-site-packages would miss a base that is itself a virtual environment.
            startup += [f"import site; site.addsitedir({path!a})" for path in base.site_folders]
            _wrap_scripts(base, python)
        Path(python.site_packages, "cclmatrix.pth").write_text("\n".join([*startup, ""]))
        return python

    def enter(self) -> None:
        self._shell.env["VIRTUAL_ENV"] = str(self._venv)
        self._shell.env.pop("PYTHONHOME", None)
        self._shell.put_first("PATH", self._venv / "bin")

    def expose_cclmatrix(self, *, plugin: bool) -> None:
        """Give scripts our pytest plugin and our command, and install neither."""
        shell = self._shell
        shell.env = with_payload(shell.env, self.folder / "payload")
        if plugin:
            plugins = [*shell.env.get("PYTEST_PLUGINS", "").split(","), _PLUGIN]
            shell.env["PYTEST_PLUGINS"] = ",".join(dict.fromkeys(filter(None, plugins)))
        _write_launcher(self.folder / "bin/cclmatrix", module_command("cclmatrix"))
        shell.put_first("PATH", self.folder / "bin")


def module_command(module: str) -> list[str]:
    """`python -m module` as we would import it, whatever a job has put on PYTHONPATH."""
    search_path = [*filter(None, sys.path), str(Path(cclmatrix.__file__).parents[1])]
    program = (
        f"import runpy, sys; sys.path[:] = {search_path!a}; "
        f"runpy.run_module({module!r}, run_name='__main__', alter_sys=True)"
    )
    return [sys.executable, "-I", "-u", "-c", program]


def activated_python(shell: Shell) -> Interpreter | None:
    """The Python of the environment that a script activated, if it has one."""
    python = shell.which("python")
    prefixes = (
        shell.env.get(name) for marker, name in ACTIVATION_MARKERS.items() if marker in shell.env
    )
    if python and any(Path(python).parent == Path(prefix, "bin") for prefix in prefixes if prefix):
        return describe(python, shell.env)
    return None


def digest_of_inputs(job: Job, root: Path, others: Mapping[str, object]) -> str:
    """Changes with whatever decides the environment, such as a requirements file in `setup`."""
    scripts = [script.text for script in (*job.prepare, *job.setup)]
    named = (root / "".join(name) for text in scripts for name in _INPUT_FILE.findall(text))
    inputs = (job.torch, job.wheel_tag, job.extras, scripts, digest_of_files(named), others)
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()


def _wrap_scripts(base: Interpreter, python: Interpreter) -> None:
    """The base's `pytest` and `torchrun` name the base's Python, which lacks what we install."""
    user_scripts = (Path(folder).parents[2] / "bin" for folder in base.site_folders)
    for folder in dict.fromkeys([Path(base.scripts), *user_scripts]):
        for script in folder.glob("*"):
            wrapper = Path(python.scripts, script.name)
            if not wrapper.exists() and _is_entry_point(script):
                _write_launcher(wrapper, [python.executable, str(script)])


def _is_entry_point(script: Path) -> bool:
    try:
        with script.open("rb") as file:
            start = file.read(2048)
    except OSError:
        return False
    return start.startswith(b"#!") and b"python" in start and b"sys.exit(" in start


def _write_launcher(path: Path, command: list[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'))
    path.chmod(0o755)

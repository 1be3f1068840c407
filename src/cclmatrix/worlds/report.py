"""What the reports of `smoke`, `bench`, `launch` and `watch` share."""

from __future__ import annotations

import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cclmatrix.atomic import write_atomically
from cclmatrix.errors import BadInput
from cclmatrix.ranks.outcome import Diagnosis, Outcome
from cclmatrix.report import console
from cclmatrix.report.escape import markdown_code_block, markdown_text, workflow_command
from cclmatrix.worlds.options import ReportFiles


@dataclass(frozen=True, kw_only=True)
class Report(ABC):
    """A command's result, in each form that we write."""

    outcome: Outcome

    @property
    def passed(self) -> bool:
        return self.outcome.diagnosis is None

    @property
    def summary(self) -> str:
        """One line."""
        return self.outcome.diagnosis.summary if self.outcome.diagnosis else ""

    def print(self) -> None:  # noqa: B027 (a script has printed its own results)
        """Everything but the diagnosis, which is printed last."""

    @abstractmethod
    def json_fields(self) -> dict[str, Any]: ...

    @abstractmethod
    def junit(self) -> str: ...

    @abstractmethod
    def markdown(self) -> str: ...

    def write(self, files: ReportFiles) -> None:
        write_json(files.json_path, self.json_fields())
        if files.junit:
            write_file(files.junit, self.junit())
        console.add_to_summary(self.markdown())


def print_diagnosis(diagnosis: Diagnosis) -> None:
    if diagnosis.traceback:
        console.note(f"rank {diagnosis.culprits[0]}: {diagnosis.traceback}")
    if console.on_github():
        place = {"file": diagnosis.file, "line": diagnosis.line}
        console.note(workflow_command("error", diagnosis.summary, **place))
    console.note(diagnosis.text)


def title_of(command: str) -> str:
    """Inside a matrix job, reports go by the job's id."""
    return os.environ.get("CCL_JOB") or f"cclmatrix {command}"


def report_properties(outcome: Outcome) -> dict[str, object]:
    setup, environment = outcome.setup, outcome.setup.environment
    fields = {
        "backend": setup.backend,
        "device": setup.device,
        "ranks": setup.ranks,
        "shared_gpus": setup.shared_gpus,
        "torch": environment.torch,
        "toolkit": environment.toolkit,
        "library": environment.library,
        "library_path": environment.library_path,
    }
    return {name: value for name, value in fields.items() if value}


def summary_markdown(
    command: str, outcome: Outcome, *, passed: bool, sections: Sequence[str] = ()
) -> str:
    """A heading with the verdict, what ran, the diagnosis if there is one, and then `sections`."""
    software = ", ".join(f"{name}: {value}" for name, value in report_properties(outcome).items())
    verdict = "passed" if passed else "failed"
    parts = [f"### {markdown_text(title_of(command))}: {verdict}", markdown_text(software)]
    parts += [f"Warning: {markdown_text(w)}" for w in (*outcome.blind_spots, *outcome.warnings)]
    if outcome.diagnosis:
        parts.append(markdown_code_block(outcome.diagnosis.text))
    return "\n\n".join([*parts, *sections])


def failure_text(outcome: Outcome) -> str | None:
    diagnosis = outcome.diagnosis
    return "\n\n".join(filter(None, [diagnosis.text, diagnosis.traceback])) if diagnosis else None


def make_logs_folder(given: Path | None) -> Path:
    """Without `given` it is a new folder: in a job, one that is uploaded."""
    try:
        if given:
            given.mkdir(parents=True, exist_ok=True)
            return given
        uploaded = os.environ.get("CCL_OUTPUT")
        parent = uploaded if uploaded and Path(uploaded).is_dir() else None
        folder = Path(tempfile.mkdtemp(prefix="cclmatrix-logs-", dir=parent))
        folder.chmod(0o755 if parent else 0o700)
    except OSError as error:
        raise BadInput(f"cannot make {error.filename}: {error.strerror}") from None
    return folder


def write_json(path: Path | None, fields: Mapping[str, object]) -> None:
    if path:
        write_file(path, console.json_text(fields) + "\n")


def write_file(path: Path, text: str) -> None:
    try:
        write_atomically(path, text)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None

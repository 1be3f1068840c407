"""What the reports of `smoke`, `bench` and `launch` share, and the whole of `launch`'s."""

from __future__ import annotations

import os
from collections.abc import Sequence

from cclmatrix.ranks.outcome import Outcome
from cclmatrix.report.escape import markdown_code_block, markdown_text
from cclmatrix.report.junit import JunitCase, junit_text


def title_of(command: str) -> str:
    """Inside a matrix job, reports go by the job's id."""
    return os.environ.get("CCL_JOB") or f"cclmatrix {command}"


def software_of(outcome: Outcome) -> dict[str, object]:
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
    software = ", ".join(f"{name}: {value}" for name, value in software_of(outcome).items())
    verdict = "passed" if passed else "failed"
    parts = [f"### {markdown_text(title_of(command))}: {verdict}", markdown_text(software)]
    parts += [f"Warning: {markdown_text(w)}" for w in (*outcome.blind_spots, *outcome.warnings)]
    if outcome.diagnosis:
        parts.append(markdown_code_block(outcome.diagnosis.text))
    return "\n\n".join([*parts, *sections])


def launch_junit(script: str, outcome: Outcome) -> str:
    """A launched script as one test."""
    failure = None
    if diagnosis := outcome.diagnosis:
        failure = "\n\n".join(filter(None, [diagnosis.text, diagnosis.traceback]))
    case = JunitCase(group="launch", name=script, seconds=outcome.seconds, failure=failure)
    return junit_text(title_of("launch"), [case], software_of(outcome))

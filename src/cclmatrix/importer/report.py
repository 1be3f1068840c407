"""What became of each job of each old workflow, as a table and as JSON."""

from __future__ import annotations

import posixpath
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from cclmatrix.importer.compare import BehaviourChange
from cclmatrix.importer.model import OldWorkflow, jobs_of
from cclmatrix.importer.source import SourceReader
from cclmatrix.importer.translate import Translation
from cclmatrix.matrix.plan import Plan
from cclmatrix.report import console
from cclmatrix.workflows.jobview import GRACE_MINUTES

Status = Literal["imported", "kept", "left"]

_BEST_FIRST: tuple[Status, ...] = ("imported", "kept", "left")


def common_differences(plan: Plan) -> list[str]:
    """What holds for every job of its kind that became a stage, and so is said once."""
    jobs = plan.jobs.values()
    applies = {
        "a job's name is now its id: require the workflow's gate in place of the old checks": True,
        f"cclmatrix enforces each timeout, and GitHub's own is {GRACE_MINUTES} minutes later": True,
        "each job installs cclmatrix first, and uploads its log as an artifact": True,
        "the checkout is pinned to a commit, and leaves no credentials behind": any(
            job.runner.executor == "plain" for job in jobs
        ),
        "test-infra is pinned to a commit": any(job.runner.executor != "plain" for job in jobs),
        "a job whose runner has `gpus` fails if it sees no GPU": any(job.gpus for job in jobs),
        "in a stage that has `watch`, ranks that hang are ended": any(job.watch for job in jobs),
        "a first job applies the path filters, so that the gate always reports": any(
            workflow.triggers.paths for workflow in plan.workflows
        ),
    }
    return [text for text, holds in applies.items() if holds and jobs]


@dataclass(frozen=True, kw_only=True)
class JobReport:
    workflow: str
    job: str
    status: Status
    ids: tuple[str, ...] = ()
    reason: str = ""  # why it is not a stage
    differences: tuple[str, ...] = ()


def moved_jobs(
    old: OldWorkflow,
    translation: Translation,
    ids: Mapping[str, list[str]],
    differences: Mapping[str, list[BehaviourChange]],
) -> Iterator[JobReport]:
    """A job of a called workflow is reported there, and also as part of each job that calls it."""
    for key, job in old.jobs.items():
        status: Status = (
            "kept" if key in translation.kept else "left" if key in translation.left else "imported"
        )
        notes = [*translation.notes.get(key, ()), *(each.text for each in differences.get(key, ()))]
        for index, (path, name) in enumerate(job.origins):
            is_itself = index == len(job.origins) - 1
            reason = translation.kept.get(key) or translation.left.get(key, "")
            yield JobReport(
                workflow=path,
                job=name,
                status=status,
                ids=tuple(ids.get(key, [key] * (status == "kept"))),
                reason=reason,
                differences=(
                    *notes,
                    *["what it computed is now written in the targets"]
                    * (is_itself and key in translation.computed),
                ),
            )


def every_job(
    reader: SourceReader,
    paths: Sequence[str],
    moved: Sequence[JobReport],
    left: Mapping[str | tuple[str, str], str],
) -> list[JobReport]:
    """One report for each job, in the order of the files."""
    reports = []
    for path in sorted({*paths, *(each.workflow for each in moved)}):
        for name in jobs_of(reader.file(path)):
            parts = [each for each in moved if (each.workflow, each.job) == (path, name)]
            if not parts:
                reason = left.get((path, name)) or left[path]
                reports.append(JobReport(workflow=path, job=name, status="left", reason=reason))
                continue
            status = min((each.status for each in parts), key=_BEST_FIRST.index)
            others = [
                f"{' '.join(p.ids) or 'a part'} is {p.status}: {p.reason}"
                for p in parts
                if p.status != status
            ]
            reports.append(
                JobReport(
                    workflow=path,
                    job=name,
                    status=status,
                    ids=tuple(dict.fromkeys(each for part in parts for each in part.ids)),
                    reason="; ".join(
                        dict.fromkeys(p.reason for p in parts if p.status == status and p.reason)
                    ),
                    differences=tuple(
                        dict.fromkeys([*others, *(d for p in parts for d in p.differences)])
                    ),
                )
            )
    return reports


def as_json(reports: Sequence[JobReport], common: Sequence[str]) -> str:
    """`reason` includes the differences, so it is also set for an imported job."""
    jobs = [
        {**asdict(each), "reason": "; ".join(filter(None, [each.reason, *each.differences]))}
        for each in reports
    ]
    return console.json_text({"jobs": jobs, "common_differences": common})


def print_table(reports: Sequence[JobReport], common: Sequence[str]) -> None:
    def became(each: JobReport) -> str:
        if each.status != "imported":
            return each.reason
        return (
            f"{each.ids[0]} and {len(each.ids) - 1} more"
            if len(each.ids) > 1
            else "".join(each.ids)
        )

    rows = [
        (posixpath.basename(each.workflow), each.job, each.status, became(each)) for each in reports
    ]
    console.table(("Workflow", "Job", "Status", "Result"), rows)
    by_difference: dict[str, list[str]] = {}
    for each in reports:
        for difference in each.differences:
            by_difference.setdefault(difference, []).append(
                f"{posixpath.basename(each.workflow)}:{each.job}"
            )
    counts = Counter(each.status for each in reports)
    if by_difference or common:
        console.say("\nWhat differs:")
    for difference, jobs in by_difference.items():
        console.say(f"- {difference}")
        console.say(
            textwrap.fill(
                ", ".join(jobs),
                100,
                initial_indent="    ",
                subsequent_indent="    ",
                break_on_hyphens=False,
                break_long_words=False,
            )
        )
    for difference in common:
        console.say(f"- {difference}")
    console.say(
        f"\n{counts['imported']} imported, {counts['kept']} kept as raw jobs, "
        f"{counts['left']} left in the old files"
    )

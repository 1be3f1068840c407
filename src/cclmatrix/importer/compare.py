"""The self-check: compare the generated workflow with the old one, in each sample run."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from cclmatrix.expressions.evaluate import Context, holds, interpolate
from cclmatrix.expressions.values import Partial, as_written
from cclmatrix.importer import rewrite
from cclmatrix.importer.behaviour import (
    Behaviour,
    grants_of,
    new_behaviour,
    old_behaviour,
    with_row,
)
from cclmatrix.importer.drafts import may_use_the_token
from cclmatrix.importer.machines import USES_THE_TOKEN
from cclmatrix.importer.model import OldJob, OldWorkflow, events_of, jobs_of, static_rows
from cclmatrix.importer.rewrite import Data, Keys, listed, mapping, text_of
from cclmatrix.importer.rows import RowFinder
from cclmatrix.importer.runs import Reached, SampleRun, default_branch, reach
from cclmatrix.importer.source import SourceReader
from cclmatrix.matrix.plan import Job, github_key


@dataclass(frozen=True)
class BehaviourChange:
    text: str
    is_serious: bool = False  # the job would do other work, and so must not be a stage


@dataclass(frozen=True, kw_only=True)
class Comparison:
    old: OldWorkflow
    reader: SourceReader
    finder: RowFinder
    runs: list[SampleRun]
    rendered: Keys  # the generated workflow
    stage_jobs: Mapping[str, list[Job]]  # by the old job's key
    raw_jobs: list[str]

    def differences(self) -> dict[str, list[BehaviourChange]]:
        """By the old job's key."""
        found: dict[str, dict[BehaviourChange, None]] = {
            key: {} for key in (*self.stage_jobs, *self.raw_jobs)
        }
        new_jobs = {key.lower(): job for key, job in jobs_of(self.rendered).items()}
        for run in self.runs:
            new = reach(new_jobs, run, lambda key, _: _inspected(key))
            for key in self.stage_jobs:
                found[key] |= dict.fromkeys(
                    self._what_differs(self.old.jobs[key], run, new, new_jobs)
                )
            for key, difference in self._when_differs(run, new_jobs):
                found[key][difference] = None
        for key in self.raw_jobs:
            found[key] |= dict.fromkeys(_grants(self.old.jobs[key].keys, grants_of(new_jobs[key])))
        for key in self.stage_jobs:
            found[key] |= dict.fromkeys(self._waits(self.old.jobs[key], new_jobs))
        shared = dict.fromkeys([*self._triggers(), *self._cancelling()])
        return {key: _joined({**each, **shared}) for key, each in found.items()}

    def _new_keys(self, key: str) -> list[str]:
        if key not in self.stage_jobs:
            return [key] * (key in self.raw_jobs)
        return [github_key(job.id).lower() for job in self.stage_jobs[key] if not job.disabled]

    def _when_differs(
        self, run: SampleRun, new_jobs: dict[str, Keys]
    ) -> Iterator[tuple[str, BehaviourChange]]:
        """Compare which jobs run: also for other outputs of raw jobs, and after failures."""
        old_jobs = {key: job.keys for key, job in self.old.jobs.items()}
        has_outputs = any("outputs" in old_jobs[key] for key in self.raw_jobs)
        answers = ["true", "false"] if has_outputs else [""]
        awaited = {need for job in self.old.jobs.values() for need in job.needs}
        awaited -= self.finder.computed_jobs
        failures = [
            key
            for key in old_jobs
            if key in awaited and self._new_keys(key) and not _may_fail(old_jobs[key])
        ]
        for answer, failed in [
            *((answer, None) for answer in answers),
            *((answers[0], key) for key in failures),
        ]:

            def outputs(key: str, context: Context, answer: str = answer) -> Keys | None:
                given = dict.fromkeys(mapping(old_jobs.get(key, {}).get("outputs")), answer)
                return _inspected(key) or self.finder.outputs(key, context) or given

            old = reach(old_jobs, run, outputs, [failed] if failed else [])
            new = reach(new_jobs, run, outputs, self._new_keys(failed) if failed else [])
            for key in (*self.stage_jobs, *self.raw_jobs):
                verdicts = {new[name].runs for name in self._new_keys(key)}
                before = old[key].runs and self._rows(self.old.jobs[key], run) != []
                after = True if True in verdicts else None if None in verdicts else False
                if None in (before, after) or before == after or not self._new_keys(key):
                    continue
                now = "now runs" if after else "no longer runs"
                if failed and not run.from_a_fork:
                    text, is_serious = f"it {now} after '{failed}' fails", key in self.stage_jobs
                else:
                    text, is_serious = f"it {now} for\0{run.title}", not run.from_a_fork
                yield key, BehaviourChange(text, is_serious=is_serious)

    def _rows(self, job: OldJob, run: SampleRun) -> list[Keys] | None:
        return static_rows(self.finder.as_in(run, job))

    def _what_differs(
        self, job: OldJob, run: SampleRun, new: dict[str, Reached], new_jobs: dict[str, Keys]
    ) -> Iterator[BehaviourChange]:
        reached = self.finder.reached[run][job.key]
        due = [each for each in self.stage_jobs[job.key] if not each.disabled]
        if any(self.finder.reached[each][job.key].runs is not False for each in self.runs):
            due = [each for each in due if new[github_key(each.id).lower()].runs is not False]
            if reached.runs is False:
                return
        if not due:
            return
        keys = self.finder.as_in(run, job)
        rows, steps = static_rows(keys), self.reader.steps(keys)
        contexts = [
            with_row(reached.context, row, i, len(rows or ())) for i, row in enumerate(rows or ())
        ]
        if "strategy" in due[0].github:
            contexts = [reached.context]
            rows = None
        # A row may hold a whole list of labels, or a whole container.
        machine = {key: keys[key] for key in ("runs-on", "container") if key in keys}
        machines = [
            rewrite.rewritten(machine, rewrite.knowing({("matrix",): row})) for row in rows or ()
        ] or [{}]
        before = [
            old_behaviour(keys | m, steps, c) for m, c in zip(machines, contexts, strict=False)
        ]
        after = [
            new_behaviour(
                new_jobs[key := github_key(each.id).lower()], each, new[key].context, self.reader
            )
            for each in due
        ]
        if len(before) != len(after):
            if not run.from_a_fork:
                yield BehaviourChange(
                    f"it had {len(before)} rows and now has {len(after)} for\0{run.title}",
                    is_serious=True,
                )
            else:
                yield BehaviourChange(f"some of its rows no longer run for\0{run.title}")
            return
        for old in before:
            closest = (
                min(after, key=lambda each: sum(d.is_serious for d in _compared(old, each, keys)))
                if any(d.is_serious for d in _compared(old, after[0], keys))
                else after[0]
            )
            after.remove(closest)
            yield from _compared(old, closest, keys)

    def _waits(self, job: OldJob, new_jobs: dict[str, Keys]) -> Iterator[BehaviourChange]:
        for key in self._new_keys(job.key):
            awaited = {text_of(need).lower() for need in listed(new_jobs[key].get("needs"))}
            for need in job.needs:
                if set(self._new_keys(need)) - awaited:
                    yield BehaviourChange(f"each row waits only for its own row of '{need}'")

    def _triggers(self) -> Iterator[BehaviourChange]:
        old, new = self.old.events, events_of(self.rendered)
        if lost := [event for event in old if event not in new]:
            yield BehaviourChange(
                f"a matrix cannot run on {', '.join(lost)}: keep the old file for that"
            )
        for event in old.keys() & new.keys():
            usual = ["opened", "synchronize", "reopened"] * (event == "pull_request")
            before, after = (
                set(listed(mapping(on[event]).get("types")) or usual) for on in (old, new)
            )
            if before and after - before:
                yield BehaviourChange(
                    f"{event} now also starts on {', '.join(sorted(after - before))}"
                )

    def _cancelling(self) -> Iterator[BehaviourChange]:
        for run in self.runs:
            before, after = (
                cancels(keys.get("concurrency"), run) for keys in (self.old.keys, self.rendered)
            )
            if (
                before != after
                and run.event != "workflow_call"
                and not run.title.startswith(("a ", "schedule in"))
            ):
                kind = run.title if run.event == "push" else run.event
                verb = "now cancels" if after == "cancels" else f"no longer {before}"
                yield BehaviourChange(f"a newer run {verb} an older one on\0{kind}")


def cancels(concurrency: Data, run: SampleRun) -> str:
    """What a run for a newer commit does to an older one: 'cancels', 'waits for' or nothing."""
    group = text_of(concurrency.get("group") if isinstance(concurrency, dict) else concurrency)
    github = run.context["github"]
    assert isinstance(github, Partial)
    groups = set()
    for number in "12":
        own = dict.fromkeys(("sha", "run_id", "run_number"), number)
        groups.add(
            as_written(
                interpolate(
                    group, {**run.context, "github": Partial(github.rest, {**github, **own})}
                )
            )
        )
    if not group or len(groups) > 1:
        return ""
    return (
        "cancels"
        if holds(text_of(mapping(concurrency).get("cancel-in-progress") or False), run.context)
        is True
        else "waits for"
    )


def cancel_setting(workflow: OldWorkflow, runs: list[SampleRun]) -> str:
    cancelled = [run for run in runs if cancels(workflow.keys.get("concurrency"), run) == "cancels"]
    elsewhere = [
        run
        for run in runs
        if run.event == "push" and not run.title.endswith(f" {default_branch(workflow.events)}")
    ]
    if any(run in cancelled for run in elsewhere) or any(
        run.event == "workflow_dispatch" for run in cancelled
    ):
        return "superseded"
    has_requests = any(run.event == "pull_request" for run in runs)
    return (
        "never"
        if has_requests and not any(run.event == "pull_request" for run in cancelled)
        else "pull-requests"
    )


def _inspected(key: str) -> Keys | None:
    """What our own first job gives when the path filter matches."""
    trees = {f"tree-{number}": "{tree:}" for number in range(1, 10)}
    return {"changed": "true", **trees} if key.startswith("inspect-") else None


def _may_fail(job: Keys) -> bool:
    return bool(job.get("continue-on-error") or mapping(job.get("with")).get("continue-on-error"))


def _compared(old: Behaviour, new: Behaviour, job: Keys) -> Iterator[BehaviourChange]:
    for what in ("runner", "image"):
        if getattr(old, what) != getattr(new, what):
            yield BehaviourChange(
                f"its {what} was '{getattr(old, what)}' and is now '{getattr(new, what)}'",
                is_serious=True,
            )
    if lost := sorted(old.options - new.options):
        yield BehaviourChange(f"its container loses {' '.join(lost)}", is_serious=True)
    if gained := sorted(new.options - old.options):
        yield BehaviourChange(f"its container gains {' '.join(gained)}")
    if old.minutes != new.minutes:
        yield BehaviourChange(f"its timeout was {old.minutes} minutes and is now {new.minutes}")
    for name in sorted(old.settings.keys() | new.settings.keys()):
        if (before := old.settings.get(name, "unset")) != (
            after := new.settings.get(name, "unset")
        ):
            yield BehaviourChange(f"`{name}` was {before} and is now {after}")
    yield from _grants(job, new.grants)
    if [each.work for each in old.commands] != [each.work for each in new.commands]:
        changed = (a for a, b in zip(old.commands, new.commands, strict=False) if a.work != b.work)
        step = next(changed, max(old.commands, new.commands, key=len)[-1])
        yield BehaviourChange(f"the step '{step.title}' would not do the same", is_serious=True)
        return
    for before_step, after_step in zip(old.commands, new.commands, strict=True):
        is_a_script = not re.fullmatch(r"\S+/\S+", before_step.action)
        for name, value in before_step.env.items():
            if after_step.env.get(name) != value and (
                is_a_script or not before_step.action.startswith("actions/cache")
            ):
                yield BehaviourChange(
                    f"the variable {name} would change in '{before_step.title}'", is_serious=True
                )
        for name in after_step.env.keys() - before_step.env.keys():
            if secret := re.search(r"secrets\.(\w+)", after_step.env[name]):
                saw_it_before = (
                    f"secrets.{secret[1]}" in before_step.text
                    or after_step.env[name] in before_step.env.values()
                )
                if not saw_it_before and before_step.action != "test-infra":
                    yield BehaviourChange(f"every script now sees the secret\0{secret[1].upper()}")


def _grants(job: Keys, new: dict[str, str] | None) -> Iterator[BehaviourChange]:
    old = grants_of(job)

    def shown(levels: Mapping[str, str]) -> str:
        return (
            ", ".join(f"`{scope}: {level}`" for scope, level in sorted(levels.items()))
            or "no grant"
        )

    if old is None:
        has_actions = any(may_use_the_token(mapping(step)) for step in listed(job.get("steps")))
        if (
            has_actions
            or USES_THE_TOKEN.search("\n".join(rewrite.strings(job)))
            or "write" in (new or {}).values()
        ):
            yield BehaviourChange(
                f"it had the repository's default token, and now has {shown(new or {})}"
            )
        return
    if lost := {s: level for s, level in old.items() if (new or {}).get(s) not in (level, "write")}:
        yield BehaviourChange(f"it loses {shown(lost)}, which nothing in it uses")
    if gained := {
        s: level for s, level in (new or {}).items() if old.get(s) not in (level, "write")
    }:
        yield BehaviourChange(f"it gains {shown(gained)}")


def _joined(differences: Mapping[BehaviourChange, None]) -> list[BehaviourChange]:
    """Merge the changes whose texts are equal up to a NUL, and list their endings."""
    endings: dict[tuple[str, bool], list[str]] = {}
    for each in differences:
        start, _, end = each.text.partition("\0")
        endings.setdefault((start, each.is_serious), []).extend([end] * bool(end))
    return [
        BehaviourChange(f"{start} {', '.join(ends)}".strip(), serious)
        for (start, serious), ends in endings.items()
    ]

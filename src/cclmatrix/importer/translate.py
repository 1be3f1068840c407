"""Translate one workflow: decide what each job becomes, and build the matrix file's keys."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from cclmatrix.expressions.syntax import Lookup, Tree, parse_expression
from cclmatrix.gha.scopes import ID_TOKEN
from cclmatrix.importer import rewrite
from cclmatrix.importer.compare import cancel_setting
from cclmatrix.importer.drafts import (
    Draft,
    Drafter,
    publishes,
    used_grants,
    why_raw,
    with_constants,
    without_our_results,
)
from cclmatrix.importer.layout import lay_out
from cclmatrix.importer.machines import uses_accelerator
from cclmatrix.importer.model import OldJob, OldWorkflow, combined_result, local_callee
from cclmatrix.importer.rewrite import Keys, NotImportable, listed, mapping
from cclmatrix.importer.rows import NeverRuns, OldRow, RowFinder, unknown_row
from cclmatrix.importer.runs import sample_runs
from cclmatrix.importer.shared import MatrixFile
from cclmatrix.importer.source import SourceReader
from cclmatrix.importer.transfers import ArtifactTransfers, may_download_unseen
from cclmatrix.matrix.trigger_model import OnSpec

# Conditions for which a whole file has a switch.
_SWITCHES = {
    "drafts": (
        "github.event.pull_request.draft == false",
        "github.event.pull_request.draft != true",
        "!github.event.pull_request.draft",
        "github.event_name != 'pull_request' || github.event.pull_request.draft == false",
        "github.event_name != 'pull_request' || !github.event.pull_request.draft",
    ),
}
_RESULT = re.compile(r"\bneeds\.([\w-]+|\*)\.result\b")
_FIRST_KEYS = ("name", "needs", "if", "runs-on", "uses", "permissions", "env", "defaults")


@dataclass(frozen=True, kw_only=True)
class MovedCallee:
    """A called workflow that has a matrix file of its own."""

    output: str
    grants: Mapping[str, str]


@dataclass(kw_only=True)
class Translation:
    file: MatrixFile
    comments: list[str]
    stages: dict[str, list[str]] = field(default_factory=dict)  # by the old job's key
    kept: dict[str, str] = field(default_factory=dict)  # each with the reason
    left: dict[str, str] = field(default_factory=dict)
    computed: list[str] = field(default_factory=list)  # jobs whose outputs became targets
    notes: dict[str, list[str]] = field(default_factory=dict)


class Translator:
    def __init__(
        self,
        old: OldWorkflow,
        stem: str,
        reader: SourceReader,
        runner_name: Callable[[Keys], str],
        moved: Mapping[str, MovedCallee],
        repository: str | None,
    ) -> None:
        self.old, self.stem = old, stem
        self._reader, self._runner_name, self._moved, self._repository = (
            reader,
            runner_name,
            moved,
            repository,
        )
        self.events = {
            event: s
            for event, s in old.events.items()
            if event in OnSpec.model_fields and event != "issue_comment"
        }
        if old.events and not self.events:
            raise NotImportable(f"a matrix cannot run on {', '.join(old.events)}")
        self.runs = sample_runs(old, self.events)
        self.finder = RowFinder(old, self.runs)

    @property
    def output(self) -> str:
        return f"cclmatrix-{self.stem}.yml"

    def translate(self, keep: Mapping[str, str]) -> Translation:
        """`keep` has the jobs that must stay raw, each with the reason."""
        kept = dict(keep)
        left: dict[str, str] = {}
        rows: dict[str, list[OldRow]] = {}
        awaited = {need for job in self.old.jobs.values() for need in job.needs}
        for key, job in self.old.jobs.items():
            try:
                rows[key] = self._rows(job)
            except NotImportable as error:
                (left if isinstance(error, NeverRuns) and key not in awaited else kept).setdefault(
                    key, str(error)
                )
                rows[key] = [unknown_row(job, str(error))]
            if key not in left and (reason := why_raw(job.keys, self._outputs_are_read(key))):
                kept[key] = (
                    reason
                    if key not in kept or ("uses" in job.keys and "calls" in reason)
                    else kept[key]
                )
        rows = {key: each for key, each in rows.items() if key not in left}
        switches = _take_switches(
            rows, [key for key in rows if key not in kept], self.finder.computed_jobs
        )
        steps = {row: self._reader.steps(row.keys) for each in rows.values() for row in each}
        while True:  # a job that stays raw changes which uploads can be `artifacts`
            transfers = ArtifactTransfers(
                steps, rows.keys() - kept.keys(), self._read_unseen(steps)
            )
            drafter = Drafter(
                events=self.events, transfers=transfers, steps=steps, repository=self._repository
            )
            drafts, count = {}, len(kept)
            for key in [key for key in rows if key not in kept]:
                try:
                    drafts[key] = drafter.drafts(rows[key])
                except NotImportable as error:
                    kept[key] = str(error)
            kept |= self._for_their_results(drafts)
            if len(kept) == count:
                break
        computed = self._replaced_jobs(kept, drafts)
        kept = {key: kept[key] for key in self.old.jobs if key in kept and key not in computed}
        result = self._assembled(drafts, kept, transfers, computed)
        result.file.keys |= switches
        result.left = left
        return result

    def _rows(self, job: OldJob) -> list[OldRow]:
        rows = self.finder.rows(job)
        declared = [
            name
            for each in self.old.events.values()
            for name in mapping(mapping(each).get("inputs"))
        ]
        return [with_constants(row, index, len(rows), declared) for index, row in enumerate(rows)]

    def _for_their_results(self, drafts: Mapping[str, list[Draft]]) -> dict[str, str]:
        """A stage can read only a raw job's result, so one of the two must stay raw."""
        for key, each in drafts.items():
            read = set(_RESULT.findall(repr([draft.keys for draft in each]).lower()))
            needs = [need for need in each[0].row.needs if need in drafts and read & {need, "*"}]
            on_gpus = {name for name in (key, *needs) if uses_accelerator(self.old.jobs[name].keys)}
            if needs and on_gpus == {key}:
                return dict.fromkeys(needs, f"the GPU job '{key}' reads its result")
            if needs:
                return {key: f"it reads the result of '{needs[0]}'"}
        return {}

    def _read_unseen(self, steps: Mapping[OldRow, list[Keys]]) -> set[str]:
        """The jobs whose uploads a step or workflow that we cannot read may fetch by name."""
        if "workflow_call" in self.events:
            return set(self.old.jobs)
        found = [
            need
            for row in steps
            if may_download_unseen(row.keys, steps[row])
            for need in row.job.needs
        ]
        for key in found:
            found += (need for need in self.old.jobs[key].needs if need not in found)
        return set(found)

    def _outputs_are_read(self, key: str) -> bool:
        others = [job.keys for job in self.old.jobs.values() if key in job.needs]
        return any(path[:3] == ("needs", key, "outputs") for path in rewrite.paths_read_by(others))

    def _replaced_jobs(self, kept: dict[str, str], drafts: dict[str, list[Draft]]) -> list[str]:
        read = rewrite.paths_read_by([self.old.jobs[key].keys for key in kept])
        needed = {path[1] for path in read if path[0] == "needs" and path[2:3] == ("outputs",)}
        needed |= {need for each in drafts.values() for draft in each for need in draft.row.needs}
        return [key for key in self.old.jobs if key in self.finder.computed_jobs - needed]

    def _assembled(
        self,
        drafts: dict[str, list[Draft]],
        kept: dict[str, str],
        transfers: ArtifactTransfers,
        computed: list[str],
    ) -> Translation:
        source = posixpath.basename(self.old.path)
        keys: Keys = {"output": self.output, "backend": "auto", "on": self._on()}
        if (
            isinstance(name := self.old.keys.get("name"), str)
            and name != self.stem
            and rewrite.is_constant(name)
        ):
            keys["name"] = name
        keys["cancel"] = cancel_setting(self.old, self.runs)
        result = Translation(
            file=MatrixFile(keys=keys),
            comments=[f"Imported from {source}. Once that is deleted, `output` can go too."],
            kept=kept,
            computed=computed,
        )
        if drafts:
            layout = lay_out(drafts, set(kept), self._runner_name)
            keys |= layout.keys
            result.file.stages_on, result.stages = layout.stages_on, layout.stages_of
            if layout.advice:
                choices = " or ".join(f"`{each}`" for each in layout.advice)
                result.comments.append(
                    f"The scripts install torch. A target could take that over, with {choices}."
                )
            for name, stage in keys["stages"].items():
                keys["stages"][name] = _reading_stages(stage, layout.stages_of)
        keys["jobs"] = {key: self._raw_job(self.old.jobs[key], result, transfers) for key in kept}
        dropped = [
            f"its workflow's `{key}` is dropped" for key in ("run-name",) if key in self.old.keys
        ]
        dropped += ["its workflow's `outputs` are dropped"] * (
            "outputs" in mapping(self.events.get("workflow_call"))
        )
        dropped += ["it is disabled, as its workflow has no `on`"] * (not self.old.events)
        for key in (*drafts, *kept):
            job = self.old.jobs[key]
            notes = [note for draft in drafts.get(key, ()) for note in draft.notes] + [
                *job.notes,
                *dropped,
            ]
            if "concurrency" in job.keys:
                notes.append("it shares its `concurrency` group with the old job while both exist")
            if publishes(job.keys):
                notes.append("it may publish twice while both workflows exist")
            result.notes[key] = list(dict.fromkeys(notes))
        return result

    def _on(self) -> rewrite.Data:
        on: Keys = {}
        for event, settings in self.events.items():
            own = {key: value for key, value in mapping(settings).items() if key != "outputs"}
            # A change to the matrix file starts the workflow, where a change to the old file did.
            if self.old.path in (paths := listed(own.get("paths"))):
                new = f"matrix/{self.stem}.yaml"
                own["paths"] = [new if path == self.old.path else path for path in paths]
            on[event] = settings if isinstance(settings, list) else own or None
        return on if any(on.values()) else list(on) or "workflow_dispatch"

    def _raw_job(self, job: OldJob, result: Translation, transfers: ArtifactTransfers) -> Keys:
        keys = _reading_stages(job.keys, result.stages)
        if gone := set(job.needs) & set(result.computed):
            passed = rewrite.knowing({("needs", name, "result"): "success" for name in gone})
            keys = rewrite.rewritten(keys, passed)
        needs = [
            name
            for need in job.needs
            if need not in gone
            for name in result.stages.get(need, [need])
        ]
        keys["needs"] = needs[0] if len(needs) == 1 else needs
        if not needs:
            del keys["needs"]
        if "steps" in keys:
            keys["steps"] = [
                without_our_results(mapping(step), transfers) for step in listed(keys["steps"])
            ]
            # Often it is the workflow's block, which is meant for other jobs.
            if ID_TOKEN in mapping(keys.get("permissions")) and ID_TOKEN not in used_grants(
                keys, keys["steps"]
            ):
                keys["permissions"] = {
                    s: v for s, v in keys["permissions"].items() if s != ID_TOKEN
                }
        if callee := self._moved.get(local_callee(keys) or ""):
            keys["uses"] = f"./.github/workflows/{callee.output}"
            keys["permissions"] = dict(callee.grants)
        return {**{key: keys[key] for key in _FIRST_KEYS if key in keys}, **keys}


def _reading_stages(keys: Keys, stages: dict[str, list[str]]) -> Keys:
    """One old job may have become several stages."""

    def replace_lookup(tree: Lookup) -> Tree | None:
        path = rewrite.path_of(tree)
        is_split = (
            path[0] == "needs"
            and path[2:] == ("result",)
            and stages.get(path[1], [path[1]]) != [path[1]]
        )
        return combined_result(stages[path[1]]) if is_split else None

    is_read = any(replace_lookup(rewrite.lookup(*path)) for path in rewrite.paths_read_by(keys))
    return dict(rewrite.rewritten(keys, replace_lookup) if is_read else keys)


def _take_switches(rows: dict[str, list[OldRow]], stages: list[str], computed: set[str]) -> Keys:
    """Take a condition that every job has out of the rows, and return the file's keys for it."""
    keys = {}
    first = [
        row
        for key, each in rows.items()
        for row in each
        if not row.needs or rewrite.calls(row.condition)
        if key not in computed
    ]
    for key, sources in _SWITCHES.items():
        tests = set(map(parse_expression, sources))
        if (
            first
            and stages
            and all(tests & set(rewrite.operands(row.condition, "&&")) for row in first)
        ):
            keys[key] = "skip"
            for name in stages:
                rows[name] = [
                    replace(
                        row,
                        condition=rewrite.all_of(
                            *(p for p in rewrite.operands(row.condition, "&&") if p not in tests)
                        ),
                    )
                    for row in rows[name]
                ]
    return keys

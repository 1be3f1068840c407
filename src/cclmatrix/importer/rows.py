"""The rows of a job's matrix, each with the condition under which it runs."""

from __future__ import annotations

from dataclasses import dataclass

from cclmatrix.expressions.evaluate import Context, holds
from cclmatrix.expressions.syntax import Tree, parse_expression
from cclmatrix.importer import computed, rewrite
from cclmatrix.importer.model import OldJob, OldWorkflow, static_rows
from cclmatrix.importer.rewrite import (
    Keys,
    NotImportable,
    all_of,
    condition_of,
    knowing,
    mapping,
    paths_read_by,
    rewritten,
)
from cclmatrix.importer.runs import Reached, SampleRun, reach


class NeverRuns(NotImportable):
    """The job has no row on any event."""


@dataclass(frozen=True, kw_only=True, eq=False)
class OldRow:
    job: OldJob
    values: Keys  # the `matrix` context
    keys: Keys  # the job's, with computed outputs put in; they still read `matrix`
    condition: Tree
    needs: list[str]
    # Why only a run can tell the job's rows. This one then stands for them all, and has no values.
    why_unknown: str = ""

    @property
    def matrix(self) -> rewrite.Replace:
        return knowing({} if self.why_unknown else {("matrix",): self.values})

    def bound(self, data: rewrite.Data) -> rewrite.Data:
        return rewritten(data, self.matrix)


def unknown_row(job: OldJob, why: str) -> OldRow:
    condition = condition_of(job.keys)
    return OldRow(
        job=job, values={}, keys=job.keys, condition=condition, needs=job.needs, why_unknown=why
    )


class RowFinder:
    def __init__(self, workflow: OldWorkflow, runs: list[SampleRun]) -> None:
        self._workflow, self._runs = workflow, runs
        self._providers = {name for job in workflow.jobs.values() for name in _providers_of(job)}
        self._why_not_computed: dict[str, str] = {}
        jobs = {key: job.keys for key, job in workflow.jobs.items()}
        self.reached = {run: reach(jobs, run, self.outputs) for run in runs}
        if self._why_not_computed:  # so that no job is computed in some runs only
            self.reached = {run: reach(jobs, run, self.outputs) for run in runs}

    @property
    def computed_jobs(self) -> set[str]:
        return self._providers - self._why_not_computed.keys()

    def rows(self, job: OldJob) -> list[OldRow]:
        why = [
            f"{self._why_not_computed[n]}, in '{n}'"
            for n in job.needs
            if n in _providers_of(job) - self.computed_jobs
        ]
        if not why and (providers := [name for name in job.needs if name in _providers_of(job)]):
            try:
                return self._computed_rows(job, providers)
            except NeverRuns:
                raise
            except NotImportable as error:
                why = [str(error)]
        rows = static_rows(job.keys)
        if rows is None:
            why += (
                f"depends on {'.'.join(p)}" for p in sorted(paths_read_by(job.keys["strategy"]))
            )
            return [unknown_row(job, f"its matrix {next(iter(why), 'is too large to expand')}")]
        if not rows:
            raise NeverRuns("it never runs: its matrix is empty")
        condition = condition_of(job.keys)
        return [
            OldRow(job=job, values=row, keys=job.keys, condition=condition, needs=job.needs)
            for row in rows
        ]

    def as_in(self, run: SampleRun, job: OldJob) -> Keys:
        """The job's keys in that run, with the outputs of computed jobs put in."""
        known: dict[rewrite.KeyPath, rewrite.Data] = {}
        for name in self.computed_jobs.intersection(job.needs):
            reached = self.reached[run][name]
            outputs = self.outputs(name, reached.context) if reached.runs is not False else {}
            known["needs", name, "outputs"] = outputs
        keys: Keys = rewritten(job.keys, knowing(known))
        return keys

    def outputs(self, key: str, context: Context) -> Keys | None:
        if key in self.computed_jobs:
            try:
                return computed.outputs_of(self._workflow.jobs[key].keys, context)
            except NotImportable as error:
                self._why_not_computed[key] = str(error)
        return None

    def _computed_rows(self, job: OldJob, providers: list[str]) -> list[OldRow]:
        """The job takes the place of those that compute its rows, with their `if` and `needs`."""
        replaced = [self._workflow.jobs[name] for name in providers]
        if any(rewrite.calls(condition_of(each.keys)) for each in (job, *replaced)):
            raise NotImportable("is computed, and its `if` reads the results of other jobs")
        needs = [*(n for each in replaced for n in each.needs), *job.needs]
        needs = [name for name in dict.fromkeys(needs) if name not in providers]
        possible = [
            r for r in self._runs if all(self._in(r, n).runs is not False for n in providers)
        ]
        found: list[tuple[Keys, Keys, set[SampleRun]]] = []
        for run in possible:
            keys = self.as_in(run, job)
            rows = [] if condition_of(keys) == rewrite.FALSE else static_rows(keys)
            if rows is None:
                raise NotImportable("depends on more than the event")
            keys = {key: value for key, value in keys.items() if key != "strategy"}
            for row in rows:
                if not any((row, keys) == each[:2] for each in found):
                    found.append((row, keys, set()))
                next(each for each in found if (row, keys) == each[:2])[2].add(run)
        if not possible:
            raise NotImportable("is computed by a job that runs on none of the usual events")
        if not found:
            raise NeverRuns("it never runs: its computed matrix is empty on every event")
        inherited = all_of(*(condition_of(each.keys) for each in replaced))
        return [
            OldRow(
                job=job,
                values=row,
                keys=keys,
                condition=all_of(inherited, condition_of(keys), _only_in(runs, possible)),
                needs=needs,
            )
            for row, keys, runs in found
        ]

    def _in(self, run: SampleRun, key: str) -> Reached:
        return self.reached[run][key]


def _providers_of(job: OldJob) -> set[str]:
    """The jobs whose outputs decide this one's rows or machine."""
    inputs = mapping(job.keys.get("with"))
    deciding = [job.keys.get(key) for key in ("strategy", "runs-on", "container")]
    deciding += [inputs.get(key) for key in ("runner", "docker-image")]
    paths = paths_read_by(deciding)
    return {path[1] for path in paths if path[0] == "needs" and path[2:3] == ("outputs",)}


def _only_in(wanted: set[SampleRun], possible: list[SampleRun]) -> Tree:
    """A short condition that holds in the wanted runs, and in no other."""
    tests = [f"github.event_name == '{run.event}'" for run in possible]
    tests += [run.mark for run in possible if run.mark]
    tests += [f"github.event_name == '{run.event}' && {run.mark}" for run in possible if run.mark]
    picked = {test: {r for r in possible if holds(test, r.context) is True} for test in tests}

    def cover(runs: set[SampleRun]) -> list[Tree] | None:
        usable = [test for test in picked if picked[test] <= runs]
        chosen, left = [], set(runs)
        while left:
            best = max(usable, key=lambda test: len(picked[test] & left), default=None)
            if best is None or not picked[best] & left:
                return None
            chosen.append(parse_expression(best))
            left -= picked[best]
        return chosen

    when, unless = cover(wanted), cover(set(possible) - wanted)
    if unless is not None and (when is None or len(unless) < len(when)):
        return all_of(*map(rewrite.negation, unless))
    if when is None:
        raise NotImportable("has rows that no simple condition on the event picks")
    return rewrite.any_of(*when)

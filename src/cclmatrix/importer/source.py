"""Read a workflow as one flat list of jobs, with the local workflows that it calls inlined."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from cclmatrix.errors import BadFile
from cclmatrix.expressions.syntax import Constant, Lookup, Operation, Tree
from cclmatrix.importer import rewrite
from cclmatrix.importer.model import (
    OldJob,
    OldWorkflow,
    combined_result,
    events_of,
    in_dependency_order,
    is_linux,
    jobs_of,
    local_callee,
    slug,
    static_rows,
    unique,
)
from cclmatrix.importer.rewrite import (
    Data,
    Keys,
    all_of,
    condition_of,
    equals,
    knowing,
    listed,
    mapping,
    paths_read_by,
    rewritten,
    text_of,
    with_condition,
)
from cclmatrix.yamlfile import read_yaml

WHOLE_ACTION = "whole-action"  # on an inlined step: the action's path, and its number of steps

_SIMPLE_STEP_KEYS = {"name", "id", "run", "shell", "env", "working-directory"}
_MAX_COPIES = 4  # of a called workflow, one for each row of its caller
_MAX_DEPTH = 10  # GitHub's limit on calls within calls
_EMPTY_BY_TYPE = {"boolean": False, "number": 0}


@dataclass(frozen=True, kw_only=True)
class _Inlined:
    """What stands for one job of the caller."""

    jobs: list[OldJob]
    outputs: Keys | None = None  # of a called workflow; None for an ordinary job

    @property
    def names(self) -> list[str]:
        return [job.key for job in self.jobs]

    @property
    def last(self) -> list[str]:
        awaited = {need for job in self.jobs for need in job.needs}
        return [name for name in self.names if name not in awaited]

    @property
    def may_run_in_part(self) -> bool:
        inner = [job for job in self.jobs if set(job.needs) & set(self.names)]
        first = {condition_of(job.keys) for job in self.jobs if job not in inner}
        return len(first) > 1 or any("if" in job.keys for job in inner)


class SourceReader:
    """`inlines` says whether a job's call of a local workflow, by its path, is to be inlined."""

    def __init__(self, root: Path, inlines: Callable[[Keys, str], bool]) -> None:
        self._root, self._inlines = root, inlines
        self._files: dict[str, Keys] = {}

    def file(self, path: str) -> Keys:
        if path not in self._files:
            self._files[path] = mapping(rewrite.data_of(read_yaml(self._root / path, path)))
        return self._files[path]

    def workflow(self, path: str) -> OldWorkflow:
        keys = self.file(path)
        inlined = self._jobs(path, keys, {}, set(), ())
        jobs = {job.key: job for each in inlined.values() for job in each.jobs}
        return OldWorkflow(path=path, keys=keys, jobs=jobs)

    def steps(self, job: Keys) -> list[Keys]:
        """The job's steps, each script with its shell and folder, and local actions inlined."""
        defaults = mapping(mapping(job.get("defaults")).get("run"))
        steps = [mapping(step) for step in listed(job.get("steps"))]
        steps = [{**defaults, **step} if "run" in step else step for step in steps]
        read = {path[1] for path in paths_read_by(job) if path[0] == "steps" and path[1:]}
        return [inner for step in steps for inner in self._action_steps(step, read, 0)]

    def _action_steps(self, step: Keys, read: set[str], depth: int) -> Iterator[Keys]:
        folder = local_callee(step)
        action = self._action(folder) if folder and depth < _MAX_DEPTH else {}
        inner = [mapping(each) for each in listed(mapping(action.get("runs")).get("steps"))]
        own_ids = {text_of(each["id"]).lower() for each in inner if "id" in each}
        if (
            not any("run" in each for each in inner)
            or own_ids & read
            or text_of(step.get("id")).lower() in read
            or step.keys() & {"continue-on-error", "timeout-minutes"}
            or rewrite.calls(condition_of(step))
            or any(rewrite.calls(condition_of(each)) for each in inner)
        ):
            yield {k: v for k, v in step.items() if k != "id" or text_of(v).lower() in read}
            return
        declared = mapping(action.get("inputs"))
        inputs = {name.lower(): mapping(each).get("default") for name, each in declared.items()}
        inputs |= {name.lower(): value for name, value in mapping(step.get("with")).items()}
        home = f"${{{{ github.workspace }}}}/{folder}"
        known = {
            ("inputs",): {k: _as_input(v) for k, v in inputs.items()},
            ("github", "action_path"): home,
        }
        read |= {path[1] for path in paths_read_by(inner) if path[0] == "steps" and path[1:]}
        # The matrix can run such an action itself, so its steps need not be copied.
        is_simple = (
            not step.keys() & {"if", "env"}
            and rewrite.is_constant(inner)
            and all("run" in each and each.keys() <= _SIMPLE_STEP_KEYS for each in inner)
            and "GITHUB_ACTION_PATH" not in str(inner)
        )
        for each in rewritten(inner, knowing(known)):
            env = {**mapping(step.get("env")), **mapping(each.get("env"))}
            if "GITHUB_ACTION_PATH" in text_of(each.get("run")):
                env["GITHUB_ACTION_PATH"] = home
            title = {"name": each["id"]} if "id" in each else {}
            each = {**title, **each, **({"env": env} if env else {})}
            each = with_condition(each, all_of(condition_of(step), condition_of(each)))
            whole = {WHOLE_ACTION: (f"./{folder}", len(inner))} if is_simple else {}
            yield from self._action_steps(each | whole, read, depth + 1)

    def _action(self, folder: str) -> Keys:
        for name in ("action.yml", "action.yaml"):
            if not folder.startswith("..") and (self._root / folder / name).is_file():
                return self.file(f"{folder}/{name}")
        return {}

    def _jobs(
        self,
        path: str,
        workflow: Keys,
        names: Mapping[str, str],
        taken: set[str],
        stack: tuple[str, ...],
    ) -> dict[str, _Inlined]:
        """`names` gives jobs other keys than their own."""
        jobs = {name.lower(): (name, job) for name, job in jobs_of(workflow).items()}
        needs = {
            key: [text_of(need).lower() for need in listed(job.get("needs"))]
            for key, (_, job) in jobs.items()
        }
        taken |= {names.get(key, key) for key in jobs}
        done: dict[str, _Inlined] = {}
        for key in in_dependency_order(needs):
            name, job = jobs[key]
            job = _after(
                _with_workflow_keys(job, workflow), {need: done[need] for need in needs[key]}
            )
            own = OldJob(key=names.get(key, key), origins=((path, name),), keys=job)
            done[key] = self._inline(own, taken, (*stack, path)) or _by_system(own, taken)
        return done

    def _inline(self, caller: OldJob, taken: set[str], stack: tuple[str, ...]) -> _Inlined | None:
        path = local_callee(caller.keys)
        if not path or path in stack or len(stack) > _MAX_DEPTH:
            return None
        try:
            callee = self.file(path)
        except BadFile:
            return None  # the call stays as it is, and the file is reported by itself
        if not self._inlines(caller.keys, path):
            return None
        if "strategy" not in caller.keys:
            return self._inline_call(caller, path, taken, stack)
        rows, inner = static_rows(caller.keys), list(jobs_of(callee).values())
        if (
            len(inner) == 1
            and not inner[0].keys() & {"strategy", "needs"}
            and not local_callee(inner[0])
        ):
            # The one job can take over the caller's matrix, unless its `if` would then read that.
            one = self._inline_call(caller, path, set(taken), stack)
            job = one.jobs[0]
            if not any(read[0] == "matrix" for read in rewrite.paths_in(condition_of(job.keys))):
                keys = {"strategy": caller.keys["strategy"], **job.keys}
                return replace(one, jobs=[replace(job, keys=keys)])
        if not rows or len(rows) > _MAX_COPIES:
            return None
        copies = []
        for number, row in enumerate(rows, 1):
            suffix = slug("-".join(map(text_of, row.values()))).replace(".", "")
            key = unique(f"{caller.key}-{suffix if 0 < len(suffix) <= 20 else number}", taken)
            keys = rewritten(caller.keys, knowing({("matrix",): row}))
            copies.append(
                self._inline_call(replace(caller, key=key, keys=keys), path, taken, stack)
            )
        return _Inlined(
            jobs=[job for copy in copies for job in copy.jobs], outputs=copies[-1].outputs
        )

    def _inline_call(
        self, caller: OldJob, path: str, taken: set[str], stack: tuple[str, ...]
    ) -> _Inlined:
        callee = self.file(path)
        call = mapping(events_of(callee).get("workflow_call"))
        jobs = {name.lower(): job for name, job in jobs_of(callee).items()}
        awaited = {text_of(n).lower() for job in jobs.values() for n in listed(job.get("needs"))}
        # Where one job comes last, it is what the caller's name stands for.
        last = [name for name in jobs if name not in awaited]
        names = {n: caller.key if [n] == last else unique(f"{caller.key}-{n}", taken) for n in jobs}
        inlined = self._jobs(path, callee, names, taken, stack)
        given = knowing(_given_to(caller.keys, call))
        notes = caller.notes
        if "concurrency" in caller.keys or "concurrency" in callee:
            notes += (f"the `concurrency` of the call to {posixpath.basename(path)} is dropped",)
        result = [
            replace(
                job,
                keys=_called_by(rewritten(job.keys, given), caller),
                origins=caller.origins + job.origins,
                notes=tuple(dict.fromkeys(notes + job.notes)),
            )
            for each in inlined.values()
            for job in each.jobs
        ]
        outputs = {
            name: mapping(each).get("value") for name, each in mapping(call.get("outputs")).items()
        }
        outputs = rewritten(rewritten(outputs, _reading(inlined, "jobs")), given)
        return _Inlined(jobs=result, outputs=outputs)


def _by_system(job: OldJob, taken: set[str]) -> _Inlined:
    """Rows for macOS and Windows become a job of their own, so that the rest can be a stage."""
    rows = static_rows(job.keys) or []
    runners = [rewritten(job.keys.get("runs-on"), knowing({("matrix",): row})) for row in rows]
    on_linux = list(map(is_linux, runners))
    reads_position = any(path[0] == "strategy" for path in paths_read_by(job.keys))
    if len(set(on_linux)) < 2 or "outputs" in job.keys or reads_position:
        return _Inlined(jobs=[job])
    other = unique(f"{job.key}-other-systems", taken)
    taken.add(other)
    parts = []
    for key, wanted in ((job.key, True), (other, False)):
        own = [row for row, linux in zip(rows, on_linux, strict=True) if linux is wanted]
        if not wanted:  # actionlint refuses a key that no row has
            own[0] = {
                **{k: "" for row in rows for k in row if all(k not in r for r in own)},
                **own[0],
            }
        strategy = {**job.keys["strategy"], "matrix": {"include": own}}
        parts.append(replace(job, key=key, keys={**job.keys, "strategy": strategy}))
    return _Inlined(jobs=parts, outputs={})


def _as_input(value: Data) -> str:
    """An action's inputs are all text."""
    tree = rewrite.tree_of(value)
    if isinstance(tree, Constant) or (isinstance(tree, Operation) and tree.name == "format"):
        return text_of(value)
    return f"${{{{ format('{{0}}', {rewrite.unparse(tree)}) }}}}"


def _with_workflow_keys(job: Keys, workflow: Keys) -> Keys:
    job = dict(job)
    if "permissions" in workflow:
        job.setdefault("permissions", workflow["permissions"])
    if "uses" in job:  # a called workflow gets neither `env` nor `defaults`
        return job
    if workflow.get("env") and isinstance(job.get("env"), dict | None):
        job["env"] = {**mapping(workflow["env"]), **mapping(job.get("env"))}
    run = {
        k: v
        for o in (workflow, job)
        for k, v in mapping(mapping(o.get("defaults")).get("run")).items()
    }
    return {**job, "defaults": {"run": run}} if run else job


def _given_to(caller: Keys, call: Keys) -> dict[rewrite.KeyPath, Data]:
    inputs = {
        name.lower(): mapping(each).get(
            "default", _EMPTY_BY_TYPE.get(mapping(each).get("type", ""), "")
        )
        for name, each in mapping(call.get("inputs")).items()
    }
    inputs |= {name.lower(): value for name, value in mapping(caller.get("with")).items()}
    known: dict[rewrite.KeyPath, Data] = {("inputs",): inputs}
    if caller.get("secrets") != "inherit":
        token = {"github_token": "${{ secrets.GITHUB_TOKEN }}"}
        known["secrets",] = {**token, **mapping(caller.get("secrets"))}
    return known


def _called_by(job: Keys, caller: OldJob) -> Keys:
    """A callee's job, with what it gets from the job that calls it."""
    own, outer = condition_of(job), condition_of(caller.keys)
    needs = list(listed(job.get("needs")))
    if not needs or rewrite.calls(own):
        if not needs and rewrite.calls(own):  # with nothing before it, that had no effect
            own = all_of(*(part for part in rewrite.operands(own, "&&") if not rewrite.calls(part)))
        job = with_condition(job, all_of(outer, own))
    read = {path[1] for path in paths_read_by(job) if path[0] == "needs" and path[1:]}
    needs += [need for need in caller.needs if not job.get("needs") or need in read]
    if needs:
        job = {**job, "needs": needs}
    if "permissions" in caller.keys:
        job.setdefault("permissions", caller.keys["permissions"])
    if job.get("secrets") == "inherit" and caller.keys.get("secrets") != "inherit":
        job = {key: value for key, value in job.items() if key != "secrets"}
    return job


def _reading(inlined: Mapping[str, _Inlined], context: str) -> rewrite.Replace:
    """Points `needs.X` at the jobs that stand for X."""

    def replace_lookup(tree: Lookup) -> Tree | None:
        path = rewrite.path_of(tree)
        if path[0] != context or len(path) < 2 or path[1] not in inlined:
            return None
        each = inlined[path[1]]
        if each.outputs is None:
            return Lookup("needs", (Constant(each.names[0]), *tree.keys[1:]))
        if path[2:] == ("result",):
            return combined_result(each.names)
        return knowing({path[:2]: {"outputs": each.outputs}})(tree)

    return replace_lookup


def _after(job: Keys, awaited: Mapping[str, _Inlined]) -> Keys:
    """`job`, waiting for the jobs that stand for those in its `needs`."""
    job = mapping(rewritten(job, _reading(awaited, "needs")))
    if not awaited:
        return job
    condition = condition_of(job)
    looks_at_results = rewrite.calls(condition)
    # A call succeeds even if some of its jobs are skipped, which a plain `needs` would not allow.
    if any(each.may_run_in_part for each in awaited.values()) and not looks_at_results:
        passed = (equals(combined_result(each.names), "success") for each in awaited.values())
        job = with_condition(
            job, all_of(rewrite.negation(Operation("cancelled")), *passed, condition)
        )
    read = {path[1] for path in paths_read_by(job) if path[0] == "needs" and path[1:]}
    needs = [
        name
        for each in awaited.values()
        for name in each.names
        if looks_at_results or name in read or name in each.last
    ]
    return {**job, "needs": needs}

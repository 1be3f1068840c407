"""Sample runs of a workflow, one for each case that its conditions tell apart."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from cclmatrix.expressions.evaluate import Context, holds
from cclmatrix.expressions.functions import from_data
from cclmatrix.expressions.values import Partial, Uncertainty, Unknown, Value, either
from cclmatrix.gha.events import ref_patterns
from cclmatrix.importer import rewrite
from cclmatrix.importer.model import OldWorkflow, in_dependency_order
from cclmatrix.importer.rewrite import Data, Keys, listed, mapping, text_of

_MAX_OF_A_KIND = 8
_LABEL = re.compile(r"labels\.\*\.name, '([^']+)'|label\.name [=!]= '([^']+)'")
_REF = re.compile(r"'(refs/(?:heads|tags)/[^'{]*)'|ref_name(?: [=!]=|,) '([^']+)'")
_REPOSITORY = re.compile(r"(?:github\.repository|\.full_name) [=!]= '([^'/]+/[^']+)'")
_OWNER = re.compile(r"github\.repository_owner [=!]= '([^']+)'")


@dataclass(frozen=True, kw_only=True, eq=False)
class SampleRun:
    title: str
    event: str
    context: Context
    # An expression that picks this run out from the others of its event.
    mark: str | None = None
    from_a_fork: bool = False


def sample_runs(workflow: OldWorkflow, events: Keys) -> list[SampleRun]:
    text = "\n".join(rewrite.strings([job.keys for job in workflow.jobs.values()]))
    sampler = _Sampler(text, events)
    events = events or {"workflow_dispatch": None}
    return [run for event, settings in events.items() for run in sampler.runs(event, settings)]


def default_branch(events: Keys) -> str:
    branches = listed(mapping(events.get("push")).get("branches"))
    return "master" if "master" in branches and "main" not in branches else "main"


def default_inputs(settings: Data) -> Keys:
    inputs = {}
    for name, declared in mapping(mapping(settings).get("inputs")).items():
        kind, options = mapping(declared).get("type"), listed(mapping(declared).get("options"))
        value = mapping(declared).get("default", options[0] if options else None)
        if kind == "boolean":
            value = text_of(value) == "true"
        inputs[name] = value if kind in ("boolean", "number") else text_of(value)
    return inputs


class _Sampler:
    def __init__(self, text: str, events: Keys) -> None:
        self._branch = default_branch(events)
        self._labels = list(dict.fromkeys(a or b for a, b in _LABEL.findall(text)))
        self._refs = list(dict.fromkeys(a or f"refs/heads/{b}" for a, b in _REF.findall(text)))
        named = (*_REPOSITORY.findall(text), *(f"{owner}/name" for owner in _OWNER.findall(text)))
        self._repository = named[0] if named else "owner/name"

    def runs(self, event: str, settings: Data) -> Iterator[SampleRun]:
        if event == "push":
            yield from self._pushes(settings)
        elif event == "pull_request":
            yield from self._pull_requests(settings)
        elif event in ("workflow_dispatch", "workflow_call"):
            inputs = default_inputs(settings)
            yield self._run(event, event, inputs=inputs)
            for name, value in list(_other_inputs(settings, inputs))[:_MAX_OF_A_KIND]:
                title = f"{event} with {name}={text_of(value)}"
                yield self._run(title, event, inputs={**inputs, name: value})
        elif event == "schedule":
            for cron in (text_of(mapping(entry).get("cron")) for entry in listed(settings)):
                mark = f"github.event.schedule == '{cron}'"
                yield self._run(event, event, mark=mark, payload={"schedule": cron})
            yield self._run("schedule in a fork", event, in_a_fork=True)
        else:
            refs = {
                "merge_group": f"refs/heads/gh-readonly-queue/{self._branch}/x",
                "release": "refs/tags/v1",
            }
            yield self._run(event, event, ref=refs.get(event))

    def _pushes(self, settings: Data) -> Iterator[SampleRun]:
        patterns = ref_patterns("push", rewrite.node_of(settings)) or []
        named = [f"refs/heads/{self._branch}", *self._refs]
        starts = [re.split(r"[*?+\[]", pattern)[0] for pattern in patterns]
        marks = {
            ref: f"github.ref == '{ref}'"
            for ref in named
            if any(fnmatchcase(ref, pattern.replace("+", "*")) for pattern in patterns)
            and not ref.endswith("/")
        }
        prefixes = [start for start in starts if start not in patterns]
        prefixes += [ref for ref in self._refs if ref.startswith(tuple(prefixes))]
        marks |= {start: f"github.ref == '{start}'" for start in starts if start in patterns}
        marks |= {f"{prefix}other": f"startsWith(github.ref, '{prefix}')" for prefix in prefixes}
        for ref, mark in marks.items():
            yield self._run(f"push to {ref.split('/', 2)[2]}", "push", ref=ref, mark=mark)

    def _pull_requests(self, settings: Data) -> Iterator[SampleRun]:
        types = [text_of(each) for each in listed(mapping(settings).get("types"))] or [
            "synchronize"
        ]

        def run(title: str, action: str, mark: str | None = None, **own: Data) -> SampleRun:
            fork = own.pop("fork", False)
            head = {"full_name": "fork/name" if fork else self._repository, "fork": fork}
            request = {"number": 7, "draft": False, "labels": [], "head": {"repo": head}, **own}
            request |= {
                "user": {"login": "author"},
                "base": {"repo": {"full_name": self._repository}},
            }
            payload = {"action": action, "number": 7, "pull_request": request}
            payload["label"] = next(iter(request["labels"]), None) if action == "labeled" else None
            ref = "refs/pull/7/merge"
            return self._run(title, "pull_request", ref=ref, mark=mark, payload=payload, fork=fork)

        usual = "synchronize" if "synchronize" in types else types[0]
        for action in types:
            title = "pull_request" if action == usual else f"pull_request ({action})"
            yield run(title, action, f"github.event.action == '{action}'")
        yield run("a draft pull request", usual, "github.event.pull_request.draft", draft=True)
        yield run("a fork's pull request", usual, fork=True)
        for label in self._labels[:_MAX_OF_A_KIND]:
            mark = f"contains(github.event.pull_request.labels.*.name, '{label}')"
            for action in dict.fromkeys([usual, *{"labeled"} & set(types)]):
                yield run(
                    f"pull_request with the label {label}", action, mark, labels=[{"name": label}]
                )

    def _run(
        self,
        title: str,
        event: str,
        *,
        ref: str | None = None,
        mark: str | None = None,
        payload: Keys | None = None,
        inputs: Keys | None = None,
        fork: bool = False,
        in_a_fork: bool = False,
    ) -> SampleRun:
        ref = ref or f"refs/heads/{self._branch}"
        repository = "fork/name" if in_a_fork else self._repository
        is_request = event == "pull_request"
        as_typed = {name: text_of(value) for name, value in (inputs or {}).items()}
        github = {
            # A called workflow sees its caller's event.
            "event_name": "push" if event == "workflow_call" else event,
            "ref": ref,
            "ref_name": ref.split("/", 2)[2],
            "ref_type": "tag" if ref.startswith("refs/tags/") else "branch",
            "base_ref": self._branch if is_request else "",
            "head_ref": "topic" if is_request else "",
            "repository": repository,
            "repository_owner": repository.partition("/")[0],
            "event": {
                **dict.fromkeys(("pull_request", "label", "schedule")),
                **({"action": None} if event in ("push", "schedule", "workflow_dispatch") else {}),
                "inputs": as_typed if event == "workflow_dispatch" else None,
                "repository": {"default_branch": self._branch, "fork": in_a_fork},
                **(payload or {}),
            },
        }
        context = {"github": open_ended("github", github), "inputs": from_data(inputs or {})}
        return SampleRun(title=title, event=event, context=context, mark=mark, from_a_fork=fork)


def _other_inputs(settings: Data, defaults: Keys) -> Iterator[tuple[str, Data]]:
    for name, declared in mapping(mapping(settings).get("inputs")).items():
        if isinstance(defaults[name], bool):
            yield name, not defaults[name]
        elif isinstance(defaults[name], str):
            options = map(text_of, listed(mapping(declared).get("options")) or ["other"])
            yield (
                name,
                next((option for option in options if option != defaults[name]), defaults[name]),
            )


def open_ended(name: str, data: Data) -> Value:
    """`data`, in which each mapping has further keys that are not known."""
    if not isinstance(data, dict) or name.endswith(".inputs"):
        return from_data(data)
    known = {key.lower(): open_ended(f"{name}.{key}", value) for key, value in data.items()}
    return Partial(Unknown(Uncertainty.RUN, name), known)


@dataclass(frozen=True, kw_only=True)
class Reached:
    runs: bool | None  # None: that depends on a value that only a real run has
    context: Context


def reach(
    jobs: Mapping[str, Keys],
    run: SampleRun,
    outputs: Callable[[str, Context], Keys | None],
    failing: Collection[str] = (),
) -> dict[str, Reached]:
    """Which jobs run, if only `failing` fail. `outputs` gives a job's outputs, if known."""
    needs = {
        key: [text_of(n).lower() for n in listed(job.get("needs"))] for key, job in jobs.items()
    }
    reached: dict[str, Reached] = {}
    results: dict[str, Value] = {}
    after_failure: set[str] = set()
    for key in in_dependency_order(needs):
        before = [reached[need].runs for need in needs[key]]
        passed = False if False in before else either(Uncertainty.RUN) if None in before else True
        if failed := any(need in after_failure for need in needs[key]):
            passed = False
        context: dict[str, Value] = {**run.context, "needs": {n: results[n] for n in needs[key]}}
        context |= {"success()": passed, "failure()": failed, "cancelled()": False}
        runs = verdict(jobs[key], context)
        reached[key] = Reached(runs=runs, context=context)
        if failed or (runs and key in failing):
            after_failure.add(key)
        known = {} if runs is False else outputs(key, context)
        unknown = Unknown(Uncertainty.STATE, f"needs.{key}.outputs")
        words: dict[bool | None, Value] = {
            True: "failure" if key in failing else "success",
            False: "skipped",
        }
        result = words.get(runs, Unknown(Uncertainty.RUN, f"needs.{key}.result"))
        results[key] = {"result": result, "outputs": unknown if known is None else from_data(known)}
    return reached


def verdict(owner: Keys, context: Context) -> bool | None:
    """Whether a job or a step runs. The context holds the status functions' values."""
    condition = rewrite.condition_of(owner)
    source = rewrite.unparse(condition)
    value = holds(
        f"${{{{ {source if rewrite.calls(condition) else f'success() && ({source})'} }}}}", context
    )
    return value if isinstance(value, bool) else None

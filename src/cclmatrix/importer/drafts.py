"""Translate each row of a job to the keys of a runner, a target and a stage."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from cclmatrix.expressions.syntax import Lookup, Tree
from cclmatrix.gha.model import is_hosted
from cclmatrix.gha.scopes import ID_TOKEN, SCOPES, TOO_NEW_TO_SPELL_OUT, WHOLE_FORMS
from cclmatrix.importer import rewrite
from cclmatrix.importer.conditions import condition_keys
from cclmatrix.importer.machines import (
    USES_THE_TOKEN,
    RowMachine,
    executor_of,
    machine_of,
    uses_accelerator,
)
from cclmatrix.importer.rewrite import (
    Data,
    Keys,
    NotImportable,
    is_constant,
    knowing,
    listed,
    mapping,
    text_of,
)
from cclmatrix.importer.rows import OldRow
from cclmatrix.importer.runs import default_inputs
from cclmatrix.importer.steps import (
    PUBLISHES,
    RUNS_TESTS,
    action_of,
    duration,
    is_another_repository,
    python_of,
    sort_steps,
)
from cclmatrix.importer.transfers import ArtifactTransfers, Transfer
from cclmatrix.importer.variables import RowVariables, StaysRaw, env_entry
from cclmatrix.matrix.plan import TEST_INFRA_ARTIFACTS
from cclmatrix.workflows.jobview import GRACE_MINUTES
from cclmatrix.workflows.limits import MAX_HOSTED_MINUTES

# GitHub's limit for a job that sets none, and test-infra's.
DEFAULT_MINUTES = {"plain": 360, "test-infra-v2": 30, "test-infra-v3": 30}

_JOB_KEYS = {
    *("name", "needs", "if", "strategy", "permissions", "runs-on", "container", "env", "defaults"),
    *("steps", "timeout-minutes", "continue-on-error", "environment", "outputs", "uses", "with"),
    "secrets",
}
# The inputs of test-infra for which the matrix has a key of its own.
_TRANSLATED_INPUTS = {
    *("runner", "docker-image", "gpu-arch-type", "gpu-arch-version", "job-name", "script"),
    *("timeout", "secrets-env", "submodules", "fetch-depth", "continue-on-error"),
    *("upload-artifact", "download-artifact"),
}
_READS_NO_VARIABLE = re.compile(r"actions/(checkout|cache|(up|down)load-artifact|setup-python)")
_RUNS_RANKS = re.compile(r"torchrun|torch\.distributed|accelerate launch|\bdeepspeed ")
_INSTALLS_TORCH = re.compile(
    r"\bpip3? install\b(?:.*\\\n)*.*(?<![\w/-])torch(?![\w-])(?:.*\\\n)*.*"
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Draft:
    row: OldRow
    runner: Keys
    target: Keys
    backend: str
    keys: Keys  # a stage's
    source: OldRow | None  # the row whose files it gets
    notes: list[str]
    advice: str | None  # what the target could take over from the scripts


@dataclass(frozen=True, kw_only=True)
class Drafter:
    events: Keys
    transfers: ArtifactTransfers
    steps: dict[OldRow, list[Keys]]
    repository: str | None  # its name, without its owner

    def drafts(self, rows: list[OldRow]) -> list[Draft]:
        machines = [machine_of(self._with_row(row), self._usual_values) for row in rows]
        for row, machine in zip(rows, machines, strict=True):
            if python := python_of(self.steps[row], row):
                machine.target["python"] = python
        aliases = _aliases(rows, machines)
        return [self._draft(r, rows, m, aliases) for r, m in zip(rows, machines, strict=True)]

    @property
    def _inputs(self) -> Keys:
        return {
            **default_inputs(self.events.get("workflow_call")),
            **default_inputs(self.events.get("workflow_dispatch")),
        }

    def _usual_values(self, tree: Lookup) -> Tree | None:
        inputs = self._inputs
        return knowing({("inputs",): inputs, ("github", "event", "inputs"): inputs, ("vars",): {}})(
            tree
        )

    def _with_row(self, row: OldRow) -> Keys:
        keys: Keys = row.bound({k: v for k, v in row.keys.items() if k != "strategy"})
        return keys

    def _draft(
        self, row: OldRow, rows: list[OldRow], machine: RowMachine, aliases: dict[str, str]
    ) -> Draft:
        job, notes = self._with_row(row), list(row.job.notes)
        if not isinstance(row.keys.get("env"), dict | None):
            raise NotImportable("its `env` is an expression")
        variables = RowVariables(
            row, rows, {**machine.env, **mapping(row.keys.get("env"))}, aliases
        )
        github = {**machine.github, **{key: job[key] for key in job if key not in _JOB_KEYS}}
        if machine.has_unknown_gpus:
            notes.append("nothing says which GPUs it has: set `backend`, and its runner's `gpus`")
        if row.why_unknown:
            github["strategy"] = row.keys["strategy"]
            notes.append(f"its rows are still worked out on GitHub, since {row.why_unknown}")
        keys = condition_keys(row.condition, row.needs, self.events) | machine.stage
        if executor_of(job) == "plain":
            keys |= self._steps(row, variables, machine, notes)
            keys |= _limits(job, "timeout-minutes", machine, github)
        else:
            github["with"] = dict(github.get("with", {}))
            keys |= self._test_infra(row, job, variables, github["with"], notes)
            keys |= _limits(mapping(job.get("with")), "timeout", machine, github["with"])

        raw = [step for key in ("first", "before", "after") for step in keys.get(key, ())]
        reads_env = any(path[0] == "env" for path in rewrite.paths_read_by(raw))
        if variables.env and (
            reads_env or not all(_READS_NO_VARIABLE.match(action_of(s)) for s in raw)
        ):
            github["env"] = "inherit"
        if variables.env:
            keys["env"] = {
                name: env_entry(value, self._inputs) for name, value in variables.env.items()
            }
        if permissions := used_grants(job, raw):
            keys["permissions"] = permissions
        if github := {key: value for key, value in github.items() if value != {}}:
            keys["github"] = github
        if upload := self.transfers.as_artifacts(row):
            keys["artifacts"] = upload.path.rstrip("/")
        scripts = "\n".join(
            rewrite.strings([job.get("steps"), mapping(job.get("with")).get("script")])
        )
        has_gpus = machine.runner.get("gpus") and keys.get("gpus") != 0
        if (has_gpus and not upload) or _RUNS_RANKS.search(scripts):
            keys["watch"] = True
        source = self.transfers.sources.get(row)
        return Draft(
            row=row,
            runner=machine.runner,
            target={**machine.target, "torch": "unmanaged"},
            backend=machine.backend,
            keys=keys,
            source=source[1].row if source else None,
            notes=notes + _strategy_notes(row, len(rows)),
            advice=_advice(scripts),
        )

    def _steps(
        self, row: OldRow, variables: RowVariables, machine: RowMachine, notes: list[str]
    ) -> Keys:
        steps: list[Keys | None] = [*self.steps[row]]
        upload = self.transfers.as_artifacts(row)
        if upload and upload.step is not None and not self.transfers.keeps_its_name(upload):
            steps[upload.step] = None
            notes.append("its upload is now part of the artifact that has the job's id")
        if source := self.transfers.sources.get(row):
            download, upload = source
            assert download.step is not None
            folder = text_of(
                mapping(self.steps[row][download.step].get("with")).get("path")
            ).strip()
            steps[download.step] = {
                "name": "Copy the build",
                "shell": "bash",
                "run": _copy(upload, folder or "."),
            }
        for index, step in enumerate(steps):
            if (
                step
                and "id" not in step
                and all(
                    rewrite.condition_of(each.bound(step)) == rewrite.FALSE
                    for each in variables.rows
                )
            ):
                steps[index] = None
            elif step:
                steps[index] = without_our_results(step, self.transfers)
        labels = listed(machine.runner.get("labels"))
        in_container = bool(row.bound(row.keys.get("container")))
        is_standard = (
            bool(labels) and all(map(is_hosted, labels)) and "runs-on" not in machine.github
        )
        sorted_steps = sort_steps(
            list(filter(None, steps)),
            row,
            variables,
            lifts_python="python" in machine.target and is_standard and not in_container,
            in_container=in_container,
            repository=self.repository,
        )
        notes += sorted_steps.notes
        return sorted_steps.keys

    def _test_infra(
        self, row: OldRow, job: Keys, variables: RowVariables, as_written: Keys, notes: list[str]
    ) -> Keys:
        inputs = mapping(job.get("with"))
        if is_another_repository(inputs.get("repository"), self.repository):
            raise NotImportable(f"it checks out {inputs['repository']}, which lacks the matrix")
        text = text_of(mapping(row.keys.get("with")).get("script")) or "python setup.py bdist_wheel"
        try:
            script = variables.script(text, {}, is_shell=True)
        except StaysRaw:
            raise NotImportable(
                "its script has an expression where no variable can stand"
            ) from None
        keys: Keys = {"run": [{"run": script}]}
        if PUBLISHES.search(script):
            notes.append("its script publishes, and would try to in a local run too")
        if job.get("secrets") == "inherit":
            named = text_of(inputs.get("secrets-env")).split() or re.findall(
                r"\bSECRET_(\w+)", script
            )
            variables.env |= {
                f"SECRET_{name.upper()}": f"${{{{ secrets.{name} }}}}" for name in named
            }
            if not inputs.get("secrets-env"):
                notes.append("it had every secret, and now has those that its script names")
        checkout = {
            k: inputs[k]
            for k in ("fetch-depth", "submodules")
            if inputs.get(k, "") not in ("", None)
        }
        as_written |= {key: value for key, value in checkout.items() if not is_constant(value)}
        if checkout := {key: value for key, value in checkout.items() if key not in as_written}:
            keys["checkout"] = checkout
        if passed := {
            name: value
            for name, value in inputs.items()
            if name not in _TRANSLATED_INPUTS and value is not None
        }:
            keys["with"] = passed

        for upload in (each for each in self.transfers.uploads if each.row is row):
            if self.transfers.keeps_its_name(upload) or not upload.is_simple:
                as_written["upload-artifact"] = upload.name
                if self.transfers.as_artifacts(row):
                    notes.append("its artifact gains a folder with the job's id")
            else:
                notes.append("its artifact is now named by the job's id")
        if source := self.transfers.sources.get(row):
            keys["setup"] = [{"run": _copy(source[1], TEST_INFRA_ARTIFACTS)}]
            if source[1].step is None and self.transfers.keeps_its_name(source[1]):
                as_written["download-artifact"] = source[1].name
        elif inputs.get("download-artifact"):
            as_written["download-artifact"] = inputs["download-artifact"]
            notes.append("it gets its download on GitHub only")
        return keys


def why_raw(job: Keys, outputs_are_read: bool) -> str | None:
    """Why a job is better kept as it is, or None if it is the kind of work that stages are for."""
    if not executor_of(job):
        return f"it calls {text_of(job['uses']).partition('@')[0].rpartition('/')[2]}"
    if outputs_are_read:
        return "other jobs read its outputs"
    steps = [mapping(step) for step in listed(job.get("steps"))]
    runs_tests = any(RUNS_TESTS.search(text_of(step.get("run"))) for step in steps)
    # A benchmark may publish its results, but an image's build has no use for the runner's GPU.
    builds_image = re.search(
        r"build-push|docker (buildx )?build", "\n".join(rewrite.strings(steps))
    )
    works_on_gpus = uses_accelerator(job) and not builds_image
    if publishes(job) and not (runs_tests or works_on_gpus or "uses" in job):
        return "it publishes, or builds an image"
    if "uses" in job or uses_accelerator(job):
        return None
    actions = " ".join(map(action_of, steps))
    if not any("run" in step or action_of(step).startswith("./") for step in steps):
        return "it runs no script"
    reads_needs = any(path[0] == "needs" for path in rewrite.paths_read_by(job))
    has_code = re.search(r"actions/(checkout|download-artifact)", actions) or "container" in job
    if reads_needs and not has_code:
        return "it only reports on other jobs"
    return None


def publishes(job: Keys) -> bool:
    steps = [mapping(step) for step in listed(job.get("steps"))]
    by_action = any(re.search(r"publish|release|deploy|build-push", action_of(s)) for s in steps)
    return by_action or bool(PUBLISHES.search("\n".join(rewrite.strings([steps, job.get("with")]))))


def may_use_the_token(step: Keys) -> bool:
    """Any action can read the token, even if no input passes it."""
    return bool(re.match(r"(?!actions/(checkout|setup-|cache|\w+-artifact)).", action_of(step)))


def without_our_results(step: Keys, transfers: ArtifactTransfers) -> Keys:
    """A step that downloads every artifact would now get each stage's logs too."""
    inputs = mapping(step.get("with"))
    if (
        action_of(step) != "actions/download-artifact"
        or inputs.keys() & {"name", "pattern", "run-id", "artifact-ids"}
        or not transfers.uploads
    ):
        return step
    return {**step, "with": {**inputs, "pattern": transfers.pattern_for_all()}}


def _copy(upload: Transfer, folder: str) -> str:
    quoted = f'"{re.sub(r"^~", "$HOME", folder)}"'
    command = upload.copy_command.replace("{}", quoted)
    return command if folder in (".", TEST_INFRA_ARTIFACTS) else f"mkdir -p {quoted} && {command}"


def _aliases(rows: list[OldRow], machines: list[RowMachine]) -> dict[str, str]:
    """The matrix keys whose values every job already has in a CCL_ variable."""
    held = {
        "CCL_TOOLKIT_VERSION": [
            m.target.get("cuda") or m.target.get("rocm") or "" for m in machines
        ],
        "CCL_PYTHON_VERSION": [machine.target.get("python", "") for machine in machines],
    }
    return {
        key: name
        for name, values in held.items()
        for key in {key for row in rows for key in row.values}
        if any(values) and [text_of(row.values.get(key)) for row in rows] == values
    }


def _limits(job: Keys, timeout_key: str, machine: RowMachine, as_written: Keys) -> Keys:
    keys: Keys = {}
    minutes: Data = job.get(timeout_key) or DEFAULT_MINUTES[machine.runner.get("executor", "plain")]
    if not is_constant(minutes):
        as_written[timeout_key], minutes = minutes, DEFAULT_MINUTES["plain"]
    keys["timeout"] = duration(minutes)
    labels = listed(machine.runner.get("labels"))
    if labels and all(map(is_hosted, labels)):
        keys["timeout"] = duration(min(float(minutes), MAX_HOSTED_MINUTES - GRACE_MINUTES))
    if keys["timeout"] == "60m":
        del keys["timeout"]
    if not is_constant(job.get("continue-on-error")):
        as_written["continue-on-error"] = job["continue-on-error"]
    elif text_of(job.get("continue-on-error")) == "true":
        keys["allow-failure"] = "it had continue-on-error"
    return keys


def used_grants(job: Keys, raw_steps: Collection[Keys]) -> dict[str, str]:
    """The old grants that something in the job may use. The rest are derived, or not needed."""
    block = job.get("permissions")
    levels = WHOLE_FORMS.get(block, {}) if isinstance(block, str) else mapping(block)
    words = "\n".join(rewrite.strings([job.get(k) for k in ("steps", "with", "env", "container")]))
    has_actions = any(map(may_use_the_token, raw_steps))
    may_ask = has_actions or re.search(r"ID_?TOKEN|oidc|publish|twine|cosign|sigstore", words, re.I)
    may_use = has_actions or USES_THE_TOKEN.search(words) or "git push" in words
    used = {
        scope: level
        for scope, level in levels.items()
        if level in SCOPES.get(scope, ())[1:]
        and not (isinstance(block, str) and scope in TOO_NEW_TO_SPELL_OUT)
        and (may_ask if scope == ID_TOKEN else may_use)
    }
    # The checkout's grant is derived. We state it only alone, to say that the token only reads.
    return {s: level for s, level in used.items() if (s, level) != ("contents", "read")} or used


def _strategy_notes(row: OldRow, rows: int) -> list[str]:
    strategy = mapping(row.job.keys.get("strategy"))
    notes = ["a failed row no longer cancels the others"] * (
        strategy.get("fail-fast", True) is not False
    )
    notes += ["`max-parallel` is dropped"] * ("max-parallel" in strategy)
    return notes * (rows > 1) + ["its `outputs`, which no job here reads, are dropped"] * bool(
        row.keys.get("outputs")
    )


def _advice(scripts: str) -> str | None:
    command = _INSTALLS_TORCH.search(scripts)
    if not command:
        return None
    version = re.search(r"(?<![\w-])torch==(\d[\w.]*\d)", command[0])
    channel = re.search(r"/whl/(nightly|test)", command[0])
    return f"torch: {version[1] if version else channel[1] if channel else 'stable'}"


def with_constants(row: OldRow, index: int, total: int, declared: Collection[str]) -> OldRow:
    """Replace `strategy.*` by its value, and an undeclared input or need by null."""
    position = {} if row.why_unknown else {"job-index": index, "job-total": total}
    names = {name.lower() for name in declared}

    def known(tree: Lookup) -> Tree | None:
        path = rewrite.path_of(tree)
        if path[:1] == ("strategy",) and path[1:] and path[1] in position:
            return rewrite.lookup("matrix", path[1])
        is_input = path[:-1] in (("inputs",), ("github", "event", "inputs"))
        is_not_needed = path[:1] == ("needs",) and path[1:] and path[1] not in row.job.needs
        is_empty = is_not_needed or (is_input and path[-1] not in names)
        return rewrite.tree_of(None) if is_empty else None

    reads_position = any(path[0] == "strategy" for path in rewrite.paths_read_by(row.keys))
    return replace(
        row,
        values={**row.values, **(position if reads_position else {})},
        keys=rewrite.rewritten(row.keys, known),
        condition=rewrite.all_of(rewrite.transformed(row.condition, known)),
    )

"""Find matrix/ and read it into a `Plan`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TypeVar

from cclmatrix.errors import BadFile, BadInput, Place, Problem
from cclmatrix.matrix.expand import Project, expand_workflow
from cclmatrix.matrix.ids import same_id
from cclmatrix.matrix.layers import check_layer
from cclmatrix.matrix.plan import Job, Login, Plan, Workflow, github_key
from cclmatrix.matrix.project_model import ProjectSpec
from cclmatrix.matrix.root import MATRIX_FOLDER, PROJECT_STEM, find_root, matrix_files
from cclmatrix.matrix.runners import read_runner
from cclmatrix.matrix.section import Faults, Section
from cclmatrix.matrix.targets import ALL_TARGETS
from cclmatrix.matrix.workflow_model import WorkflowSpec
from cclmatrix.retry import RetryPolicy
from cclmatrix.yamlfile import read_yaml

S = TypeVar("S", bound=Section)


def load_plan(start: Path | None = None) -> Plan:
    """The plan of the project that holds `start`, by default the current folder."""
    root = find_root(start)
    if root is None:
        raise BadInput(
            f"there is no {MATRIX_FOLDER}/{PROJECT_STEM}.yaml in {start or Path.cwd()} "
            "or above it. `cclmatrix init` writes one."
        )
    faults = Faults()
    files = _files_by_stem(root, faults)
    project_file = files.pop(PROJECT_STEM)
    spec = _read(ProjectSpec, project_file, faults)
    project = spec and _project(root, spec, faults)
    if not files:
        cause = (
            f"no jobs at all: each other file in {MATRIX_FOLDER}/ is a workflow, and there is none."
        )
        faults.refuse(Place(_name(project_file)), cause)

    workflows = []
    for stem, path in files.items():
        own = Faults(incomplete=faults.incomplete)
        workflow = _read(WorkflowSpec, path, own)
        if workflow and project:
            workflows.append(expand_workflow(stem, _name(path), workflow, project, own))
        faults.errors += own.errors
        faults.warnings += own.warnings
    _check_ids(workflows, faults)
    _check_outputs(workflows, faults)

    if faults.errors:
        raise BadFile(faults.errors)
    assert spec and project
    return Plan(
        root=root,
        tool=spec.tool,
        workflows=tuple(workflows),
        retry=project.retry,
        gate_labels=spec.gate_labels,
        warnings=tuple(sorted(set(faults.warnings))),
    )


def _files_by_stem(root: Path, faults: Faults) -> dict[str, Path]:
    files: dict[str, Path] = {}
    seen: dict[str, Path] = {}
    for path in matrix_files(root):
        place, folded = Place(_name(path)), path.stem.lower()
        if not re.fullmatch(r"\w[\w.-]*", path.stem, re.ASCII):
            cause = (
                "the file's name becomes part of job ids. Use letters, digits, '.', '_' and '-'."
            )
            faults.refuse(place, cause)
        elif seen.setdefault(folded, path) != path:
            faults.refuse(place, f"{_name(seen[folded])} has the same name. Keep one.")
        else:
            files[folded if folded == PROJECT_STEM else path.stem] = path
    return files


def _read(model: type[S], path: Path, faults: Faults) -> S | None:
    problems: list[Problem] = []
    try:
        spec = model.read(read_yaml(path, _name(path), problems), problems)
    except BadFile as error:
        spec = None
        problems += error.problems
    for problem in problems:
        faults.drop(problem.place, problem.message)
    return spec


def _project(root: Path, spec: ProjectSpec, faults: Faults) -> Project:
    if re.fullmatch(r"cclmatrix\s*(\[.*\])?", spec.tool, re.IGNORECASE):
        faults.refuse(
            spec.place("tool"),
            "cclmatrix is on no package index, so this name could install someone else's package. "
            "Give its git URL with a commit, or the path of a wheel.",
        )
    for layer in (spec.defaults, *spec.targets.values()):
        check_layer(layer, faults)
    for target in (target for target in spec.targets.values() if target.use):
        faults.drop(target.place("use"), "a named target cannot use another. Use a YAML anchor.")
    if ALL_TARGETS in spec.targets:
        place = spec.place("targets", ALL_TARGETS, "[key]")
        faults.refuse(
            place, f"in `needs-on`, '{ALL_TARGETS}' means every target. Use another name."
        )
    runners = {name: read_runner(name, runner, faults) for name, runner in spec.runners.items()}
    return Project(
        root=root,
        spec=spec,
        runners=runners,
        logins={
            host: Login(username=login.username, secret=login.secret)
            for host, login in spec.registries.items()
        },
        retry=spec.retry.over(RetryPolicy()),
    )


def _check_ids(workflows: list[Workflow], faults: Faults) -> None:
    """Ids must differ as GitHub and a case-insensitive file system see them."""
    seen: dict[str, Job] = {}
    for workflow in workflows:
        for job in workflow.jobs:
            other = seen.setdefault(github_key(job.id).lower(), job)
            if other is not job:
                faults.refuse(job.place, same_id(job.id, other.place))
        ours = [f"gate-{workflow.name}", f"inspect-{workflow.name}"]
        for job in workflow.jobs:
            if job.id.lower() in map(str.lower, ours):
                faults.refuse(job.place, f"{job.id} is a job of cclmatrix's own. Rename the stage.")
        keys = {github_key(name).lower() for name in (*ours, *(job.id for job in workflow.jobs))}
        for raw_job in workflow.raw_jobs:
            if raw_job.key.lower() in keys:
                faults.refuse(raw_job.place, f"another job has the key '{raw_job.key}'.")
            keys.add(raw_job.key.lower())


def _check_outputs(workflows: list[Workflow], faults: Faults) -> None:
    seen: dict[str, Workflow] = {}
    for workflow in workflows:
        other = seen.setdefault(workflow.output.lower(), workflow)
        if other is not workflow:
            faults.refuse(Place(workflow.source), f"{other.source} writes {other.output} too.")


def _name(path: Path) -> str:
    return f"{MATRIX_FOLDER}/{path.name}"

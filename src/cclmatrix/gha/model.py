"""Workflows and composite actions.

A part of the wrong shape is read as absent: other linters check the schema.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from cclmatrix.errors import Place
from cclmatrix.gha.scopes import Block, read_block
from cclmatrix.yamlfile import Mapping, Node, Scalar, Sequence

_HOSTED_LABEL = re.compile(
    r"ubuntu-(slim|(latest|\d\d\.04)(-arm)?)|windows-(latest|\d{4}(-vs\d{4})?|11-arm)"
    r"|macos-(latest|\d\d)(-intel|-x?large)?",
    re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Step:
    place: Place  # of its `uses` or `run`
    node: Mapping
    uses: str
    run: str


@dataclass(frozen=True, kw_only=True, eq=False)
class GitHubJob:
    name: str
    place: Place
    node: Mapping
    uses: str
    steps: tuple[Step, ...]
    needs: tuple[str, ...]
    own_block: Block | None
    workflow_block: Block | None

    @property
    def block(self) -> Block | None:
        """The block that applies: a job's own replaces the workflow's."""
        return self.own_block or self.workflow_block

    @property
    def environment(self) -> Node | None:
        """The name of its deployment environment."""
        return child(self.node, "environment", "name") or child(self.node, "environment")


@dataclass(frozen=True, kw_only=True, eq=False)
class GitHubWorkflow:
    node: Mapping
    events: dict[str, Node | None]  # each with its settings
    block: Block | None
    jobs: dict[str, GitHubJob]  # by name in lower case

    @cached_property
    def in_dependency_order(self) -> list[GitHubJob]:
        graph = {name: job.needs for name, job in self.jobs.items()}
        try:
            names = list(TopologicalSorter(graph).static_order())
        except CycleError:
            return []  # GitHub runs nothing of such a file
        return [self.jobs[name] for name in names if name in self.jobs]


@dataclass(frozen=True, kw_only=True, eq=False)
class Action:
    node: Mapping
    steps: tuple[Step, ...]  # none if it is a program, whose code we do not read


def read_workflow(root: Mapping) -> GitHubWorkflow:
    on, block = root.values.get("on"), read_block(root)
    events: dict[str, Node | None] = dict(entries(on)) or dict.fromkeys(texts(on))
    jobs = root.values.get("jobs")
    return GitHubWorkflow(
        node=root,
        events=events,
        block=block,
        jobs={
            name.lower(): read_job(name, jobs.key_places[name], node, block)
            for name, node in entries(jobs).items()
            if isinstance(jobs, Mapping) and isinstance(node, Mapping)
        },
    )


def read_job(name: str, place: Place, node: Mapping, workflow_block: Block | None) -> GitHubJob:
    return GitHubJob(
        name=name,
        place=place,
        node=node,
        uses=text(node, "uses").strip(),
        steps=tuple(_read_steps(node.values.get("steps"))),
        needs=tuple(need.lower() for need in texts(node.values.get("needs"))),
        own_block=read_block(node),
        workflow_block=workflow_block,
    )


def read_action(root: Mapping) -> Action:
    return Action(node=root, steps=tuple(_read_steps(child(root, "runs", "steps"))))


def child(node: Node | None, *keys: str) -> Node | None:
    for key in keys:
        node = node.values.get(key) if isinstance(node, Mapping) else None
    return node


def text(node: Node | None, *keys: str) -> str:
    node = child(node, *keys)
    return node.text if isinstance(node, Scalar) and not node.is_null else ""


def image_of(container: Node | None) -> Node | None:
    """A container is a mapping with an `image`, or the image alone."""
    return child(container, "image") or container


def is_hosted(label: str) -> bool:
    """Whether a label names one of GitHub's standard runners, none of which has a GPU."""
    return bool(_HOSTED_LABEL.fullmatch(label))


def is_blank(source: str) -> bool:
    """Whether a file holds nothing but comments."""
    return all(line.lstrip()[:1] in ("", "#") for line in source.splitlines())


def is_empty(node: Node | None) -> bool:
    return node is None or (isinstance(node, Scalar) and node.is_null)


def entries(node: Node | None, *keys: str) -> dict[str, Node]:
    node = child(node, *keys)
    return node.values if isinstance(node, Mapping) else {}


def items(node: Node | None) -> list[Node]:
    """One value may stand for a list of it."""
    return node.items if isinstance(node, Sequence) else [node] if node else []


def texts(node: Node | None) -> list[str]:
    return [text(item) for item in items(node) if text(item)]


def scalars(node: Node | None) -> Iterator[Scalar]:
    pending = [node] if node else []
    while pending:
        node = pending.pop()
        if isinstance(node, Scalar):
            yield node
        else:
            pending += reversed(node.items if isinstance(node, Sequence) else node.values.values())


def _read_steps(steps: Node | None) -> Iterator[Step]:
    for node in items(steps):
        if isinstance(node, Mapping):
            place = node.key_places.get("uses") or node.key_places.get("run") or node.place
            yield Step(
                place=place, node=node, uses=text(node, "uses").strip(), run=text(node, "run")
            )
            yield from _read_steps(node.values.get("parallel"))

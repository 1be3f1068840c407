"""Before a world starts: choose its backend, meet the other nodes, and compare versions."""

from __future__ import annotations

import socket
import time
from dataclasses import dataclass, replace

from cclmatrix.errors import CclmatrixError
from cclmatrix.ranks.diagnosis.explain import assemble
from cclmatrix.ranks.diagnosis.mismatch import blame_versions, versions_of
from cclmatrix.ranks.diagnosis.verdict import Verdict
from cclmatrix.ranks.diagnosis.wording import RankNames
from cclmatrix.ranks.fork.client import NoAnswer
from cclmatrix.ranks.launcher import Launcher
from cclmatrix.ranks.nodes import rendezvous
from cclmatrix.ranks.nodes.cluster import Cluster
from cclmatrix.ranks.nodes.placement import Placement
from cclmatrix.ranks.outcome import Diagnosis
from cclmatrix.ranks.spec import Environment, Limits, Request, Setup

_UNKNOWN = "unknown"


@dataclass(frozen=True, kw_only=True)
class Membership:
    setup: Setup  # of the whole world
    cluster: Cluster | None = None  # None: alone
    leads: bool = True
    refusal: Diagnosis | None = None  # why the world cannot start


def establish(
    launcher: Launcher, request: Request, placement: Placement | None, limits: Limits
) -> Membership:
    try:
        if limits.deadline:
            launcher.machine(request, seconds=limits.deadline)
    except NoAnswer:
        return _out_of_time(request, placement, limits)
    except CclmatrixError:
        pass  # raised again below, where the other nodes hear of it
    if placement is None:
        return Membership(setup=launcher.probe(request))
    return _join(launcher, request, placement, limits)


def _join(launcher: Launcher, request: Request, placement: Placement, limits: Limits) -> Membership:
    seconds = limits.timeout
    if limits.deadline:
        seconds = max(min(seconds, limits.started + limits.deadline - time.monotonic()), 0.1)

    def meet(ready: Setup | CclmatrixError) -> Cluster:
        return rendezvous.join(
            placement, ready, seconds, lambda port: launcher.share_port(placement, port, seconds)
        )

    try:
        own = _probe_own_ranks(launcher, request, placement)
    except CclmatrixError as error:
        meet(error)  # so that every node ends at once, and says why
        raise
    try:
        cluster = meet(own)
    except rendezvous.Incomplete as incomplete:
        return Membership(
            setup=replace(own, ranks=own.ranks * placement.tasks),
            leads=incomplete.reports_here,
            refusal=blame_absent_tasks(incomplete.absent, own.ranks, placement, seconds),
        )
    versions = {rank: versions_of(node) for node in cluster.nodes for rank in node.ranks}
    odd_one_out = blame_versions(cluster.nodes)
    return Membership(
        setup=replace(own, ranks=cluster.size),
        cluster=cluster,
        leads=cluster.leads,
        refusal=assemble(odd_one_out, cluster.nodes, versions) if odd_one_out else None,
    )


def blame_absent_tasks(
    tasks: list[int], ranks_each: int, placement: Placement, seconds: float
) -> Diagnosis:
    absent = [task * ranks_each + n for task in tasks for n in range(ranks_each)]
    summary = (
        f"hang after {seconds:.3g} s: {RankNames(())(absent)} did not join the world that "
        f"{placement.engine} started, which meets at {placement.address}"
    )
    return assemble(Verdict(kind="never-joined", culprits=absent, summary=summary), (), {})


def _probe_own_ranks(launcher: Launcher, request: Request, placement: Placement) -> Setup:
    """The setup of this task's own ranks, on a machine that has room for its neighbours' too."""
    share = placement.ranks_for_each_task(request.ranks)
    neighbours = 1 if placement.owns_its_devices else placement.local_tasks
    setup = launcher.probe(replace(request, ranks=share and share * neighbours))
    return replace(setup, ranks=share or (1 if setup.device == "cpu" else setup.ranks))


def _out_of_time(request: Request, placement: Placement | None, limits: Limits) -> Membership:
    what = " and ".join(("torch", *request.imports))
    summary = f"deadline of {limits.deadline:g} s passed while importing {what}; no rank started"
    return Membership(
        setup=Setup(
            backend=request.backend,
            torch_backend=request.backend,
            device=request.device or _UNKNOWN,
            ranks=request.ranks or 1,
            reason="not checked",
            environment=Environment(host=socket.gethostname(), python=_UNKNOWN, torch=_UNKNOWN),
        ),
        leads=placement is None or placement.task == 0,
        refusal=assemble(Verdict(kind="deadline", culprits=[], summary=summary), (), {}),
    )

"""Run worlds, one after another, on ranks forked from one clean server."""

from __future__ import annotations

import itertools
import os
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cclmatrix.errors import BadInput, CannotRunHere
from cclmatrix.ranks import processes, variables
from cclmatrix.ranks.choice import Machine, choose
from cclmatrix.ranks.fork.client import ANSWER_SECONDS, ForkServer
from cclmatrix.ranks.local import LocalRanks
from cclmatrix.ranks.nodes.cluster import Cluster
from cclmatrix.ranks.nodes.placement import Placement
from cclmatrix.ranks.nodes.rendezvous import listening_address
from cclmatrix.ranks.outcome import Outcome
from cclmatrix.ranks.spec import Entry, Limits, Request, ScriptProgram, Setup
from cclmatrix.ranks.supervisor import OnEvent, Supervisor

_TERMINATE_SECONDS = 0.5  # between SIGTERM and SIGKILL
_CHECKPOINT_SECONDS = 2.0  # the same, when we were asked to end and the ranks may be healthy
_FILES_FOR_A_RANK = 4
_SPARE_FILES = 256


class Launcher:
    """Making one returns at once. The server imports torch and `preload` meanwhile.

    `python` must be able to import cclmatrix with the variables in `env`.
    """

    def __init__(
        self,
        *,
        python: str = sys.executable,
        env: Mapping[str, str] | None = None,
        preload: Iterable[str] = (),
        shares_cores: bool = True,
    ) -> None:
        self._env = dict(env or {})
        if shares_cores and "OMP_NUM_THREADS" not in {**os.environ, **self._env}:
            self._env["OMP_NUM_THREADS"] = "1"  # as torchrun does
        self._server = ForkServer(python, self._environment(), preload)
        self._machines: dict[tuple[object, ...], Machine] = {}
        self._runs = itertools.count()

    def __enter__(self) -> Launcher:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.close()

    def probe(self, request: Request) -> Setup:
        """The backend that `request` comes to on this machine. Raises if it cannot run."""
        return choose(request, self.machine(request))

    def machine(self, request: Request, seconds: float = ANSWER_SECONDS) -> Machine:
        key = (request.imports, request.device)
        if key not in self._machines:
            arguments = {"imports": request.imports, "device": request.device}
            answer = self._server.ask(
                "look at this machine",
                "cclmatrix.ranks.inside.probe:main",
                arguments,
                env=self._environment(),
                seconds=seconds,
            )
            self._server.clear()  # it holds a context on the GPUs
            if "bad_input" in answer:
                raise BadInput(answer["bad_input"])
            if "cannot_run" in answer:
                raise CannotRunHere(answer["cannot_run"])
            self._machines[key] = Machine(**answer["machine"])
        return self._machines[key]

    def share_port(self, placement: Placement, own_port: int, seconds: float) -> int | None:
        arguments = {
            "address": placement.address,
            "port": placement.port,
            "task": placement.task,
            "own_port": own_port,
            "seconds": seconds,
        }
        try:
            port: int | None = self._server.ask(
                "reach torchrun's store",
                "cclmatrix.ranks.inside.store:share_port",
                arguments,
                env=self._environment(),
                seconds=seconds + 1,
            )["port"]
        except CannotRunHere:
            port = None
        self._server.clear()
        return port

    def run(
        self,
        program: Entry | ScriptProgram,
        setup: Setup,
        limits: Limits,
        *,
        logs: Path | None = None,
        on_event: OnEvent | None = None,
        env: Mapping[str, str] | None = None,
        cluster: Cluster | None = None,
        signals: Sequence[int] = (),
    ) -> Outcome:
        """Run a fresh world to its end. Without `logs`, they last until `close`.

        `signals` grows, in the caller's handler, when this process is asked to end.
        """
        logs = (logs or self._server.folder / f"logs-{next(self._runs)}").absolute()
        logs.mkdir(parents=True, exist_ok=True)
        cluster = cluster or Cluster.of_one(setup)
        setup = replace(setup, ranks=cluster.size)
        processes.allow_open_files(_SPARE_FILES + _FILES_FOR_A_RANK * cluster.own.rank_count)
        local = LocalRanks(self._server, logs)
        supervisor = Supervisor(local, cluster, limits, signals=signals, on_event=on_event)
        try:
            if port := self._store_port(cluster, limits.timeout):
                inherited = {**self._environment(), **(env or {})}
                for own in variables.for_each_rank(inherited, program, cluster, port):
                    local.start(program, setup, limits.timeout, own)
            diagnosis = supervisor.run()
        finally:
            local.end(_CHECKPOINT_SECONDS if signals else _TERMINATE_SECONDS)
        world = supervisor.world
        return Outcome(
            setup=setup,
            nodes=cluster.nodes,
            diagnosis=diagnosis,
            seconds=time.monotonic() - limits.started,
            logs=logs,
            results=dict(sorted(world.results.items())),
            backends_used=tuple(world.backends),
            operations=world.operations,
            blind_spots=tuple(world.blind_spots.values()),
            reports_here=cluster.leads,
        )

    def _environment(self) -> dict[str, str]:
        return {**os.environ, **self._env}

    def _store_port(self, cluster: Cluster, timeout: float) -> int | None:
        """Start the world's store on the first node. None if that node is lost."""
        if cluster.index == 0:
            arguments = {"address": listening_address(cluster.address)}
            answer = self._server.ask(
                "start a store",
                "cclmatrix.ranks.inside.store:serve",
                arguments,
                env=self._environment(),
            )
            cluster.tell_all({"type": "start", "port": answer["port"]})
        else:
            answer = cluster.links[0].next_message(time.monotonic() + timeout) or {}
            if "port" not in answer:
                cluster.lost.add(0)
        return answer.get("port")

"""Run worlds, one after another, on ranks forked from one clean server."""

from __future__ import annotations

import itertools
import os
import signal
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cclmatrix.errors import BadInput, CannotRunHere
from cclmatrix.ranks import processes, variables
from cclmatrix.ranks.choice import Machine, choose
from cclmatrix.ranks.fork.client import ANSWER_SECONDS, ForkServer
from cclmatrix.ranks.fork.forked_ranks import ForkedRanks
from cclmatrix.ranks.nodes.cluster import Cluster
from cclmatrix.ranks.nodes.placement import Placement
from cclmatrix.ranks.nodes.rendezvous import listening_address
from cclmatrix.ranks.outcome import Outcome
from cclmatrix.ranks.spec import Entry, Limits, Request, ScriptProgram, Setup
from cclmatrix.ranks.supervisor import OnEvent, Supervisor

_TERMINATE_SECONDS = 0.5  # between SIGTERM and SIGKILL
_STUCK_SECONDS = 2.0  # ranks that have all waited for this long will not save a checkpoint
_FILES_FOR_A_RANK = 4
_SPARE_FILES = 256


class Launcher:
    """The constructor returns at once, while the server imports torch and `preload`.

    `python` must be able to import cclmatrix with the variables in `env`.

    Forks share the seed of Python's string hashes, which hides collectives that are issued in the
    order of a set. With `two_hash_seeds`, every other rank comes from a second server.
    """

    def __init__(
        self,
        *,
        python: str = sys.executable,
        env: Mapping[str, str] | None = None,
        preload: Iterable[str] = (),
        shares_cores: bool = True,
        two_hash_seeds: bool = False,
    ) -> None:
        self._env = dict(env or {})
        if shares_cores and "OMP_NUM_THREADS" not in {**os.environ, **self._env}:
            self._env["OMP_NUM_THREADS"] = "1"  # as torchrun does
        environment, preload = self._environment(), tuple(preload)
        has_random_seed = (environment.get("PYTHONHASHSEED") or "random") == "random"
        count = 2 if two_hash_seeds and has_random_seed and processes.ON_LINUX else 1
        self._servers = [ForkServer(python, environment, preload) for _ in range(count)]
        self._server = self._servers[0]  # also runs the probe and the store
        self._machines: dict[tuple[object, ...], Machine] = {}
        self._runs = itertools.count()

    def __enter__(self) -> Launcher:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for server in self._servers:
            server.close()

    def probe(self, request: Request) -> Setup:
        """The backend that `request` resolves to on this machine. Raises if it cannot run."""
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
            for server in self._servers[1:]:
                server.clear(seconds)  # it answers once it has imported torch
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
        to_pass_on: list[int] | None = None,
    ) -> Outcome:
        """Run a fresh world to its end. Without `logs`, they last until `close`.

        `signals` grows, in the caller's handler, when this process is asked to end.
        Signals that the handler adds to `to_pass_on` go to the ranks, and the run goes on.
        """
        logs = (logs or self._server.folder / f"logs-{next(self._runs)}").absolute()
        logs.mkdir(parents=True, exist_ok=True)
        cluster = cluster or Cluster.of_one(setup)
        setup = replace(setup, ranks=cluster.size)
        processes.allow_open_files(_SPARE_FILES + _FILES_FOR_A_RANK * cluster.own.rank_count)
        local = ForkedRanks(self._servers, logs, [] if to_pass_on is None else to_pass_on)
        supervisor = Supervisor(local, cluster, limits, signals=signals, on_event=on_event)
        try:
            if port := self._store_port(cluster, limits.timeout):
                inherited = {**self._environment(), **(env or {})}
                for own in variables.for_each_rank(inherited, program, cluster, port):
                    local.start(program, setup, limits.timeout, own)
            diagnosis = supervisor.run()
        finally:
            if signals and isinstance(program, ScriptProgram) and not _is_deadlocked(supervisor):
                local.end(limits.grace, signals[0], hurry=lambda: signal.SIGINT in signals[1:])
            else:
                local.end(_TERMINATE_SECONDS)
        return supervisor.outcome(setup, diagnosis, logs)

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


def _is_deadlocked(supervisor: Supervisor) -> bool:
    """A rank inside a collective runs no signal handler until the collective ends."""
    world = supervisor.world
    running = [state for state in world.ranks if not state.ended]
    return len(world.overdue(time.monotonic(), _STUCK_SECONDS)) == len(running)

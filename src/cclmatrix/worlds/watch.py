"""`watch`: run any command, and watch every world that appears below it."""

from __future__ import annotations

import os
import shlex
import shutil
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from cclmatrix.ranks.attach.watcher import Watcher
from cclmatrix.ranks.attach.world import WatchedWorld
from cclmatrix.ranks.job import blind_spot_failure, forbid_retry
from cclmatrix.ranks.nodes import placement
from cclmatrix.ranks.outcome import Diagnosis
from cclmatrix.ranks.spec import Limits
from cclmatrix.report import console
from cclmatrix.startup import NO_WORLD_WARNING, shake_variables
from cclmatrix.worlds.command import UserCommand
from cclmatrix.worlds.options import ReportFiles
from cclmatrix.worlds.report import make_logs_folder, print_diagnosis, write_json
from cclmatrix.worlds.signals import CaughtSignals
from cclmatrix.worlds.watch_report import WatchReport, is_fault

_TICK_SECONDS = 0.02
_PRINT_DELAY_SECONDS = 5.0  # so that a diagnosis comes after the launcher's own output
_DIAGNOSIS_SECONDS = 10.0  # past the deadline, for the worlds to say who is late


def watch(
    words: Sequence[str],
    limits: Limits,
    files: ReportFiles,
    *,
    shake: int | None = None,
    job_reports: Path | None,
) -> int:
    """Returns the exit status: 1 after a diagnosis, and otherwise the command's own."""
    if job_reports:
        number = len(list(job_reports.glob("watch-*.json"))) + 1
        files = replace(files, json_path=job_reports / f"watch-{number}.json")
    if files.logs:
        make_logs_folder(files.logs)  # fail now, and not after the run
    results, signals = WorldResults(files.logs), CaughtSignals()
    task = placement.detect(os.environ)
    with (
        signals.catching(),
        Watcher(limits, signals=signals.ending, task=task, on_result=results.add) as watcher,
        closing(
            UserCommand(
                words, {**os.environ, **watcher.variables(os.environ), **shake_variables(shake)}
            )
        ) as command,
    ):
        status = _wait_for(command, watcher, results, signals, limits)
        worlds = results.in_order(watcher.finish())
        blind_spots = watcher.blind_spots
        warnings = [warning for world in worlds for warning in world.outcome.warnings]
        if watcher.has_threads_as_ranks:
            warnings.append("a world whose ranks are threads of one process was not watched")
        saw_nothing = not (worlds or warnings or blind_spots or watcher.has_own_ranks)
        if saw_nothing:
            warnings.append(NO_WORLD_WARNING)
        own = _out_of_time(limits) if status is None else blind_spot_failure(blind_spots)
        report = WatchReport.of(
            worlds,
            command=shlex.join(words),
            exit_status=status,
            seconds=time.monotonic() - limits.started,
            own_diagnosis=own,
            blind_spots=blind_spots,
            warnings=warnings,
        )
        if saw_nothing and job_reports and not own:
            write_json(files.json_path, report.json_fields())
            return status or 0
        report.write(files)
        if is_fault(report.outcome.diagnosis):
            forbid_retry(report.summary)
        for warning in (*report.outcome.blind_spots, *report.outcome.warnings):
            console.warn(warning)
        results.print_all(worlds)
        if own and own is report.outcome.diagnosis:
            print_diagnosis(own)
    return 1 if is_fault(report.outcome.diagnosis) else status or 0


def _wait_for(
    command: UserCommand,
    watcher: Watcher,
    results: WorldResults,
    signals: CaughtSignals,
    limits: Limits,
) -> int | None:
    """The command's exit status. None if it had to be ended at the deadline."""
    passed_on = 0
    while (code := command.wait(_TICK_SECONDS)) is None:
        if limits.is_past_deadline:
            watcher.wait_for_verdicts(_DIAGNOSIS_SECONDS)
            command.end()
            return None
        while signals.notifying:
            command.pass_on(signals.notifying.pop(0))
        for number in signals.ending[passed_on:]:
            passed_on += 1
            command.pass_on(number)
        results.print_older_than(_PRINT_DELAY_SECONDS)
    watcher.note_exit(command.pid, code)
    return 128 - code if code < 0 else code  # as a shell gives it


def _out_of_time(limits: Limits) -> Diagnosis:
    summary = f"deadline of {limits.deadline:g} s passed: the command was still running"
    return Diagnosis(kind="deadline", culprits=(), summary=summary, text=summary)


class WorldResults:
    """Keeps the stacks of the worlds that end, and prints each diagnosis once."""

    def __init__(self, logs: Path | None) -> None:
        self._logs = logs
        self._keeps_all = logs is not None
        self._kept: dict[Path, WatchedWorld] = {}  # by the watcher's own folder for the world
        self._unprinted: list[tuple[float, WatchedWorld]] = []

    def add(self, world: WatchedWorld) -> None:
        """Called on the world's own thread."""
        outcome = replace(world.outcome, keeps_logs=False)
        if self._keeps_all or outcome.diagnosis:
            self._logs = self._logs or make_logs_folder(None)
            folder = self._logs / outcome.logs.name
            folder.mkdir(parents=True, exist_ok=True)
            for stack in outcome.logs.glob("*.stack"):
                shutil.copyfile(stack, folder / stack.name)
            outcome = replace(outcome, logs=folder, keeps_logs=True)
        kept = self._kept[world.outcome.logs] = replace(world, outcome=outcome)
        if outcome.diagnosis and outcome.reports_here:
            self._unprinted.append((time.monotonic(), kept))

    def in_order(self, worlds: Sequence[WatchedWorld]) -> list[WatchedWorld]:
        """`worlds`, each with the place where its stacks are kept."""
        return [self._kept[world.outcome.logs] for world in worlds]

    def print_older_than(self, seconds: float) -> None:
        while self._unprinted and time.monotonic() - self._unprinted[0][0] >= seconds:
            world = self._unprinted.pop(0)[1]
            assert world.outcome.diagnosis
            console.note(f"\ncclmatrix: {world.title}:")
            print_diagnosis(world.outcome.diagnosis)
            console.note(f"  stacks: {world.outcome.logs}")

    def print_all(self, worlds: Sequence[WatchedWorld]) -> None:
        """Those that were printed earlier may have scrolled away, so they get a line each."""
        unprinted = [world for _, world in self._unprinted]
        for world in worlds:
            outcome = world.outcome
            if outcome.diagnosis and not outcome.reports_here:
                console.note(f"cclmatrix: {world.title} failed; another node prints the diagnosis")
            elif outcome.diagnosis and world not in unprinted:
                console.note(f"cclmatrix: {world.title}: {outcome.diagnosis.summary}")
        self.print_older_than(0)

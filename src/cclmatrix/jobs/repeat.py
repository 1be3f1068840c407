"""`run --repeat`: run a prepared job's tests many times, and count how often each fails."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from cclmatrix.errors import CheckFailed
from cclmatrix.jobs.lock_writer import LockWriter
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.jobs.process.supervisor import TimedOut
from cclmatrix.jobs.pytest_results import logs_folder
from cclmatrix.jobs.state.context import RunContext
from cclmatrix.jobs.state.lock import Phase, RepeatedTest
from cclmatrix.jobs.state.options import MAX_SEED
from cclmatrix.jobs.state.pytest_runs import log_files, read_logs
from cclmatrix.records import as_line
from cclmatrix.report import console

REPEAT_HEADER = ("Test", "Failed", "Seeds")


def repeat(
    run_tests: Callable[[int], None],
    context: RunContext,
    shell: Shell,
    lock_writer: LockWriter,
) -> None:
    """`run_tests` takes a seed. Each run has its own, and has the job's whole timeout."""
    count, prepared = context.options.repeat, dict(shell.env)
    runs: Counter[str] = Counter()
    failed_seeds: dict[str, list[int]] = {}  # for each step, and each pytest test that failed
    failures: list[tuple[Phase | None, int, str]] = []

    def count_run(seed: int, steps_before: int, files_before: set[Path]) -> None:
        steps = shell.outcomes[steps_before:]
        logs = read_logs(log_files(logs_folder(context)) - files_before)
        runs.update({test for log in logs for test in log.outcomes} | dict(steps).keys())
        for title, passed in steps:
            failed_seeds.setdefault(title, []).extend([] if passed else [seed])
        for test in sorted({test for log in logs for test in log.ever_failed}):
            failed_seeds.setdefault(test, []).append(seed)

    try:
        for number in range(count):
            seed = (context.seed + number) % (MAX_SEED + 1)
            console.say(f"Run {number + 1} of {count}, with seed {seed}")
            lock_writer.update(seed=seed)
            shell.env, shell.github_steps.has_failed = dict(prepared), False
            shell.supervisor.extend(context.job.timeout - shell.supervisor.seconds_left)
            before = len(shell.outcomes), log_files(logs_folder(context))
            try:
                run_tests(seed)
            except CheckFailed as error:
                failures.append((lock_writer.lock.phase, seed, str(error)))
            except TimedOut:  # a hang is what many races end in
                count_run(seed, *before)
                raise
            count_run(seed, *before)
    finally:  # Ctrl-C and a timeout keep the counts so far
        tests = tuple(
            RepeatedTest(title=as_line(title), runs=runs[title], failed_seeds=tuple(seeds))
            for title, seeds in failed_seeds.items()
        )
        lock_writer.update(repeats=tests)
        console.table(REPEAT_HEADER, [repeat_row(test) for test in tests])
    if failures:
        phase, seed, cause = failures[0]
        lock_writer.update(phase=phase, seed=seed)  # so that `repro` brings this failure back
        raise CheckFailed(f"{len(failures)} of {count} runs failed. With seed {seed}: {cause}")


def repeat_row(test: RepeatedTest) -> tuple[str, str, str]:
    seeds = [*map(str, test.failed_seeds[:5]), *["..."] * (len(test.failed_seeds) > 5)]
    return test.title, f"{len(test.failed_seeds)} of {test.runs}", ", ".join(seeds)

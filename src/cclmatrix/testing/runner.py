"""The pytest process's side: a fresh world for each marked test.

The test keeps its place in pytest's own protocol, so marks, reruns, capture and every reporter
work as usual. Only its three phases are replaced: no fixture is built in this process.
"""

from __future__ import annotations

import builtins
import os
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Generator
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import pytest

from cclmatrix.backends import BACKENDS, backend_of_job
from cclmatrix.errors import BadInput, CannotRunHere, did_you_mean
from cclmatrix.ranks.job import blind_spot_failure, forbid_retry, job_shares_gpus, ranks_of_job
from cclmatrix.ranks.launcher import Launcher
from cclmatrix.ranks.outcome import Outcome
from cclmatrix.ranks.spec import AUTO, DEFAULT_TIMEOUT, Entry, Limits, Request, Setup
from cclmatrix.testing.collection import definition_names
from cclmatrix.testing.invocation import PytestInvocation
from cclmatrix.testing.marker import MARKER, MarkerArguments, marker_arguments, seconds
from cclmatrix.testing.rank_coverage import coverage_settings
from cclmatrix.testing.reports import MergedReports, RankReport, names_in_file

_RANK_MODULE = "cclmatrix.testing.rank"
_DEFAULT_DEADLINE = 1800.0

_REPORTS: pytest.StashKey[MergedReports] = pytest.StashKey()
_DIAGNOSED: pytest.StashKey[str] = pytest.StashKey()
_SECONDS: pytest.StashKey[float] = pytest.StashKey()


class WorldRunner:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._launcher: Launcher | None = None
        self._has_warned_of_preload = False

    def launcher(self, beside: Path | None = None) -> Launcher:
        """`beside` is a test file, near which the modules of `ranks_preload` may be."""
        if not self._launcher:
            env = PytestInvocation.of(self._config, beside).environment()
            if folders := self._config.getini("pythonpath"):  # for ranks_import
                search_path = [*map(str, folders), os.environ.get("PYTHONPATH")]
                env["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
            self._launcher = Launcher(env=env, preload=[_RANK_MODULE], two_hash_seeds=True)
        return self._launcher

    def take_over(self, item: pytest.Item) -> None:
        # The world runs during setup, because the ranks' setup may be what fails or skips.
        vars(item).update(setup=partial(self._run_on_ranks, item), teardown=lambda: None)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not any(item.get_closest_marker(MARKER) for item in session.items):
            self.pytest_unconfigure()

    def pytest_unconfigure(self) -> None:
        if self._launcher:
            self._launcher.close()
            self._launcher = None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        report: pytest.TestReport = (yield).get_result()
        if not (merged := item.stash.get(_REPORTS, None)):
            return
        merged.apply_to(report)
        if report.when == "setup" and report.passed:
            item.stash[_SECONDS], report.duration = report.duration, 0.0
        elif report.when == "call":
            report.duration = item.stash[_SECONDS]
        elif report.when == "teardown":
            del item.stash[_REPORTS]

    def _run_on_ranks(self, item: pytest.Item) -> None:
        if failure := item.stash.get(_DIAGNOSED, None):  # pytest-rerunfailures is trying again
            vars(item).update(runtest=partial(_fail, f"{failure}\n  A diagnosis is never retried."))
            return
        try:
            marker = marker_arguments(item)
            self.launcher(beside=item.path)
            limits = self._limits_for(marker)
            call = self._run(item, self._setup_for(marker), limits)
        except CannotRunHere as error:
            call = partial(_fail, str(error))
        except BadInput as error:
            _fail(str(error))
        vars(item).update(runtest=call)

    def _setup_for(self, marker: MarkerArguments) -> Setup:
        option = self._config.option
        imports = tuple(self._config.getini("ranks_import"))
        backend = (option.ranks_backend or backend_of_job(os.environ) or AUTO).lower()
        request = partial(
            Request,
            backend=backend,
            device=option.ranks_device,
            imports=imports,
            share_gpus=option.ranks_share_gpus or job_shares_gpus(),
            share_flag="--ranks-share-gpus",
        )
        if marker.backends:
            chosen = self.launcher().probe(request(ranks=1)).backend if backend == AUTO else backend
            if chosen not in marker.backends:
                if not imports:
                    _refuse_misspelt(marker.backends)
                reason = f"for {', '.join(marker.backends)} only, and the backend is {chosen}"
                raise pytest.skip.Exception(reason, _use_item_location=True)
        self.launcher().machine(request())  # a broken Python or torch is an error, not a skip
        try:
            return self.launcher().probe(request(ranks=marker.size or ranks_of_job()))
        except CannotRunHere as error:
            if job := os.environ.get("CCL_JOB"):
                raise CannotRunHere(f"{error}\nIn the job {job}, that is a failure.") from None
            raise pytest.skip.Exception(str(error), _use_item_location=True) from None

    def _limits_for(self, marker: MarkerArguments) -> Limits:
        timeout, deadline = (
            seconds(self._config.getini(name), name) for name in ("ranks_timeout", "ranks_deadline")
        )
        return Limits(
            timeout=marker.timeout or timeout or DEFAULT_TIMEOUT,
            deadline=marker.deadline or deadline or _DEFAULT_DEADLINE,
        )

    def _run(self, item: pytest.Item, setup: Setup, limits: Limits) -> Callable[[], None]:
        """Leave the ranks' reports on the item, and return what is left of its call phase."""
        folders: pytest.TempPathFactory = self._config._tmp_path_factory  # type: ignore[attr-defined]
        name = re.sub(r"\W", "_", item.name)[:30]
        scratch = folders.mktemp(f"{name}-ranks")
        entry = Entry(
            f"{_RANK_MODULE}:main",
            {
                "search_path": [str(folder) for folder in sys.path],
                "file": str(item.path),
                "names": names_in_file(item),
                "definition": definition_names(item),
                "coverage": coverage_settings(item),
                "tmp_path": str(folders.mktemp(name)),
                "scratch": str(scratch),
            },
        )
        merged = MergedReports(setup.ranks)
        outcome = self.launcher().run(
            entry,
            setup,
            limits,
            logs=scratch / "logs",
            on_event=partial(self._on_event, item, merged),
        )
        if outcome.diagnosis and outcome.diagnosis.kind == "interrupted":
            raise KeyboardInterrupt
        self._report_notes(item, outcome)
        if diagnosis := outcome.diagnosis or blind_spot_failure(outcome.blind_spots):
            forbid_retry(diagnosis.summary)
        merged.conclude(diagnosis)
        if merged.cut_off:
            self._warn_at_test(item, merged.cut_off)
        item.stash[_REPORTS] = merged
        if merged.ends_in_setup:
            _replay_output(outcome)

        def call() -> None:
            _replay_output(outcome)
            if failure := merged.unexplained:
                logs = _keep_in_job(outcome.logs, name)
                item.stash[_DIAGNOSED] = f"{failure}\n  logs and stacks: {logs}"
                _fail(item.stash[_DIAGNOSED])

        return call

    def _on_event(
        self, item: pytest.Item, merged: MergedReports, rank: int, event: dict[str, Any]
    ) -> None:
        if "report" in event:
            report = self._config.hook.pytest_report_from_serializable(
                config=self._config, data=event["report"]
            )
            merged.add(RankReport(rank=rank, report=report, raised=event["raised"]))
        elif "warning" in event:
            text, category_name, file, line = event["warning"]
            self._warn(item, getattr(builtins, category_name)(text), file, line)
        elif not self._has_warned_of_preload:
            self._has_warned_of_preload = True
            for text in event["preload"]:
                self._warn_at_test(item, text)

    def _report_notes(self, item: pytest.Item, outcome: Outcome) -> None:
        """As warnings, and as properties, which JUnit XML and JSON reports carry."""
        if outcome.setup.shared_gpus:
            item.user_properties.append(("shared_gpus", outcome.setup.shared_gpus))
        for name, texts in (("blind_spots", outcome.blind_spots), ("warnings", outcome.warnings)):
            for text in texts:
                item.user_properties.append((name, text))
                self._warn_at_test(item, text)

    def _warn_at_test(self, item: pytest.Item, text: str) -> None:
        self._warn(item, RuntimeWarning(text), str(item.path), (item.location[1] or 0) + 1)

    def _warn(self, item: pytest.Item, message: Warning, file: str, line: int) -> None:
        warning = warnings.WarningMessage(message, type(message), file, line)
        self._config.hook.pytest_warning_recorded.call_historic(
            kwargs={
                "warning_message": warning,
                "when": "runtest",
                "nodeid": item.nodeid,
                "location": None,
            }
        )


def _fail(message: str) -> NoReturn:
    raise pytest.fail.Exception(message, pytrace=False) from None


def _refuse_misspelt(backends: tuple[str, ...]) -> None:
    """A misspelt backend would skip its test everywhere, for ever."""
    for name in backends:
        if name not in BACKENDS and (guess := did_you_mean(name, BACKENDS)):
            raise BadInput(f"mark.{MARKER} names an unknown backend '{name}'.{guess}")


def _replay_output(outcome: Outcome) -> None:
    for stream, text_of in ((sys.stdout, outcome.stdout), (sys.stderr, outcome.stderr)):
        for rank in range(outcome.setup.ranks):
            stream.writelines(f"[rank {rank}] {line}\n" for line in text_of(rank).splitlines())


def _keep_in_job(logs: Path, name: str) -> Path:
    """A job uploads what is in CCL_OUTPUT."""
    output = os.environ.get("CCL_OUTPUT")
    if not output or not Path(output).is_dir():
        return logs
    kept = tempfile.mkdtemp(prefix=f"{name}-", dir=output)
    return Path(shutil.copytree(logs, kept, dirs_exist_ok=True))  # with the mode of `logs`

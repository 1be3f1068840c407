"""From a real pytest's log to what the lock says of it."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from cclmatrix.jobs.state.pytest_runs import log_files, read_logs


def logs_of(folder, source, *runs, conftest=""):
    """Each of `runs` is the arguments and the variables of one pytest."""
    (folder / "test_it.py").write_text(dedent(source))
    (folder / "conftest.py").write_text(dedent(conftest))
    job = {"CCL_SHARDS": "1", "CCL_TEST_LOGS": str(folder), "PYTEST_CURRENT_TEST": ""}
    job |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "cclmatrix.pytest_plugin"}
    for arguments, env in runs or [([], {})]:
        command = [sys.executable, "-m", "pytest", *arguments]
        subprocess.run(command, cwd=folder, env=os.environ | job | env, timeout=60)
    return read_logs(log_files(folder))


def by_name(tests):
    return {test.id.partition("::")[2]: test.message for test in tests}


def test_subtests_are_part_of_their_test(tmp_path):
    source = """
        import time, unittest

        class Test(unittest.TestCase):
            def test_one_is_skipped(self):
                with self.subTest(0):
                    time.sleep(0.1)
                with self.subTest(1):
                    self.skipTest("no GPU")

            def test_one_fails(self):
                for number in range(3):
                    with self.subTest(number):
                        self.assertNotEqual(number, 1)
    """
    (run,) = (log.summary() for log in logs_of(tmp_path, source))
    assert (run.passed, run.failed, run.skipped) == (1, 1, 0)


def test_a_message_names_the_cause(tmp_path):
    source = r"""
        def test_fixture(typo): pass
        def test_rank():
            raise RuntimeError("Process 1 exited:\nTraceback\n  File\nValueError: 3\n\nTo repro")
    """
    (log,) = logs_of(tmp_path, source)
    assert by_name(log.summary().failures) == {
        "test_fixture": "fixture 'typo' not found",
        "test_rank": "RuntimeError: Process 1 exited: ValueError: 3",
    }


@pytest.mark.parametrize("end", ["os._exit(1)", "raise KeyboardInterrupt"])
def test_the_test_that_ended_pytest_is_named(tmp_path, end):
    (log,) = logs_of(tmp_path, f"import os\ndef test_a(): pass\ndef test_b(): {end}")
    run = log.summary()
    assert (run.finished, run.passed, list(by_name(run.failures))) == (False, 1, ["test_b"])


def test_a_test_that_a_plugin_ran_again_is_flaky(tmp_path):
    as_rerunfailures = """
        from _pytest.runner import runtestprotocol

        def pytest_runtest_protocol(item):
            report = runtestprotocol(item, log=False)[1]
            report.outcome = "rerun"
            item.ihook.pytest_runtest_logreport(report=report)

        def pytest_report_teststatus(report):
            return ("rerun", "R", "RERUN") if report.outcome == "rerun" else None
    """
    source = "tries = [0]\ndef test_it():\n if tries: raise OSError(tries.pop())"
    (log,) = logs_of(tmp_path, source, conftest=as_rerunfailures)
    run = log.summary()
    assert (run.passed, run.failed, by_name(run.flaky)) == (1, 0, {"test_it": "OSError: 0"})
    assert log.ever_failed == {"test_it.py::test_it"}


def test_ranks_are_one_run_in_which_some_may_skip_a_test(tmp_path):
    source = "import os, pytest\ndef test_it():\n if os.environ['PMI_RANK'] == '1': pytest.skip()"
    ranks = [([f"--junitxml={rank}.xml"], {"PMI_RANK": rank}) for rank in "01"]
    (run,) = (log.summary() for log in logs_of(tmp_path, source, *ranks))
    assert (run.passed, run.skipped) == (1, 0)


def test_a_log_is_read_again_only_if_it_has_grown(tmp_path, monkeypatch):
    (log,) = logs_of(tmp_path, "def test_it(): pass")
    (path,) = log_files(tmp_path)
    with monkeypatch.context() as patch:
        patch.delattr(Path, "read_bytes")
        assert read_logs([path]) == [log]
    with path.open("a") as file:
        print('{"finished": false}', file=file)
    assert not read_logs([path])[0].finished

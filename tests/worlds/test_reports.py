import contextlib
import os
import pty
import shlex
import sys
from xml.etree import ElementTree

import pytest
from support.suite_runs import BROKEN, run_command

from cclmatrix.report.junit import JunitCase, junit_text
from cclmatrix.smoke.cases import select
from cclmatrix.smoke.results import CaseResult
from cclmatrix.worlds.smoke import suite_progress

CASE = "all_reduce-int8-sum-odd-async-world"
JOB = "test|<b>*x*"


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    """A run on GitHub with many failures, a pass, and an unsupported case."""
    folder = tmp_path_factory.mktemp("a report")
    result, report = run_command(
        folder,
        *("smoke", "--import", BROKEN, "--backend=wronglast", "--ranks=2", "--seed=5"),
        *("--case=all_reduce-sum-world", "--case=monitored_barrier-world"),
        *("--junit", folder / "new folder" / "junit.xml"),
        GITHUB_ACTIONS="true",
        GITHUB_STEP_SUMMARY=str(folder / "summary.md"),
        CCL_JOB=JOB,
    )
    return folder, result, report


def test_json_gives_the_case_rank_count_and_first_wrong_element(failed):
    _, result, report = failed
    assert result.returncode == 1
    assert (report["status"], report["diagnosis"]) == ("failed", None)
    assert report["cases"] == {
        "passed": 1,
        "failed": 11,
        "unsupported": 1,
        "known_fault": 0,
        "not_run": 0,
    }
    failure = next(each for each in report["failures"] if each["case"] == CASE)
    assert (failure["rank"], failure["wrong"], failure["first"]) == (1, 1, 1020)
    assert report["results"][CASE] == "failed"


def test_the_log_is_short_and_says_how_to_reproduce(failed):
    _, result, _ = failed
    lines = result.stdout.splitlines()
    assert sum(line.startswith("::error title=all_reduce-") for line in lines) == 9
    assert "... and 2 more; --json lists them all" in lines
    command = next(line for line in lines if line.startswith("reproduce: "))
    assert shlex.split(command)[3:] == [
        *("--import", BROKEN, "--backend", "wronglast", "--device", "cpu", "--ranks", "2"),
        *("--level", "quick", "--seed", "5", "--case", "all_reduce-float32-sum-odd-sync-world"),
    ]


def test_junit_has_a_test_for_each_case(failed):
    folder, _, _ = failed
    suite = ElementTree.parse(folder / "new folder" / "junit.xml").find("testsuite")
    counts = [suite.get(name) for name in ("name", "tests", "failures", "skipped")]
    assert counts == [JOB, "13", "11", "1"]
    assert "first at [1020]" in suite.find(f"testcase[@name='{CASE}']/failure").get("message")


def test_the_step_summary_has_a_table_of_operation_by_dtype(failed):
    folder, _, _ = failed
    lines = (folder / "summary.md").read_text(encoding="utf-8").splitlines()
    assert lines[0] == r"### test\|\<b\>\*x\*: failed"
    header, _, sums, barriers = (line.split(" | ") for line in lines if line.startswith("|"))
    assert dict(zip(header, sums, strict=True))["float32"] == "✗ 3 ✓ 1"
    assert (barriers[0], barriers[-1]) == (r"| monitored\_barrier", "n/a |")


def test_any_text_survives_junit():
    case = JunitCase(group="g", name='<"&', failure="\x1b[0m]]>\x00\udc80\nmore")
    element = ElementTree.fromstring(junit_text("t", [case], {}).encode()).find(".//testcase")
    assert element.get("name") == '<"&'
    assert element.findtext("failure") == "\\x1b[0m]]>\\x00\\udc80\nmore"


def test_a_terminal_gets_a_bar_as_well_as_the_lines(monkeypatch):
    cases = select("quick", ["barrier"])
    reader, writer = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    with os.fdopen(writer, "w", encoding="utf-8") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal)
        with suite_progress(cases) as show:
            for case in cases:
                show(CaseResult(case=case, status="passed"))
    shown = b""
    with os.fdopen(reader, "rb", buffering=0) as screen, contextlib.suppress(OSError):
        while piece := screen.read(4096):
            shown += piece
    assert b"6/6" in shown
    assert b"barrier  6 passed" in shown

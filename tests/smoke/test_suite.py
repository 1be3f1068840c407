"""The suite on real Gloo, and on the GPU's backend where there is one."""

import pytest
from support.suite_runs import run_command, run_entry, run_suite

from cclmatrix.ranks.spec import Entry


def with_status(report, status):
    return [result for result in report.results if result.status == status]


def test_the_quick_suite_passes_on_four_ranks_without_a_warning(tmp_path):
    arguments = ("smoke", "--backend=gloo", "--ranks=4", "--seed=7", "--logs", tmp_path / "logs")
    result, report = run_command(tmp_path, *arguments, PYTHONWARNINGS="error")
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert report["status"] == "passed"
    assert (report["format"], report["backend"], report["ranks"]) == (1, "gloo", 4)
    assert (report["seed"], report["diagnosis"], report["failures"]) == (7, None, [])
    assert report["cases"]["passed"] >= 300
    assert report["cases"]["unsupported"] == sum(report["unsupported"].values()) > 0
    assert result.stdout.splitlines()[-1].startswith(f"passed: {report['cases']['passed']} passed")
    assert "\x1b" not in result.stdout
    assert {log.read_text() for log in (tmp_path / "logs").glob("*.stderr")} == {""}


def test_the_full_suite_finds_gloos_known_faults_and_nothing_else():
    report = run_suite(level="full", ranks=2, skipped=["huge", "long", "ddp_step"])
    assert report.passed, report.summary
    known = with_status(report, "known_fault")
    strided = {result.case.operation for result in known if result.case.layout}
    assert strided == {"all_reduce", "reduce", "reduce_scatter", "broadcast", "scatter"}
    assert {result.case.dtype for result in known if not result.case.layout} == {"bool"}
    assert all(result.faults and result.reason.startswith("Gloo") for result in known)


@pytest.mark.parametrize("ranks", [1, 5])
def test_other_world_sizes(ranks):
    report = run_suite("uneven", "split", "subset", "one", "avg", "group_churn", ranks=ranks)
    assert report.passed, report.summary


def test_ddp_matches_one_process_and_a_dropped_rank_shows():
    assert run_suite("ddp_step-world", "ddp_step-split", level="full", ranks=2).passed
    report = run_suite("ddp_step-world", level="full", ranks=2, backend="droppedrank")
    assert "weights differ from one process's" in report.summary


def test_gloo_really_refuses_each_case_that_the_table_says_it_does():
    outcome = run_entry(Entry("support.unsupported_probe:accepted_cases"), ranks=2)
    assert outcome.diagnosis is None
    tried, accepted = outcome.results[0]
    assert tried > 300
    assert accepted == []


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["auto", "gloo"])
def test_the_full_suite_on_gpus(tmp_path, backend):
    result, report = run_command(
        tmp_path, "smoke", "--level=full", "--backend", backend, "--device=cuda"
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert report["device"] == "cuda"
    assert report["cases"]["passed"] > 1000

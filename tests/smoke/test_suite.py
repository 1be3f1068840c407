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


@pytest.mark.gpu(2)
def test_the_full_suite_with_gloo_on_gpus(share_gpus):
    report = run_suite(level="full", device="cuda", ranks=2, share_gpus=share_gpus)
    assert report.passed, report.summary
    assert len(with_status(report, "passed")) > 1000


@pytest.mark.gpu(2)
def test_nccl_has_the_known_faults_of_its_torch_and_no_others(share_gpus):
    wanted = ("barrier-world", "all_reduce-bfloat16-premul_sum")
    report = run_suite(*wanted, backend="auto", ranks=2, share_gpus=share_gpus)
    assert report.passed, report.summary
    premul_sum, sync_barrier, async_barrier = (result.status for result in report.results)
    release = report.outcome.setup.environment.torch_release
    assert sync_barrier == "passed"
    assert async_barrier == ("known_fault" if release >= (2, 16) else "passed")
    assert (premul_sum == "passed") == (release >= (2, 14))


@pytest.mark.gpu(2)
def test_a_barrier_that_holds_neither_host_nor_stream_is_no_known_fault(share_gpus):
    world = {"backend": "auto", "ranks": 2, "share_gpus": share_gpus}
    report = run_suite("barrier-async-world", imports=("support.open_barrier",), **world)
    assert not report.passed
    assert report.summary.endswith("left the barrier before rank 1 came")

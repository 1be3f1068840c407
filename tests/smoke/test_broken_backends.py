"""The suite against planted faults: each must fail, and be described."""

import pytest
from support.suite_runs import run_suite

PLAIN_SUM = "all_reduce-float32-sum-odd-sync-world"


def statuses(report):
    return {result.status for result in report.results}


def test_the_same_backend_without_a_fault_passes():
    report = run_suite(
        *("all_reduce", "broadcast", "all_gather", "barrier", "all_gather_object"),
        skipped=["avg", "premul_sum", "uneven"],
        backend="faithful",
    )
    assert statuses(report) == {"passed"}, report.summary
    assert report.passed


def test_a_dropped_rank_fails_every_reduction_in_every_dtype():
    skipped = ["empty", "avg", "premul_sum", "split"]
    report = run_suite("all_reduce", skipped=skipped, backend="droppedrank")
    assert len(report.results) > 40
    assert statuses(report) == {"failed"}
    assert not report.passed
    assert {fault.kind for result in report.results for fault in result.faults.values()} == {
        "values"
    }


def test_swapped_chunks_fail_even_with_one_element_and_in_objects():
    report = run_suite(
        "all_gather-world",
        "all_gather_object-odd-world",
        skipped=["empty", "uneven"],
        backend="swappedchunks",
    )
    assert statuses(report) == {"failed"}
    fault = report.results[0].faults[2]
    assert (fault.wrong, fault.first) == (1021, 0)


def test_one_wrong_bit_in_the_last_element_is_found_with_its_rank_and_index():
    report = run_suite(
        "all_reduce-world", skipped=["empty", "avg", "premul_sum"], backend="wronglast"
    )
    for result in report.results:
        assert list(result.faults) == [1]
        assert (result.faults[1].wrong, result.faults[1].first) == (1, result.case.count() - 1)
    assert report.summary.startswith(f"{PLAIN_SUM}: rank 1: 1 of 1021 elements")


def test_an_async_result_that_is_late_fails_and_a_sync_one_passes():
    report = run_suite("all_reduce-sum-odd-world", backend="lateresult")
    verdicts = {(result.case.mode, result.status) for result in report.results}
    assert verdicts == {("sync", "passed"), ("async", "failed")}


@pytest.mark.parametrize("operation", ["all_reduce-sum", "broadcast"])
def test_a_write_past_the_end_fails_though_the_values_are_right(operation):
    report = run_suite(f"{operation}-world", skipped=["empty"], backend="overrun")
    assert statuses(report) == {"failed"}
    for result in report.results:
        for fault in result.faults.values():
            assert (fault.kind, fault.wrong, fault.first) == ("guard", 1, result.case.count())
            assert fault.message.endswith("first 1 past its end")


def test_an_input_that_is_written_to_fails():
    report = run_suite("all_gather-float32-odd-sync-world", backend="spoiledinput")
    assert "elements of input 0 wrong" in report.summary


def test_a_barrier_that_does_not_hold_fails():
    report = run_suite("barrier", backend="openbarrier")
    assert "left the barrier before rank 2 came" in report.summary


def test_an_operation_that_is_missing_is_a_failure_and_the_rest_go_on():
    report = run_suite("scatter-float64", "barrier-sync-world", backend="faithful")
    missing, after = report.results
    assert (missing.status, after.status) == ("failed", "passed")
    assert {fault.kind for fault in missing.faults.values()} == {"error"}


def test_cases_that_fail_in_the_same_words_are_printed_once(capsys):
    run_suite("all_to_all_single-world-odd", backend="faithful", ranks=2).print()
    [title] = [line for line in capsys.readouterr().out.splitlines() if line.startswith("FAILED ")]
    assert title == "FAILED all_to_all_single-float32-odd-sync-world and 9 more alike"


def test_a_hang_fails_its_case_and_leaves_the_rest_not_run():
    wanted = (PLAIN_SUM, "broadcast-float64", "barrier-sync-world")
    report = run_suite(*wanted, backend="stuck", timeout=3)
    assert [result.status for result in report.results] == ["passed", "failed", "not_run"]
    assert report.outcome.diagnosis.label == report.results[1].case.id
    assert not report.passed


def test_ranks_that_exit_quietly_do_not_pass():
    report = run_suite(PLAIN_SUM, "broadcast-float64", backend="quitter")
    assert not report.passed


def test_a_run_with_nothing_checked_fails():
    report = run_suite("premul_sum")
    assert statuses(report) == {"unsupported"}
    assert not report.passed
    assert report.summary.startswith("Nothing was checked")

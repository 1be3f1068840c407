"""Entries, and the life cycle of their groups."""

from pathlib import Path

import pytest
from support.ranks import shared_launcher

from cclmatrix.ranks.spec import Entry, Limits, Request


@pytest.fixture
def run(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])

    def run(name, *, ranks=2, backend="gloo", timeout=60, on_event=None, **arguments):
        launcher = shared_launcher()
        setup = launcher.probe(Request(backend=backend, ranks=ranks))
        entry = Entry(f"support.entries:{name}", arguments)
        return launcher.run(entry, setup, Limits(timeout=timeout), on_event=on_event)

    return run


def test_without_synchronisation_a_fast_rank_breaks_a_slow_one(run):
    outcome = run("churn", cycles=200, teardown="bare", timeout=2)
    assert outcome.diagnosis.kind == "teardown"
    assert "was still connecting" in outcome.diagnosis.summary


@pytest.mark.parametrize(("teardown", "cycles"), [("world", 200), ("context manager", 20)])
def test_with_it_no_cycle_fails(run, teardown, cycles):
    outcome = run("churn", cycles=cycles, teardown=teardown)
    assert (outcome.diagnosis, outcome.results) == (None, {0: cycles, 1: cycles})


def test_the_default_group_can_be_started_again_and_again(run):
    assert run("restart", times=10).results == {0: 20, 1: 20}


@pytest.mark.gpu
def test_on_the_accelerator(run):
    outcome = run("restart", times=2, ranks=None, backend="auto")
    assert outcome.setup.device != "cpu"
    assert set(outcome.results.values()) == {2 * outcome.setup.ranks}


def test_no_two_ranks_or_worlds_draw_the_same_numbers(run):
    drawn = []
    for _ in range(2):
        run("draw", on_event=lambda rank, value: drawn.append(value))
    assert len(set(drawn)) == 4


def test_a_mismatch_carries_the_label_of_its_own_time(run):
    diagnosis = run("disagree_in_second_case", ranks=3).diagnosis
    assert (diagnosis.culprits, diagnosis.label) == ((1,), "second")


def test_nobody_waits_out_the_timeout_for_a_rank_that_has_left(run):
    diagnosis = run("leave_early", timeout=3600).diagnosis
    assert (diagnosis.kind, diagnosis.culprits) == ("exit", (1,))

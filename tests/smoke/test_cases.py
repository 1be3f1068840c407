import subprocess
import sys

import pytest
from click.testing import CliRunner

from cclmatrix.cli import main
from cclmatrix.smoke.cases import (
    GROUPS,
    REDUCTIONS,
    SIZES,
    TRANSFERS,
    catalogue,
    group_members,
    select,
)
from cclmatrix.smoke.limits import KnownLimits, Platform


def smoke(*arguments):
    return CliRunner().invoke(main, ["smoke", *arguments])


def test_full_holds_quick_and_ids_are_unique():
    quick, full = catalogue("quick"), catalogue("full")
    assert set(quick) < set(full)
    assert len({case.id for case in full}) == len(full)


@pytest.mark.parametrize("operation", [*REDUCTIONS, *TRANSFERS])
def test_quick_has_every_size_mode_and_group_of_each_collective(operation):
    cases = select("quick", [operation])
    assert {case.size for case in cases} >= set(SIZES)
    assert {case.mode for case in cases} == {"sync", "async"}
    assert {case.group for case in cases} == set(GROUPS)
    assert len({case.root for case in cases}) in (1, 3)


@pytest.mark.parametrize("backend", ["gloo", "nccl", "rccl"])
def test_quick_tries_at_least_300_cases_on_four_ranks(backend):
    device = "cpu" if backend == "gloo" else "cuda"
    limits = KnownLimits(Platform(backend=backend, device=device, ranks=4, torch=(2, 13)))
    assert sum(not limits.reason_not_to_try(case) for case in catalogue("quick")) >= 300


@pytest.mark.parametrize("size", [1, 2, 3, 64])
@pytest.mark.parametrize("group", GROUPS)
def test_groups_side_by_side_are_disjoint_and_not_empty(group, size):
    groups = group_members(group, size)
    ranks = [rank for members in groups for rank in members]
    assert all(groups)
    assert len(set(ranks)) == len(ranks)
    assert set(ranks) <= set(range(size))


@pytest.mark.parametrize(
    ("pattern", "operations"),
    [
        ("all_reduce", {"all_reduce"}),
        ("all_reduce*", {"all_reduce", "all_reduce_coalesced"}),
        ("all_reduce-*", {"all_reduce"}),
        ("bfloat16-max", {"all_reduce"}),
        ("reduce_scatter_tensor-async", {"reduce_scatter_single"}),
    ],
)
def test_a_pattern_is_words_in_any_order(pattern, operations):
    assert {case.operation for case in select("quick", [pattern])} == operations


def test_an_id_selects_that_case_alone():
    name = "all_reduce-float32-sum-odd-sync-world"  # the strided case has all of these words too
    assert [case.id for case in select("full", [name])] == [name]


def test_list_prints_the_selection():
    result = smoke("--list", "--case", "barrier", "--skip", "split", "--skip", "subset")
    assert result.output.split() == ["barrier-sync-world", "barrier-async-world"]


def test_list_needs_no_torch():
    code = "import sys; sys.modules['torch'] = None; from cclmatrix.cli import main; main()"
    listed = subprocess.check_output([sys.executable, "-c", code, "smoke", "--list"], text=True)
    assert len(listed.split()) == len(catalogue("quick"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--case", "barrier", "--case", "allreduce-int8"], "Did you mean 'all_reduce'?"),
        (["--case", "ddp_step"], "Its cases are in --level full."),
        (["--case", ""], "selects no case"),
        (["--case", "barrier", "--skip", "*"], "leaves no case"),
    ],
)
def test_an_empty_selection_is_refused(arguments, words):
    result = smoke(*arguments)
    assert result.exit_code == 2
    assert words in result.output

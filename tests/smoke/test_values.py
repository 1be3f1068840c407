"""The expected values, checked in Python's own arithmetic for every world size."""

import functools
import math
import operator

import pytest
import torch

from cclmatrix.smoke.cases import DTYPES, FLOAT8
from cclmatrix.smoke.values import COLUMNS, PREMUL_FACTOR, Values, distinct_values, reduction_table

REAL = [dtype for dtype in DTYPES.values() if dtype.kind != "complex"]
SIZES = [1, 2, 3, 7, 16, 63, 64]
FOLDS = {
    "sum": sum,
    "premul_sum": lambda column: PREMUL_FACTOR * sum(column),
    "product": math.prod,
    "min": min,
    "max": max,
    "band": functools.partial(functools.reduce, operator.and_),
    "bor": functools.partial(functools.reduce, operator.or_),
    "bxor": functools.partial(functools.reduce, operator.xor),
}


def whole(tensor):
    return (tensor.double() if tensor.is_floating_point() else tensor).long()


def fold(dtype, op, column, ranks):
    if op == "avg":
        return sum(column) / ranks if dtype.is_inexact else int(sum(column) / ranks)
    result = FOLDS[op](column)
    return min(result, 1) if dtype.kind == "bool" else result


def each_table(dtype, sizes):
    for op in dtype.reduce_ops:
        for ranks in sizes:
            yield op, ranks, reduction_table(dtype, op, ranks, seed=ranks)


@pytest.mark.parametrize("dtype", REAL, ids=lambda dtype: dtype.name)
def test_results_are_right_and_each_rank_is_missed_when_it_is_left_out(dtype):
    for op, ranks, table in each_table(dtype, SIZES):
        columns = whole(table.inputs).T.tolist()
        results = table.result.double().tolist() if op == "avg" else whole(table.result).tolist()
        if op == "avg" and not dtype.is_inexact:
            totals = [result * ranks for result in whole(table.result).tolist()]
            assert [sum(column) for column in columns] == totals, (op, ranks)
        else:
            for column, result in zip(columns, results, strict=True):
                assert abs(fold(dtype, op, column, ranks) - result) <= table.tolerance, (op, ranks)
        for rank in range(ranks if ranks > 1 else 0):
            assert any(
                abs(fold(dtype, op, column[:rank] + column[rank + 1 :], ranks) - result)
                > table.tolerance
                for column, result in zip(columns, results, strict=True)
            ), (op, ranks, rank)


@pytest.mark.parametrize("dtype", REAL[:-1], ids=lambda dtype: dtype.name)
def test_every_partial_result_is_representable_from_1_to_64_ranks(dtype):
    for op in {"sum", "premul_sum", "avg", "product"}.intersection(dtype.reduce_ops):
        for ranks in range(1, 65):
            table = reduction_table(dtype, op, ranks, seed=ranks)
            magnitudes = whole(table.inputs).abs()
            largest = magnitudes.prod(0) if op == "product" else magnitudes.sum(0)
            factor = PREMUL_FACTOR if op == "premul_sum" else 1
            assert 0 < int(largest.max()) * factor <= dtype.exact_up_to, (op, ranks)
            assert bool(table.tolerance) == (op == "avg" and dtype.is_inexact)


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("ranks", [3, 7, 63])
def test_the_tolerance_admits_scaling_before_adding_as_nccl_does(name, ranks):
    table = reduction_table(DTYPES[name], "avg", ranks, seed=0)
    shares = table.inputs * torch.tensor(1 / ranks, dtype=table.inputs.dtype)
    total = functools.reduce(torch.add, shares)
    assert (total.double() - table.result.double()).abs().max() <= table.tolerance


@pytest.mark.parametrize("name", [name for name in DTYPES if name != "bool"])
def test_values_to_transfer_are_finite_and_all_different(name):
    values = distinct_values(DTYPES[name], seed=0)
    assert (values.float() if name in FLOAT8 else values).isfinite().all()
    rows = values.view(torch.uint8).view(COLUMNS, -1).tolist()
    assert len(set(map(tuple, rows))) == COLUMNS


@pytest.mark.parametrize("ranks", [2, 15, 64])
def test_chunks_of_different_senders_or_parts_differ_at_every_position(ranks):
    values = Values(name="x", dtype=DTYPES["int8"], reduce_op=None, rank=0, ranks=ranks, seed=0)
    by_sender = [values.sent(600, by=rank, part=1).to_bytes() for rank in range(ranks)]
    by_part = [values.sent(600, by=1, part=rank).to_bytes() for rank in range(ranks)]
    for chunks in (by_sender, by_part):
        assert all(len(set(position)) == ranks for position in zip(*chunks, strict=True))


def test_a_chunk_does_not_repeat_after_a_power_of_two_or_a_row():
    values = Values(name="x", dtype=DTYPES["int8"], reduce_op=None, rank=0, ranks=2, seed=0)
    data = values.sent(3_000_000, by=0).to_bytes()
    assert len(data) == 3_000_000
    for shift in (COLUMNS, *(2**power for power in range(22))):
        assert data[:2000] != data[shift : shift + 2000]


def test_the_seed_changes_the_values():
    def chunk(seed):
        values = Values(
            name="x", dtype=DTYPES["int32"], reduce_op="sum", rank=0, ranks=2, seed=seed
        )
        return values.contribution(10).to_bytes()

    assert chunk(1) == chunk(1) != chunk(2)

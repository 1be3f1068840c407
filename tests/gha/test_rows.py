from cclmatrix.expressions.values import HIDDEN, member
from cclmatrix.gha.model import read_job
from cclmatrix.gha.rows import matrix_rows
from cclmatrix.yamlfile import parse_yaml


def rows(matrix):
    node = parse_yaml(f"strategy:\n  matrix: {matrix}", "job")
    return matrix_rows(read_job("test", node.place, node, None), {})


def test_include_extends_the_rows_whose_own_values_it_keeps():
    matrix = """{arch: [cuda, rocm], include: [
        {gpus: few}, {arch: rocm, gpus: many}, {arch: xpu}, {arch: xpu, gpus: one}]}"""
    assert rows(matrix) == [
        {"arch": "cuda", "gpus": "few"},
        {"arch": "rocm", "gpus": "many"},
        {"arch": "xpu"},
        {"arch": "xpu", "gpus": "one"},
    ]


def test_exclude_matches_in_part_and_comes_first():
    matrix = """{on: [{arch: cuda, n: 1}, {arch: rocm, n: 8}], py: [a, b],
        exclude: [{on: {arch: rocm}}, {PY: b}], include: [{py: b}]}"""
    assert rows(matrix) == [{"on": {"arch": "cuda", "n": 1}, "py": "a"}, {"py": "b"}]


def test_a_constant_expression_is_expanded():
    assert rows("""${{ fromJSON('{"a":["x","y"]}') }}""") == [{"a": "x"}, {"a": "y"}]


def test_what_is_computed_is_unknown():
    assert rows("${{ fromJSON(needs.plan.outputs.rows) }}") == [HIDDEN]
    assert rows("{a: '${{ fromJSON(vars.A) }}', b: [x]}") == [{"a": HIDDEN, "b": "x"}]
    assert rows("{a: [x, y], exclude: [{a: '${{ vars.A }}'}]}") == [HIDDEN]
    extended, added = rows("{a: [x], include: '${{ fromJSON(vars.A) }}'}")
    assert (member(extended, "a"), member(extended, "b"), added) == ("x", HIDDEN, HIDDEN)


def test_a_vast_matrix_is_not_expanded():
    assert rows({f"k{n}": list(range(10)) for n in range(30)}) == [HIDDEN]

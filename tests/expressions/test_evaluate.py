import pytest
from hypothesis import given
from hypothesis import strategies as st

from cclmatrix.expressions.evaluate import holds, interpolate
from cclmatrix.expressions.values import Uncertainty, Unknown, either, options_of

CONTEXT = {
    "matrix": {"arch": "ROCm", "gpus": 4.0, "rows": [{"id": "a"}, {"id": "b"}]},
    "ref": Unknown(Uncertainty.RUN, "ref", prefix="refs/pull/"),
}


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("matrix.ARCH == 'rocm'", True),
        ("matrix['gpus'] >= '4'", True),
        ("matrix.absent == ''", True),
        ("'true' == true", False),
        ("0x10 == 16 && 1e1 == 10", True),
        ("!matrix.absent && 'yes' || 'no'", "yes"),
        ("false && true || 'or binds last'", "or binds last"),
        ("'it''s }}'", "it's }}"),
        ("format('{0}-{{{1}}}', matrix.arch, matrix.gpus)", "ROCm-{4}"),
        ("join(matrix.rows.*.id, '+')", "a+b"),
        ("matrix.rows[1].id", "b"),
        ('contains(fromJSON(\'["rocm", "xpu"]\'), matrix.arch)', True),
        ("fromJSON(toJSON(matrix)).gpus", 4),
        ("startsWith(matrix.arch, 'ro') && endsWith(matrix.arch, 'CM')", True),
        ("case(matrix.gpus < 2, 'one', matrix.gpus < 8, 'few', 'many')", "few"),
    ],
)
def test_known_values(expression, value):
    assert interpolate(f"${{{{ {expression} }}}}", CONTEXT) == value


@pytest.mark.parametrize(
    ("condition", "verdict"),
    [
        ("vars.x && false", False),
        ("vars.x || true", True),
        ("vars.x && true", either(Uncertainty.STATE)),
        ("(vars.x && 'cuda' || 'cpu') == 'rocm'", False),
        ("(vars.x && 'rocm' || 'cpu') == 'rocm'", either(Uncertainty.STATE)),
        ("ref == 'refs/heads/main'", False),
        ("startsWith(ref, 'refs/')", True),
        ("startsWith(ref, 'refs/pull/7')", either(Uncertainty.RUN)),
        ("${{ false }} && text makes any condition true", True),
        ("1 +", either(Uncertainty.HIDDEN)),
        ("(" * 5000, either(Uncertainty.HIDDEN)),
        ("1" + " == 1" * 5000, either(Uncertainty.HIDDEN)),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_is_unknown_decides_only_what_it_must(condition, verdict):
    assert set(options_of(holds(condition, CONTEXT))) == set(options_of(verdict))


CONDITIONS = st.recursive(
    st.sampled_from(["vars.a", "vars.b", "''", "'x'", "true", "false", "null", "0"]),
    lambda inner: (
        inner.map("!({})".format)
        | st.builds("({} {} {})".format, inner, st.sampled_from(["&&", "||", "==", "!="]), inner)
    ),
    max_leaves=6,
)
VALUES = st.sampled_from(["", "x", "0", None, True, False])


@given(CONDITIONS, VALUES, VALUES)
def test_a_verdict_on_unknowns_holds_for_any_values(condition, a, b):
    assert holds(condition, {"vars": {"a": a, "b": b}}) in options_of(holds(condition, {}))


@given(st.lists(st.sampled_from([*"()[].,*!'1 ", "&&", "==", "matrix", "join(", "fromJSON("])))
def test_any_text_gets_a_verdict(pieces):
    assert set(options_of(holds("".join(pieces), CONTEXT))) <= {True, False}

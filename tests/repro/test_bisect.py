import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.projects import write_project

from cclmatrix.repro.bisection import find_boundary

JOB = "test-gloo-nightly"
MATRIX = """
    backend: gloo
    on: push
    targets:
      - {runner: cpu, torch: nightly, index: "%s"}
      - {runner: cpu, torch: none}
    stages:
      test:
        run: |
          if [ -e built ]; then exit 0; fi  # as an incremental build would
          touch built
          python -c "import torch.feature"
"""


def nightly(day):
    return f"2.17.0.dev202612{day:02}"


@given(st.integers(0, 70).flatmap(lambda n: st.tuples(st.just(n), st.integers(0, n))), st.data())
def test_the_search_finds_the_boundary_in_few_tries(shape, data):
    count, first_bad = shape
    unusable = data.draw(st.sets(st.integers(0, count)))
    tried = []

    def judge(item):
        tried.append(item)
        return "skipped" if item in unusable else "bad" if item >= first_bad else "good"

    found = find_boundary(range(count), judge)
    usable = [item for item in range(count) if item not in unusable]
    assert found.last_good == max((item for item in usable if item < first_bad), default=None)
    assert found.first_bad == min((item for item in usable if item >= first_bad), default=None)
    assert {found.last_good, *found.skipped, found.first_bad} - {None} <= set(tried)
    assert len(set(tried)) == len(tried)
    assert len(set(tried) - unusable) <= count.bit_length()


def test_finds_the_first_bad_nightly_past_one_that_does_not_install(clone, index):
    index.add_torch(f"{nightly(1)}+cpu", files={"torch/feature.py": ""})
    index.add_torch(f"{nightly(2)}+cpu", requires=["withdrawn"])
    index.add_torch(f"{nightly(2)}+cu130")
    index.add_torch(f"{nightly(3)}+cpu", files={"torch/feature.py": "assert False"})
    clone.commit("Start", gloo=MATRIX % index.url)
    output = clone.cclmatrix("bisect", JOB, "--good", nightly(1), "--bad", nightly(9), status=0)
    assert f"last good: torch {nightly(1)}+cpu\nfirst bad: torch {nightly(3)}+cpu\n" in output
    assert f"could not be installed: {nightly(2)}+cpu" in output
    assert f"has no torch {nightly(9)}" in output
    log = clone.root / f".cclmatrix/bisect/trials/{nightly(3)}+cpu/{JOB}/job.log"
    assert "AssertionError" in log.read_text()
    assert clone.git("status", "--short") == ""


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((JOB, "--good", "2.13", "--bad", "2.12"), "must be older"),
        ((JOB, "--good", "last week", "--bad", "2.12"), "Invalid version"),
        ((JOB, "--good", "2.12", "--bad", "2.13"), f"It has {nightly(1)} to {nightly(2)}."),
        ((JOB, "--good", "2.12", "--bad", "2.13", "--index", "--pre"), "URL of a package index"),
        (("test-gloo-none", "--good", "2.12", "--bad", "2.13"), "installs none"),
        (("test-gloo-nightl", "--good", "2.12", "--bad", "2.13"), f"Did you mean '{JOB}'"),
    ],
)
def test_refuses_a_search_that_cannot_succeed(clone, index, invoke, arguments, words):
    for day in (1, 2):
        index.add_torch(nightly(day))
    write_project(clone.root, gloo=MATRIX % index.url)
    assert words in invoke("bisect", *arguments, status=2)
    assert not index.downloads

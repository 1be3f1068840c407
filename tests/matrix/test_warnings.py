"""Matrices that load, but would not do what they seem to say."""

import itertools
import random

import pytest
import yaml
from support.projects import plan_of

from cclmatrix.expressions.evaluate import holds
from cclmatrix.expressions.functions import from_data
from cclmatrix.workflows.conditions import condition_expression

ON = "{pull_request: , push: {branches: [main, release/**, '!release/old'], tags: 'v[0-9]*'}}"


def plan_for(root, stage, target="", on=ON):
    targets = f"targets: {{runner: cpu, torch: none, {target}}}"
    return plan_of(root, x=f"backend: gloo\non: {on}\n{targets}\nstages: {{test: {{{stage}}}}}")


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ("when: {branch: master}", "can never run"),
        ("when: {branch: release/old}", "can never run"),
        ("when: {branch: refs/heads/main}", "takes a name without 'refs/...'"),
        ("when: {tag: ciflow/*}", "can never run"),
        ("when: {label: gpu}, unless: {label: GPU}", "can never run"),
        ("when: {branch: release/1}, unless: {branch: rel*}", "can never run"),
        ("when: {if: vars.A}, unless: {if: vars.A}", "can never run"),
        ("when: {if: \"github.event_name == 'schedule'\"}", "can never run"),
        ("when: {if: \"github.event_name == 'push' && false\"}", "can never run"),
        ("unless: {if: True}", "can never run"),
        ("env: {PATH: '/x:$PATH'}", "`export PATH=...` in `prepare`"),
        ("env: {DATA: '${HOME}/data'}", "'${HOME}' stays text"),
        ("env: {JOBS: $(nproc)}", "'$(nproc)' stays text"),
        ("env: {A: '${{ inputs.pick }}'}", "has the input 'pick'"),
        ("allow-failure: 1", "turns it on for every run"),
        ("allow-failure: '${{ matrix.experimental }}'", "turns it on for every run"),
        ("permissions: {contents: none}", "has no effect"),
        ("first: {uses: ./setup}", "before the checkout"),
        ("after: {run: x, if: '${{ failure() }} && true'}", "is always true"),
    ],
)
def test_a_warning_says_what_will_happen(tmp_path, keys, says):
    warnings = plan_for(tmp_path, f"run: make, {keys}").warnings
    assert [each.place.line for each in warnings if says in each.message] == [4]


@pytest.mark.parametrize(
    "keys",
    [
        "when: {branch: Release/2.1}",
        "when: {branch: rel*}, unless: {branch: release/1*}",
        "when: {tag: v1.2}",
        "when: {if: \"vars.A > .5 && vars.B != 0o7 && format('{{{0}}}', NaN) != vars.NaN\"}",
        "when: {event: pull_request, branch: anything}",
        "when: {label: [a, b]}, unless: {label: a}",
        "when: {if: \"startsWith(github.ref, 'refs/tags/v')\"}",
        "when: {branch: master}, disabled: until the rename",
        "env: {PATH: {value: '/x:$PATH'}, RPATH: $ORIGIN/lib, MATCH: 'a$|b$', PRICE: $5}",
        "allow-failure: '#123'",
    ],
)
def test_no_warning_where_it_can_work(tmp_path, keys):
    assert plan_for(tmp_path, f"run: make, {keys}").warnings == ()


def test_layers_that_clash_make_a_job_that_is_never_due(tmp_path):
    plan = plan_for(tmp_path, "run: make, when: {branch: release/*}", "when: {branch: main}")
    assert [job.never_due for job in plan.jobs.values()] == [True]


def test_an_empty_script_beside_real_work_is_a_warning(tmp_path):
    (warning,) = plan_for(tmp_path, "run: [make, '']").warnings
    assert warning.message == "this script is empty."


@pytest.mark.parametrize("no", ["0", "'0'", "0.0", "n", "No", "'false'", "none", "never", "''"])
def test_each_way_to_say_no_leaves_a_failure_a_failure(tmp_path, no):
    (job,) = plan_for(tmp_path, f"run: make, allow-failure: {no}, disabled: {no}").jobs.values()
    assert (job.allow_failure, job.disabled) == (None, None)


def test_a_title_may_hold_a_no_break_space_and_a_joined_emoji(tmp_path):
    title = "ROCm\xa0tests \N{WOMAN}\u200d\N{MICROSCOPE}"
    plan = plan_of(tmp_path, x=f"name: {title}\nbackend: gloo\non: push\ntargets: {{runner: cpu}}")
    assert plan.workflows[0].title == title


def runs(branches):
    for branch in branches:
        yield {"event_name": "push", "ref": f"refs/heads/{branch}", "event": {}}
    for tag in ("v1", "v2"):
        yield {"event_name": "push", "ref": f"refs/tags/{tag}", "event": {}}
    for base, labels in itertools.product(
        ("main", "rel/1", "rel/2", "dev", "x"), ("", *"ab", "ab")
    ):
        event = {"pull_request": {"labels": [{"name": name} for name in labels]}}
        yield {"event_name": "pull_request", "ref": "refs/pull/1", "base_ref": base, "event": event}


def test_never_due_agrees_with_trying_the_generated_condition_on_every_run(tmp_path):
    rng, verdicts = random.Random(0), set()
    rules = [{"branch": name} for name in ("main", "dev", "rel/*", "rel/1")]
    rules += [{**rule, "event": "pull_request"} for rule in rules]
    rules += [{"tag": "v1"}, {"tag": "v*"}, {"tag": "w*"}, {"label": "a"}, {"label": ["a", "b"]}]

    def some(low):
        return [{**rule} for rule in rng.sample(rules, rng.randint(low, 3))]

    stages = {f"s{n}": {"run": "x", "when": some(1), "unless": some(0)} for n in range(150)}
    on = {"pull_request": None, "push": {"branches": ["main", "rel/**"], "tags": "v*"}}
    matrix = {"backend": "gloo", "on": on, "targets": {"runner": "cpu"}, "stages": stages}
    contexts = [from_data({"github": run}) for run in runs(["main", "rel/1", "rel/2"])]
    for job in plan_of(tmp_path, x=yaml.safe_dump(matrix)).jobs.values():
        condition = str(condition_expression(job.condition))
        assert job.never_due != any(holds(condition, each) is True for each in contexts), condition
        verdicts.add(job.never_due)
    assert verdicts == {True, False}

"""What files and jobs share: defaults, named targets, backends, builds and needs."""

import pytest
from support.projects import PROJECT, plan_of, problems_of

from cclmatrix.matrix.plan import GitHubValue

SHARED = f"""{PROJECT}
targets:
  cuda: {{runner: a10g, cuda: 13.0, python: 3.12, env: {{A: named, B: named}}, setup: named}}
  rocm: {{runner: lab, rocm: 7.2, python: 3.12, torch: nightly}}
defaults:
  backend: auto
  cancel: superseded
  env: {{A: defaults, PICK: {{input: pick}}}}
  setup: defaults
  always: logs
"""


def plan_with(root, **files):
    on = "on: [push, pull_request]\n"
    return plan_of(root, SHARED, **{stem: on + text for stem, text in files.items()})


def texts(scripts):
    return [script.text for script in scripts]


def test_a_named_target_lies_between_the_file_and_the_keys_beside_use(tmp_path):
    plan = plan_with(
        tmp_path,
        ci="setup: file\ntargets: {use: cuda, python: 3.13, env: {B: row}, setup: row}\n"
        "stages: {test: {run: x, always: suite}}",
    )
    job = plan.jobs["test-ci-cuda13.0-py3.13-stable"]
    assert texts(job.setup) == ["defaults", "file", "named", "row"]
    assert texts(job.always) == ["suite", "logs"]
    assert job.env == {"A": "named", "B": "row", "PICK": ""}


def test_a_file_overrides_the_defaults(tmp_path):
    plan = plan_with(tmp_path, a="targets: cuda", b="targets: cuda\nbackend: gloo\ncancel: never")
    assert [(flow.jobs[0].backend.name, flow.cancel) for flow in plan.workflows] == [
        ("nccl", "superseded"),
        ("gloo", "never"),
    ]


def test_a_backends_name_runs_its_targets_unless_a_file_has_that_name(tmp_path):
    own = "{runner: box, torch: preinstalled, backend: nccl}"
    files = {
        "ci": f"targets: [{{use: [cuda, rocm]}}, {{runner: cpu}}, {own}]",
        "rccl": "targets: rocm",
    }
    groups = {
        name: [j.id for j in jobs] for name, jobs in plan_with(tmp_path, **files).groups.items()
    }
    assert len(groups.pop("test-ci")) == 4
    assert groups == {
        "test-nccl": ["test-ci-cuda13.0-py3.12-stable", "test-ci-preinstalled"],
        "test-gloo": ["test-ci-stable"],
        "test-rccl": ["test-rccl-rocm7.2-py3.12-nightly"],
    }


VARIANTS = """
variants: {a: {env: {MODE: a}, events: push}, b: {when: {label: b}, allow-failure: new}, c: , d: }
targets: {use: cuda, variant: [%s]}
stages:
  build: {runner: cpu, run: make, artifacts: dist%s}
  test: {needs: build, run: pytest, shards: 2, smoke: true}
"""


def test_variants_share_a_build_that_runs_when_one_of_them_does(tmp_path):
    plan = plan_with(tmp_path, ci=VARIANTS % ("a, b", ", variant: default"))
    (build,), tests = plan.groups["build-ci"], plan.groups["test-ci"]
    assert (build.id, "MODE" in build.env) == ("build-ci-cuda13.0-py3.12-stable", False)
    assert (build.events, build.allow_failure) == (("push", "pull_request"), None)
    assert [(j.id[-11:], j.needs, j.events, bool(j.smoke), j.allow_failure) for j in tests] == [
        ("a-shard1of2", (build.id,), ("push",), True, None),
        ("a-shard2of2", (build.id,), ("push",), False, None),
        ("b-shard1of2", (build.id,), ("pull_request",), True, "new"),
        ("b-shard2of2", (build.id,), ("pull_request",), False, "new"),
    ]
    assert not any(job.condition.either for job in tests)


def test_equal_builds_are_warned_of_and_not_joined(tmp_path):
    plan = plan_with(tmp_path, ci=VARIANTS % ("c, d", ""))
    (warning,) = plan.warnings
    assert (len(plan.groups["build-ci"]), "`variant: default`" in warning.message) == (2, True)
    assert not plan_with(tmp_path, ci=VARIANTS % ("a, c", "")).warnings
    assert not plan_with(tmp_path, ci=VARIANTS % ("c, d", ", setup: x $CCL_VARIANT")).warnings


def test_targets_that_build_differently_cannot_share(tmp_path):
    matrix = """
        on: push
        targets: [{use: cuda, variant: a}, {use: cuda, variant: b, env: {DEBUG: 1}}]
        stages: {build: {variant: default, run: make}}
    """
    (problem,) = problems_of(tmp_path, SHARED, ci=matrix)
    assert "they differ in `env`" in problem


def test_a_once_stage_is_one_job_outside_every_group(tmp_path):
    plan = plan_with(
        tmp_path,
        ci="""
targets: [cuda, rocm]
packages: torchvision
stages:
  build: {run: make, artifacts: dist}
  publish: {once: {python: 3.13}, runner: cpu, needs: build, only: cuda, run: upload}
""",
    )
    job = plan.jobs["publish-ci"]
    assert (job.python, job.torch.request, job.torch.companions) == ("3.13", "none", ())
    assert job.needs == ("build-ci-cuda13.0-py3.12-stable",)
    assert not [name for name in plan.groups if name.startswith("publish")]


@pytest.mark.parametrize(
    ("picks", "needs", "waits"), [("{variant: b}", ["b"], []), ("all", [], ["a", "b"])]
)
def test_needs_on_takes_files_from_one_target_and_only_waits_for_several(
    tmp_path, picks, needs, waits
):
    plan = plan_with(
        tmp_path,
        ci=f"""
targets: [{{runner: cpu, variant: [a, b]}}, {{use: cuda, needs-on: {{build: {picks}}}}}]
stages:
  build: {{only: {{runner: cpu}}, run: make $CCL_VARIANT, artifacts: dist}}
  test: {{only: cuda, needs: build, run: pytest}}
""",
    )
    (job,) = plan.groups["test-ci"]
    assert ([id[-1] for id in job.needs], [id[-1] for id in job.waits_for]) == (needs, waits)


def test_an_inputs_default_is_its_local_value(tmp_path):
    on = "on: {workflow_call: {inputs: {Pick: {type: boolean, default: false}}}}\n"
    (job,) = plan_of(tmp_path, SHARED, ci=f"{on}targets: cuda").jobs.values()
    assert job.env["PICK"] == GitHubValue(context="inputs", name="pick", local="false")


def test_a_mistake_in_a_named_target_is_reported_once_in_its_own_file(tmp_path):
    project = SHARED.replace("runner: a10g, cuda", "runner: a11g, cuda")
    (problem,) = problems_of(tmp_path, project, **dict.fromkeys("ab", "on: push\ntargets: cuda"))
    assert problem.startswith("matrix/project.yaml:")
    assert "Did you mean 'a10g'?" in problem

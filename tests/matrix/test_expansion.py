import pytest
from support.projects import PROJECT, plan_of

from cclmatrix.matrix.plan import GitHubValue, SmokeRun
from cclmatrix.retry import RetryPolicy

RCCL = """
    backend: rccl
    on:
      pull_request:
      push: {branches: [main], tags: ["ciflow/rocm/*"]}
      schedule: [{cron: "17 3 * * *"}]
    targets:
      - {runner: mi350, rocm: [7.1, 7.10], python: [3.10, 3.12], torch: 2.13.0}
      - {runner: lab, rocm: 7.2, python: 3.12, torch: nightly, events: [schedule]}
    exclude:
      - {rocm: 7.1, python: 3.10}
    env: {USE_RCCL: 1}
    setup: pip install -r requirements.txt
    stages:
      test:
        needs: build
        smoke: {ranks: 4}
        run: pytest tests/integration
      build:
        run: python -m build --wheel --no-isolation
        artifacts: dist/*.whl
        timeout: 3h
"""


def only_job(tmp_path, target, rest="", backend="gloo", on="[pull_request, push]"):
    text = f"backend: {backend}\non: {on}\ntargets: {target}\n{rest}"
    (job,) = plan_of(tmp_path, x=text).jobs.values()
    return job


def test_lists_multiply_and_needed_stages_come_first(tmp_path):
    targets = [
        "rocm7.1-py3.12-2.13.0",
        "rocm7.10-py3.10-2.13.0",
        "rocm7.10-py3.12-2.13.0",
        "rocm7.2-py3.12-nightly",
    ]
    expected = [f"{stage}-rccl-{target}" for stage in ("build", "test") for target in targets]
    assert list(plan_of(tmp_path, rccl=RCCL).jobs) == expected


def test_a_job_holds_its_stage_on_its_target(tmp_path):
    plan = plan_of(tmp_path, rccl=RCCL)
    job = plan.job("test-rccl-rocm7.2-py3.12-nightly")
    build = plan.job(*job.needs)
    assert job.torch.indexes == ("https://download.pytorch.org/whl/nightly/rocm7.2",)
    assert job.container.image == "rocm/dev-ubuntu-24.04:7.2"
    assert job.smoke == (SmokeRun(backend="rccl", device="cuda", ranks=4),)
    assert (job.env, job.events, job.gpus) == ({"USE_RCCL": "1"}, ("schedule",), 4)
    assert (build.id, build.timeout, build.gpus) == (job.id.replace("test", "build"), 10800, 0)


@pytest.mark.parametrize(
    ("keys", "folder"),
    [
        ("", "cpu"),
        ("cuda: 13.0", "cu130"),
        ("cuda: 12.6, torch: test", "test/cu126"),
        ("rocm: 6.2.4, torch: 2.6.0", "rocm6.2.4"),
        ("rocm: 7.14, torch: 2.15.0.dev20260901", "nightly/rocm7.14"),
        ("torch: 2.14.0rc1", "test/cpu"),
        ("cuda: 13.0, image-version: 12.8", "cu130"),
    ],
)
def test_the_index_follows_from_the_target(tmp_path, keys, folder):
    job = only_job(tmp_path, f"{{runner: box, {keys}}}")
    assert job.torch.indexes == (f"https://download.pytorch.org/whl/{folder}",)


def test_the_image_may_have_another_version_than_the_wheel(tmp_path):
    job = only_job(tmp_path, "{runner: dgx, cuda: 13.0, image-version: 12.8}")
    assert job.container.image == "nvidia/cuda:12.8.0-devel-ubuntu24.04"


def test_a_test_infra_runner_implies_its_image(tmp_path):
    job = only_job(tmp_path, "{runner: a10g, cuda: 13.0}", backend="nccl")
    assert job.container.image == "pytorch/almalinux-builder:cuda13.0"
    assert job.smoke[0].ranks == job.gpus == 4


def test_the_runner_joins_the_id_only_on_a_collision(tmp_path):
    plan = plan_of(
        tmp_path,
        x="""
        backend: nccl
        on: push
        targets: [{runner: [a10g, h100], cuda: 13.0}, {runner: a10g, cuda: 12.6}]
        stages:
          build: {runner: cpu, run: make, artifacts: out}
          test: {needs: build, smoke: true}
        """,
    )
    assert {job.id: job.needs for job in plan.jobs.values()} == {
        "build-x-cuda13.0-stable": (),
        "build-x-cuda12.6-stable": (),
        "test-x-cuda13.0-stable-a10g": ("build-x-cuda13.0-stable",),
        "test-x-cuda13.0-stable-h100": ("build-x-cuda13.0-stable",),
        "test-x-cuda12.6-stable": ("build-x-cuda12.6-stable",),
    }


def test_later_layers_override_env_and_add_scripts(tmp_path):
    job = only_job(
        tmp_path,
        "{runner: cpu, variant: lean, env: {B: target, C: target, D: target}, setup: second}",
        "env: {A: top, B: top}\nsetup: first\n"
        "variants: {lean: {env: {C: variant, D: variant}}}\n"
        "stages: {test: {run: x, env: {D: stage}, setup: third}}",
    )
    assert job.id == "test-x-stable-lean"
    assert job.env == {"A": "top", "B": "target", "C": "variant", "D": "stage"}
    assert [script.text for script in job.setup] == ["first", "second", "third"]


def test_env_takes_variables_and_secrets(tmp_path):
    env = 'env: {A: {var: SKIP, local: x}, B: "${{ secrets.TOKEN }}", C: , D: 1.10, E: no}'
    assert only_job(tmp_path, "{runner: cpu}", env).env == {
        "A": GitHubValue(context="vars", name="SKIP", local="x"),
        "B": GitHubValue(context="secrets", name="TOKEN"),
        "C": "",
        "D": "1.10",
        "E": "no",
    }


def test_an_expression_in_a_script_stays_text_with_a_warning(tmp_path):
    text = "backend: gloo\non: push\ntargets: {runner: cpu}\nsetup: echo ${{ github.sha }}"
    plan = plan_of(tmp_path, x=text)
    assert plan.job("test-x-stable").setup[0].text == "echo ${{ github.sha }}"
    assert [warning.place.line for warning in plan.warnings] == [4]


def test_only_a_marked_script_is_retried(tmp_path):
    plan = plan_of(
        tmp_path,
        PROJECT + "retry: {attempts: 3, delay: 1s}",
        x="""
        backend: gloo
        on: push
        targets: {runner: cpu}
        setup: [a, {run: b, retry: true}, {run: c, retry: 9}, {run: d, retry: {factor: 3}}]
        """,
    )
    assert [script.retry for script in plan.job("test-x-stable").setup] == [
        None,
        RetryPolicy(attempts=3, delay=1),
        RetryPolicy(attempts=9, delay=1),
        RetryPolicy(attempts=3, delay=1, factor=3),
    ]


def test_a_job_shares_the_lot_of_what_it_needs(tmp_path):
    plan = plan_of(
        tmp_path,
        x="""
        backend: gloo
        on: [push, pull_request]
        targets: {runner: cpu}
        stages:
          build: {run: make, events: push, allow-failure: flaky compiler, disabled: too slow}
          test: {needs: build, smoke: }
        """,
    )
    job = plan.job("test-x-stable")
    assert (job.events, job.allow_failure, job.disabled) == (
        ("push",),
        "flaky compiler",
        "too slow",
    )


@pytest.mark.parametrize(
    ("choice", "events"),
    [
        ("when: {label: gpu}", "pull_request"),
        ("when: {tag: v*}", "push"),
        ("when: {branch: main}", "push schedule"),
        ("when: {event: pull_request, branch: main}", "pull_request"),
        ("unless: {event: schedule}", "pull_request push"),
        ("unless: {label: skip}", "pull_request push schedule"),
    ],
)
def test_the_events_follow_from_the_condition(tmp_path, choice, events):
    on = "{push: , pull_request: , schedule: {cron: 0 0 * * *}}"
    assert only_job(tmp_path, f"{{runner: cpu, {choice}}}", on=on).events == tuple(events.split())


def test_raw_steps_get_the_targets_versions_and_keep_other_braces(tmp_path):
    step = '{run: "echo {cuda} ${cuda} ${{ env.cuda }} {a,b} {rocm}", timeout-minutes: 5}'
    job = only_job(tmp_path, "{runner: box, cuda: 13.0}", f"before: {step}")
    run = "echo 13.0 ${cuda} ${{ env.cuda }} {a,b} {rocm}"
    assert job.before == ({"run": run, "timeout-minutes": 5},)


def test_several_nodes_share_the_ranks(tmp_path):
    plan = plan_of(
        tmp_path,
        PROJECT + "  hpc: {labels: login, gpus: 8, launcher: slurm, launcher-flags: --qos high}",
        x="backend: nccl\non: push\ntargets: {runner: hpc, cuda: 13.0}\n"
        "stages: {test: {nodes: 2, smoke: true}}",
    )
    (job,) = plan.jobs.values()
    assert (job.ranks, job.gpus, job.runner.slurm.flags) == (16, 8, ("--qos", "high"))

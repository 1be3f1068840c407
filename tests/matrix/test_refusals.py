import pytest
from support.projects import PROJECT, problems_of, run_module, write_project

BASE = {"backend": "rccl", "on": "[push, pull_request]", "targets": "{runner: mi350, rocm: 7.2}"}

# Each case: the keys that replace or follow BASE, then the line and cause of the one error.
WRONG_WORKFLOWS = [
    ({"backend": "rcl"}, 1, "Did you mean 'rccl'?"),
    ({"on": "[push, pull_requests]"}, 2, "Did you mean 'pull_request'?"),
    ({"on": "{pull_request_target: }"}, 2, "would run a fork's code"),
    ({"on": "{push: {branch: main}}"}, 2, "Did you mean 'branches'?"),
    ({"on": "{push: {paths: a, paths-ignore: b}}"}, 2, "not both"),
    ({"on": "{schedule: {cron: 0 25 * * *}}"}, 2, "'25' is no hour"),
    ({"on": ""}, 2, "on: expected text, found nothing"),
    ({"targets": "[]"}, 3, "no jobs at all"),
    ({"targets": "{rocm: 7.2}"}, 3, "the key 'runner' is missing"),
    ({"targets": "{runner: mi305, rocm: 7.2}"}, 3, "Did you mean 'mi350'?"),
    ({"targets": "{runner: mi350, cuda: 13.0}"}, 3, "RCCL runs on AMD GPUs"),
    ({"targets": "{runner: mi350}"}, 3, "needs `rocm`"),
    ({"targets": "{runner: mi350, rocm: 7}"}, 3, "'7' is not a ROCm version"),
    ({"targets": "{runner: h100, rocm: 7.2}"}, 3, "linux_job_v3 passes no AMD device"),
    ({"targets": "{runner: cpu, rocm: 7.2}"}, 3, "the runner 'cpu' has 0"),
    ({"targets": "{runner: mi350, rocm: 7.2, python: 3.1}"}, 3, "Did you mean '3.10'?"),
    ({"targets": "{runner: mi350, rocm: 7.2, torch: nigthly}"}, 3, "Did you mean 'nightly'?"),
    ({"targets": "{runner: mi350, rocm: 7.2, torch: 2.13.0+cpu}"}, 3, "leave out '+cpu'"),
    ({"targets": "{runner: mi350, rocm: 7.2, torch: none}"}, 3, "the smoke suite needs torch"),
    ({"targets": "{runner: mi350, rocm: 7.2, index: -e.}"}, 3, "neither a URL nor"),
    ({"targets": "{runner: mi350, rocm: 7.2, events: schedule}"}, 3, "'schedule' is not in `on`"),
    ({"targets": "{runner: mi350, rocm: 7.2, disabled: true}"}, 3, "give the reason"),
    ({"targets": "{runner: mi350, rocm: [7.2, 7.2]}"}, 3, "two jobs have the id"),
    ({"targets": "{runner: mi350, rocm: 7.2, when: {tag: a*b}}"}, 3, "a prefix and '*'"),
    ({"targets": "{runner: mi350, rocm: 7.2, when: {if: a) || (b}}"}, 3, "not one expression"),
    ({"targets": "{runner: mi350, rocm: 7.2, when: {if: secrets.A}}"}, 3, "not 'secrets'"),
    ({"targets": "{runner: mi350, rocm: 7.2, with: {no-sud: true}}"}, 3, "Did you mean 'no-sudo'?"),
    ({"targets": "{runner: mi350, rocm: 7.2, with: {timeout: 5}}"}, 3, "the stage's timeout"),
    ({"targets": "{runner: dgx, rocm: 7.2}"}, 3, "needs this target's `cuda`"),
    ({"targets": "{runner: mi350, rocm: 7.2, when: [~]}"}, 3, "expected a mapping"),
    ({"forks": '"a\\nb"'}, 4, "expected one line"),
    ({"exclude": "{rocm: 7.1}"}, 4, "none has rocm 7.1"),
    ({"exclude": "{rocm: 7.2}"}, 3, "no jobs at all"),
    ({"env": "{A-B: x}"}, 4, "'A-B' is not a variable's name"),
    ({"env": "{CCL_JOB: x}"}, 4, "set by the job itself"),
    ({"env": "{A: {var: B, secret: C}}"}, 4, "takes one of"),
    ({"before": "{run: x}"}, 3, "runs no steps but its own"),
    ({"checkout": "{lfs: true}"}, 3, "cannot check out LFS"),
    ({"stage": "{}"}, 4, "Did you mean 'stages'?"),
    ({"stages": "{test: }"}, 4, "does nothing"),
    ({"stages": "{test: {smoke: {ranks: 9}}}"}, 4, "needs 9 GPUs"),
    ({"stages": "{test: {smoke: {ranks: many}}}"}, 4, "expected a whole number"),
    ({"stages": "{test: {smoke: {ranks: 0}}}"}, 4, "greater than or equal to 1"),
    ({"stages": "{test: {smoke: {backend: nccl}}}"}, 4, "NCCL needs a target with `cuda`"),
    ({"stages": "{test: {smoke: {backend: glo}}}"}, 4, "Did you mean 'gloo'?"),
    ({"stages": "{test: {run: x, timeout: 90}}"}, 4, "Give its unit"),
    ({"stages": "{test: {run: x, nodes: 2}}"}, 4, "need `launcher: slurm`"),
    ({"stages": "{test: {run: x, artifacts: ../x}}"}, 4, "leaves the project"),
    ({"stages": "{test: {run: x, extras: dev}}"}, 4, "with `artifacts`"),
    ({"stages": "{test: {run: x, only: {python: 3.12}}}"}, 4, "`only` entry matches no target"),
    ({"stages": "{build: {run: x}, test: {run: x, needs: biuld}}"}, 4, "Did you mean 'build'?"),
    ({"stages": "{a: {run: x, needs: b}, b: {run: x, needs: a}}"}, 4, "cycle: a -> b -> a"),
    ({"stages": "{test: {run: ''}}"}, 4, "does nothing: its `run` is empty"),
    ({"stages": "{test: {run: ['# later', ' ']}}"}, 4, "does nothing: its `run` is empty"),
    ({"stages": "{test: {run: x, when: {if: github.ref = 'a'}}}"}, 4, "syntax is not GitHub's"),
    ({"stages": "{test: {run: x, when: {if: vars.A and vars.B}}}"}, 4, "syntax is not GitHub's"),
    ({"stages": "{test: {run: x, when: {if: github.ref == main}}}"}, 4, "Text needs 'quotes'"),
    ({"stages": "{test: {run: x, when: {if: startWith(vars.A)}}}"}, 4, "mean 'startswith'?"),
    ({"stages": "{test: {run: x, when: {if: contains(vars.A)}}}"}, 4, "does not take 1"),
    ({"stages": "{test: {run: x, when: {if: vars.A == True}}}"}, 4, "true in lower case"),
    ({"stages": "{test: {run: x, when: {if: vars.A == 1.2.3}}}"}, 4, "syntax is not GitHub's"),
    ({"stages": "{test: {run: x, when: {if: github.commits.0}}}"}, 4, "syntax is not GitHub's"),
    ({"stages": "{test: {run: x, when: {if: \"format('{1}', 0)\"}}}"}, 4, "argument for each"),
    ({"stages": "{test: {run: x, when: {if: failure()}}}"}, 4, "use `if-needs`"),
    ({"stages": "{test: {run: x, when: {if: needs.a.outputs.b}}}"}, 4, "not a raw job that"),
    ({"stages": "{test: {run: x, if-needs: failed}}"}, 4, "no use without `needs`"),
    ({"stages": "{test: {run: x, once: true}}"}, 4, "Give it a `runner`"),
    ({"stages": "{test: {run: x, once: {runner: [cpu, box]}}}"}, 4, "takes one value"),
    ({"stages": "{test: {run: x, once: true, runner: cpu, shards: 2}}"}, 4, "is one job"),
    ({"stages": "{gate: {run: x, once: true, runner: cpu}}"}, 4, "Rename the stage"),
    ({"stages": "{test: {smoke: true, shards: 2}}"}, 4, "splits the tests of `run`"),
    ({"stages": "{test: {run: x, needs-on: {build: all}}}"}, 4, "no stage in `needs`"),
    ({"targets": "[rocm]"}, 3, "unknown target 'rocm'"),
    ({"packages": "./x.whl"}, 4, "Install files and folders in `setup`"),
    ({"permissions": "{issue: write}"}, 4, "Did you mean 'issues'?"),
    ({"permissions": "{id-token: read}"}, 4, "takes write"),
    ({"env": "{A: {input: pick}}"}, 4, "has the input 'pick'"),
    ({"env": "{A: {expression: steps.a.outputs.b}}"}, 3, "cannot be given the `expression` of A"),
    ({"output": '"a\\u200b.yml"'}, 4, "U+200B ZERO WIDTH SPACE"),
    ({"jobs": "{a: {runs-on: x}}"}, 4, "a list of `steps`"),
    ({"jobs": "{a: {runs_on: x, steps: [run: x]}}"}, 4, "Did you mean 'runs-on'?"),
    ({"jobs": "{a: {runs-on: x, steps: [{run: x, if: secrets.A}]}}"}, 4, "not 'secrets'"),
    ({"jobs": "{a: {runs-on: x, steps: [run: 'echo ${{ a b }}']}}"}, 4, "syntax is not"),
    ({"jobs": "{a: {uses: ./x.yml, needs: tset}}"}, 4, "Did you mean 'test'?"),
    ({"jobs": "{gate-rccl: {uses: ./x.yml}}"}, 4, "another job has the key"),
    (
        {"stages": "{a: &a {run: x, artifacts: o}, b: *a, c: {run: x, needs: [a, b]}}"},
        3,
        "downloads one artifact",
    ),
]

WRONG_RUNNERS = [
    ("{labels: x, executor: test-infra-v4}", "Did you mean 'test-infra-v3'?"),
    ("{labels: [a, b], executor: test-infra-v2}", "takes one label"),
    ("{labels: x, executor: test-infra-v2, environment: prod}", "cannot name an environment"),
    ("{labels: x, aws: {role: admin, region: us-east-1}}", "not the ARN of an IAM role"),
    ("{labels: x, container-options: --network host}", "does not allow --network"),
    ("{labels: x, partition: gpu}", "`launcher: slurm`"),
    ('{labels: "${{ vars.RUNNER }}"}', "takes plain text"),
    ("{group: x, executor: test-infra-v2}", "cannot name a runner group"),
    ("{gpus: 1}", "the key 'labels' is missing"),
]


def workflow(**keys):
    return "".join(f"{key}: {value}\n" for key, value in {**BASE, **keys}.items())


@pytest.mark.parametrize(("keys", "line", "cause"), WRONG_WORKFLOWS, ids=str)
def test_one_mistake_gives_one_error_at_its_line(tmp_path, keys, line, cause):
    (problem,) = problems_of(tmp_path, rccl=workflow(**keys))
    assert problem.startswith(f"matrix/rccl.yaml:{line}:")
    assert cause in problem


@pytest.mark.parametrize(("runner", "cause"), WRONG_RUNNERS)
def test_a_wrong_runner_is_refused(tmp_path, runner, cause):
    (problem,) = problems_of(tmp_path, f"{PROJECT}  odd: {runner}", rccl=workflow())
    assert problem.startswith(f"matrix/project.yaml:{PROJECT.count(chr(10)) + 1}:")
    assert cause in problem


def test_the_bare_name_is_never_a_tool(tmp_path):
    (problem,) = problems_of(tmp_path, PROJECT.replace('"."', "cclmatrix"), rccl=workflow())
    assert "on no package index" in problem


def test_a_project_needs_a_workflow(tmp_path):
    (problem,) = problems_of(tmp_path)
    assert "no jobs at all" in problem


def test_ids_must_differ_across_files(tmp_path):
    files = {"a-b": workflow(stages="{x: {run: y}}"), "b": workflow(stages="{x-a: {run: y}}")}
    (problem,) = problems_of(tmp_path, **files)
    assert "two jobs have the id 'x-a-b-rocm7.2-stable'" in problem


def test_every_error_comes_at_once_with_exit_status_2(tmp_path):
    write_project(
        tmp_path,
        rccl="""
        backend: rccl
        on: push
        targets:
          - {runner: mi305, rocm: 7.2}
          - {runner: mi350, rocm: 7.2, pyton: 3.12}
          - {runner: mi350, cuda: 13.0}
        env: {A: 1, A: 2}
        stages:
          test: {run: x, timeout: soon, needs: build}
        """,
    )
    result = run_module("cclmatrix", "generate", cwd=tmp_path)
    lines = result.stderr.splitlines()
    assert result.returncode == 2
    assert [line.split(":")[1] for line in lines] == ["4", "5", "6", "7", "9", "9"]
    assert lines[0] == (
        "matrix/rccl.yaml:4:14: unknown runner 'mi305'. Did you mean 'mi350'? "
        "Runners are in matrix/project.yaml."
    )
    assert not (tmp_path / ".github").exists()

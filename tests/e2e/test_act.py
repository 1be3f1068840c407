"""The generated workflows execute. act exits 0 on a job that it skips, hence the evidence."""

import re
import shutil
import subprocess
import sys

import pytest
from support.act import run_workflows
from support.conda import conda_prefix, make_environment
from support.projects import REPOSITORY, write_project

pytestmark = pytest.mark.e2e

AWKWARD = 'a\'b "c" $(false) `false` \\n JSON'


@pytest.fixture(scope="module")
def wheelhouse(tmp_path_factory, distributions):
    folder = tmp_path_factory.mktemp("wheelhouse")
    wanted = [distributions["wheel"], "torch==2.13.0", "numpy", "build", "setuptools"]
    download = [sys.executable, "-m", "pip", "download", "--quiet", f"--dest={folder}", *wanted]
    subprocess.run(download, check=True, timeout=1200)
    return folder


def project_text(distributions, **runners):
    lines = "".join(f"  {name}: {runner}\n" for name, runner in runners.items())
    return f"tool: {distributions['wheel']}\nretry: {{attempts: 1}}\nrunners:\n{lines}"


def test_a_cpp_backend_is_built_handed_over_and_checked(tmp_path, wheelhouse, distributions):
    root = tmp_path / "repository"
    leftovers = shutil.ignore_patterns("build", "dist", ".cclmatrix", "*.egg-info")
    shutil.copytree(REPOSITORY / "examples/cpp-backend", root, ignore=leftovers)
    write_project(root, project_text(distributions, cpu="{labels: ubuntu-24.04}"))
    run = run_workflows(root, wheelhouse)

    build, test = "build-storeccl-2.13.0", "test-storeccl-2.13.0"
    assert run.status == 0
    assert list((run.artifacts / build).rglob("storeccl-*.whl"))
    assert run.report(build, "lock.json")["cache"] == {"tool": "ccache", "hits": 0, "misses": 1}
    assert list(tmp_path.glob(f"act/saved/ccache:{build}:*/*/*"))
    smoke = run.report(test, "reports/smoke.json")
    assert (smoke["status"], smoke["backend"], smoke["ranks"]) == ("passed", "storeccl", 3)
    assert smoke["cases"]["passed"] > 300
    assert f"`{build}`: passed" in run.output
    assert f"`{test}`: passed" in run.output


def test_both_test_infra_executors_hand_over_files_and_values(tmp_path, wheelhouse, distributions):
    environment = make_environment(tmp_path / "environment")
    root = write_project(
        tmp_path / "repository",
        project_text(
            distributions,
            v2="{executor: test-infra-v2, labels: linux.2xlarge}",
            v3="{executor: test-infra-v3, labels: mt-l-x86iavx512-8-64}",
        ),
        x="""
        backend: gloo
        on: push
        targets: {runner: [v2, v3], torch: preinstalled}
        env: {PATTERN: {var: PATTERN}, TOKEN: {secret: TOKEN}, NAME: {var: NAME}}
        prepare: conda activate "$NAME"
        stages:
          build:
            run: mkdir dist && printf %s "$PATTERN" | tee dist/pattern > dist/not-to-install.whl
            artifacts: dist/*
          test:
            needs: build
            smoke: {ranks: 2, cases: all_reduce}
            run: |
              cp "$CCL_ARTIFACTS/pattern" "$CCL_OUTPUT"
              [[ $ACTIVATED == yes ]]
              echo "the token is $TOKEN, of ${#TOKEN} letters"
        """,
    )
    labels = ("ubuntu-24.04", "linux.2xlarge", "mt-l-x86iavx512-8-64")
    values = [f"--var=PATTERN={AWKWARD}", "--secret=TOKEN=swordfish", f"--var=NAME={environment}"]
    values.append(f"--env=STAND_IN_CONDA={conda_prefix()}")
    (root / ".ci/docker").mkdir(parents=True)
    (root / ".ci/docker/build.sh").touch()
    run = run_workflows(root, wheelhouse, *values, labels=labels)

    assert run.status == 0
    for executor in ("v2", "v3"):
        job = f"test-x-preinstalled-{executor}"
        results = run.artifacts / job / job
        assert list((run.artifacts / job).iterdir()) == [results]
        assert len(list(run.artifacts.glob(f"build-*-{executor}/**/*.whl"))) == 1
        assert run.report(job, "reports/smoke.json")["cases"]["passed"] > 0
        assert (results / "output/pattern").read_text() == AWKWARD
        assert "the token is ***, of 9 letters" in (results / "job.log").read_text()
        assert f"`{job}`: passed" in run.output


def test_a_failing_rank_turns_the_gate_red(tmp_path, wheelhouse, distributions):
    root = write_project(
        tmp_path / "repository",
        project_text(distributions, cpu="{labels: ubuntu-24.04}"),
        x="""
        backend: gloo
        on: push
        targets: {runner: cpu, torch: preinstalled}
        stages:
          test:
            run: cclmatrix launch --ranks 3 --timeout 20 --json "$CCL_OUTPUT/launch.json" train.py
        """,
    )
    (root / "train.py").write_text(
        "import torch, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "assert dist.get_rank() != 2\n"
        "dist.all_reduce(torch.ones(1))\n"
    )
    run = run_workflows(root, wheelhouse)

    job = "test-x-preinstalled"
    assert run.status != 0
    assert f"`{job}`: failure" in run.output
    assert re.search(r"gate-x *\] .*Job failed", run.output)
    assert run.report(job, "output/launch.json")["diagnosis"]["culprits"] == [2]
    assert run.report(job, "lock.json")["format"] == 1

"""Jobs on two nodes of a real Slurm."""

import json
import os
import sys
from pathlib import Path

import pytest
from support.job_project import PROJECT, JobProject, eventually, read_until
from support.slurm import NODES, PARTITION, slurm

pytestmark = pytest.mark.e2e

JOB = "test-ci-preinstalled"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with slurm(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def project(cluster, tmp_path_factory):
    with_our_torch = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    return JobProject(
        tmp_path_factory.mktemp("my project"), cluster.env | with_our_torch, cluster.prefix
    )


def write_job(project, stage, flags="--exclusive", partition=PARTITION):
    runner = f"{{labels: hpc, launcher: slurm, partition: {partition}, launcher-flags: {flags}}}"
    project.write(
        f"""
        targets: [{{runner: hpc, torch: preinstalled}}]
        stages: {{test: {{nodes: 2, {stage}}}}}
        """,
        project=f"{PROJECT}  hpc: {runner}\n",
    )


def test_smoke_spans_the_nodes_and_a_script_starts_on_the_first(project, cluster):
    write_job(project, "smoke: {cases: all_reduce}, run: hostname > first; srun hostname > all")
    project.run(JOB)
    report = json.loads((project.results(JOB) / "reports/smoke.json").read_text())
    assert (report["status"], report["ranks"]) == ("passed", 4)
    assert (project.root / "first").read_text().split() == [NODES[0]]
    assert sorted((project.root / "all").read_text().split()) == list(NODES)
    eventually(lambda: not cluster.jobs())


@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_the_allocation_is_released_when_the_job_is_stopped(project, cluster, stop):
    write_job(project, "run: srun sh -c 'echo waiting; sleep 600'")
    with project.start(JOB) as job:
        read_until(job, "waiting")
        assert len(cluster.jobs()) == 1
        getattr(job, stop)()
        job.communicate()
    eventually(lambda: not cluster.jobs() and not cluster.job_processes())


def test_a_job_that_times_out_in_the_queue_leaves_it(project, cluster):
    write_job(project, "run: hostname, timeout: 15s", flags="--begin=now+1hour")
    assert "timed out in " in project.run(JOB, status=1)
    eventually(lambda: not cluster.jobs())


def test_slurms_refusal_is_quoted(project):
    write_job(project, "run: hostname", partition="absent")
    assert (
        "Invalid partition name" in project.run(JOB, status=1).partition("failed in allocation")[2]
    )

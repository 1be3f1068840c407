"""Jobs on two nodes of a real Slurm."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from support.job_project import PROJECT, JobProject, eventually, read_until
from support.slurm import NODES, PARTITION, slurm

pytestmark = pytest.mark.e2e

JOB = "test-ci-preinstalled"
SHOW_STEPS = """
import os, pathlib
from cclmatrix.jobs.host.slurm import allocate
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.jobs.process.supervisor import JobSupervisor
from cclmatrix.jobs.state.secrets import Secrets
from cclmatrix.matrix.load import load_plan

[job], here = load_plan().jobs.values(), pathlib.Path.cwd()
shell = Shell(JobSupervisor(Secrets(), 150), root=here, env=os.environ, scratch=here)
nodes = allocate(job, shell)
shell.run([*nodes.on_every_node, "sh", "-c", "echo $SLURMD_NODENAME sees $CUDA_VISIBLE_DEVICES"])
script = "echo script sees $CUDA_VISIBLE_DEVICES of $SLURM_GPUS_ON_NODE; srun echo a task"
shell.run([*nodes.on_first_node, "sh", "-c", script])
shell.supervisor.close()
"""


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


@pytest.mark.parametrize(
    ("flags", "gpus", "tasks"),
    [
        ("--gpus=8", 4, 2),
        ("--ntasks-per-node=4 --gpus-per-task=1", 4, 8),
        ("--gres=lscratch:100 --gres-flags=disable-binding -n 6", 2, 6),
    ],
)
def test_our_steps_get_every_gpu_and_a_scripts_srun_starts_what_sbatch_would(
    cluster, tmp_path, flags, gpus, tasks
):
    """In place of the smoke suite, which would want the GPUs to be real."""
    project = JobProject(tmp_path / "project", cluster.env, cluster.prefix)
    runner = f"{{labels: hpc, gpus: {gpus}, launcher: slurm, launcher-flags: '{flags}'}}"
    project.write(
        """
        targets: [{runner: hpc, cuda: 13.0, torch: none}]
        stages: {test: {nodes: 2, run: unused}}
        """,
        project=f"{PROJECT}  hpc: {runner}\n",
    )
    shown = cluster.run(sys.executable, "-c", SHOW_STEPS, cwd=project.root, timeout=200)
    assert shown.returncode == 0, shown.stdout + shown.stderr
    devices = ",".join(map(str, range(gpus)))
    assert sorted(re.findall(r"^(n\d) sees (.*)", shown.stdout, re.M)) == [
        (node, devices) for node in NODES
    ]
    assert f"script sees {devices} of {gpus}\n" in shown.stdout
    assert shown.stdout.count("a task\n") == tasks
    eventually(lambda: not cluster.jobs())


def test_tasks_that_srun_binds_to_one_gpu_each_know_it(cluster):
    program = "import os, cclmatrix.ranks.nodes.placement as p; print(p.detect(os.environ))"
    for flag, owns in (("--gpus-per-task=1", True), ("--gpus=2", False)):
        shown = cluster.run("srun", "-N1", "-n2", flag, sys.executable, "-c", program).stdout
        assert shown.count(f"owns_its_devices={owns}") == 2

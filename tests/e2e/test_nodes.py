"""`smoke` and `bench` over several hosts, under a real torchrun and a real Slurm."""

import json
import os
import sys
import time
from pathlib import Path

import pytest
from support.namespaces import INTERFACE, network, wait_until
from support.slurm import slurm

pytestmark = pytest.mark.e2e

TIMEOUT = 10
BUSY = ("--import=support.stalling", f"--timeout={TIMEOUT}")
SOME_CASES = ("--case=all_reduce-float32", "--case=send*")
TESTS = Path(__file__).parents[1]


def task(*arguments):
    """Each host works in a folder of its own, as if no file system were shared."""
    in_own_folder = 'mkdir -p "$(hostname)" && cd "$(hostname)" && exec "$@"'
    command = [sys.executable, "-m", "cclmatrix", *arguments, "--json=report.json", "--logs=logs"]
    return ["sh", "-c", in_own_folder, "sh", *command]


def environment(folder, **more):
    settings = {"GLOO_SOCKET_IFNAME": INTERFACE, "PYTHONPATH": str(TESTS), "TMPDIR": str(folder)}
    return {**os.environ, **settings, "READY_FOLDER": str(folder), **more}


def reports(folder):
    return {path.parent.name: json.loads(path.read_text()) for path in folder.glob("*/report.json")}


def blame(report):
    return tuple(report["diagnosis"][name] for name in ("kind", "culprits", "hosts"))


def wait_until_busy(folder, ranks):
    wait_until(lambda: len(list(folder.glob("rank-*"))) == ranks, "the ranks to start")


def torchrun(net, folder, command, *, each=1, **env):
    first = next(iter(net.hosts.values()))
    flags = [f"--nnodes={len(net.hosts)}", f"--nproc-per-node={each}", "--no-python"]
    flags += [f"--master-addr={first.address}", "--master-port=29500", "--"]
    return {
        name: host.start(
            [
                sys.executable,
                "-m",
                "torch.distributed.run",
                f"--node-rank={index}",
                *flags,
                *command,
            ],
            cwd=folder,
            env=environment(folder, **env),
        )
        for index, (name, host) in enumerate(net.hosts.items())
    }


def finish(net, agents):
    for agent in agents.values():
        agent.wait(120)
    wait_until(lambda: not any(host.processes() for host in net.hosts.values()), "the end", 5)


def seconds_until_report(folder, *hosts):
    began = time.monotonic()
    wait_until(lambda: all((folder / host / "report.json").exists() for host in hosts), "a report")
    return time.monotonic() - began


def test_torchrun_with_a_task_for_each_rank(tmp_path):
    with network("a", "b") as net:
        agents = torchrun(net, tmp_path, task("smoke", *SOME_CASES), each=2)
        finish(net, agents)
    assert [agent.returncode for agent in agents.values()] == [0, 0]
    ((host, report),) = reports(tmp_path).items()
    assert (host, report["status"], report["ranks"]) == ("a", "passed", 4)
    assert report["cases"]["passed"] > 0
    assert [node["host"] for node in report["nodes"]] == ["a", "a", "b", "b"]


@pytest.mark.parametrize(("lost", "ranks", "survivor"), [("a", [0, 1], "b"), ("b", [2, 3], "a")])
def test_torchrun_with_a_node_killed(tmp_path, lost, ranks, survivor):
    with network("a", "b") as net:
        agents = torchrun(net, tmp_path, task("smoke", "--ranks=4", *BUSY))
        wait_until_busy(tmp_path, 4)
        net.hosts[lost].kill()
        assert seconds_until_report(tmp_path, survivor) < TIMEOUT + 3
        finish(net, agents)
    assert agents[survivor].returncode != 0
    assert blame(reports(tmp_path)[survivor]) == ("lost-node", ranks, [lost])
    summary = reports(tmp_path)[survivor]["diagnosis"]["summary"]
    assert f"lost contact with ranks {ranks[0]}, {ranks[1]} on {lost}" in summary


def test_of_three_nodes_the_second_takes_over_from_the_first(tmp_path):
    with network("a", "b", "c") as net:
        agents = torchrun(net, tmp_path, task("smoke", *BUSY))
        wait_until_busy(tmp_path, 3)
        net.hosts["a"].kill()
        finish(net, agents)
    ((host, report),) = reports(tmp_path).items()
    assert (host, blame(report)) == ("b", ("lost-node", [0], ["a"]))
    assert report["diagnosis"]["text"].count("no contact") == 1


def test_torchrun_with_the_link_cut(tmp_path):
    with network("a", "b") as net:
        agents = torchrun(net, tmp_path, task("smoke", *BUSY))
        wait_until_busy(tmp_path, 2)
        net.cut("b")
        assert seconds_until_report(tmp_path, "a", "b") < TIMEOUT + 3
        finish(net, agents)
    found = {host: blame(report) for host, report in reports(tmp_path).items()}
    assert found == {"a": ("lost-node", [1], ["b"]), "b": ("lost-node", [0], ["a"])}


@pytest.fixture
def cluster(tmp_path_factory):
    with slurm(tmp_path_factory.mktemp("slurm")) as running:
        yield running


def srun(cluster, folder, command, *, each=1, **env):
    return cluster.network.hosts["login"].start(
        ["srun", "--nodes=2", f"--ntasks-per-node={each}", "--no-kill", *command],
        cwd=folder,
        env={**cluster.env, **environment(folder, **env)},
    )


def test_srun_with_a_task_for_each_node(cluster, tmp_path):
    assert srun(cluster, tmp_path, task("smoke", "--ranks=4", *SOME_CASES)).wait(120) == 0
    ((host, report),) = reports(tmp_path).items()
    assert (host, report["status"]) == ("n1", "passed")
    assert {node["host"]: node["ranks"] for node in report["nodes"]} == {"n1": [0, 1], "n2": [2, 3]}
    assert cluster.job_processes() == []


def test_srun_bench_with_a_task_for_each_rank(cluster, tmp_path):
    assert srun(cluster, tmp_path, task("bench", "-b8", "-e64", "-n2"), each=2).wait(120) == 0
    ((host, report),) = reports(tmp_path).items()
    assert (host, report["status"], report["ranks"]) == ("n1", "passed", 4)


def test_srun_with_another_torch_on_one_node(cluster, tmp_path):
    (tmp_path / "upgraded.py").write_text(
        "import socket, torch\nif socket.gethostname() == 'n2': torch.__version__ = '9.9'"
    )
    step = srun(cluster, tmp_path, task("smoke", "--import=upgraded"), PYTHONPATH=str(tmp_path))
    assert step.wait(120) == 1
    ((_, report),) = reports(tmp_path).items()
    assert blame(report) == ("versions", [0, 1], ["n1", "n2"])
    assert "rank 1 on n2 has torch 9.9" in report["diagnosis"]["summary"]


def test_srun_names_the_host_of_a_rank_that_hangs(cluster, tmp_path):
    step = srun(cluster, tmp_path, task("smoke", "--ranks=4", *BUSY), SLEEPING_RANK="3")
    assert step.wait(120) == 1
    report = reports(tmp_path)["n1"]
    assert blame(report) == ("hang", [3], ["n2"])
    assert "rank 3 on n2 did not reach barrier #2" in report["diagnosis"]["summary"]
    assert "stalling.py:" in report["diagnosis"]["text"].splitlines()[-1]
    assert cluster.job_processes() == []


@pytest.mark.parametrize("fault", ["first node killed", "link cut"])
def test_srun_loses_a_node(cluster, tmp_path, fault):
    step = srun(cluster, tmp_path, task("smoke", *BUSY))
    try:
        wait_until_busy(tmp_path, 2)
        cluster.network.cut("n1") if fault == "link cut" else cluster.network.hosts["n1"].kill()
        assert seconds_until_report(tmp_path, "n2") < TIMEOUT + 3
        wait_until(lambda: not cluster.job_processes(), "the tasks to end", 10)
    finally:
        step.kill()  # srun itself waits for as long as Slurm's own timeouts
        step.wait()
    assert blame(reports(tmp_path)["n2"]) == ("lost-node", [0], ["n1"])

"""`cclmatrix watch` under the real launchers, test harnesses and schedulers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.job_project import JobProject
from support.namespaces import INTERFACE, network
from support.slurm import slurm
from support.watching import FAULT, WATCH, run_watch

pytestmark = pytest.mark.e2e

TIMEOUT = "--timeout=10"  # also for the ranks of a world to import torch, on a busy machine
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
LAST_RANK_HANGS = f"""
import os, sys, time, torch, torch.distributed as dist

if "RANK" not in os.environ:
    os.environ.update(RANK=os.environ["SLURM_PROCID"], WORLD_SIZE=os.environ["SLURM_NTASKS"])
dist.init_process_group("gloo")
dist.all_reduce(torch.ones(4))
if dist.get_rank() == dist.get_world_size() - 1 and "healthy" not in sys.argv:
    time.sleep(999)  {FAULT}
dist.barrier()
"""
SPAWN = """
import sys, torch, torch.distributed as dist

def work(rank, store):
    if rank == 1:
        raise KeyError("no such shard")
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)

def late(rank, store):
    import os, time
    while rank == 1 and not os.path.exists("store"):  # until rank 0 is in the rendezvous
        time.sleep(0.1)
    work(rank, store)

if __name__ == "__main__":
    torch.multiprocessing.spawn(late, (f"file://{sys.argv[1]}/store",), nprocs=2)
"""
EVERY_RANK_RUNS_PYTEST = """
import pytest, torch, torch.distributed as dist

@pytest.fixture(scope="session", autouse=True)
def group():
    dist.init_process_group("gloo")
    yield
    dist.barrier()
    dist.destroy_process_group()

def test_sum():
    dist.all_reduce(torch.ones(4))
"""
TORCH_HARNESSES = f"""
import time, pytest, torch, torch.distributed as dist
from torch.distributed.tensor import Shard, distribute_tensor
from torch.testing._internal.common_distributed import MultiProcessTestCase
from torch.testing._internal.distributed._tensor.common_dtensor import DTensorTestBase, with_comms

class TestPlain(MultiProcessTestCase):
    world_size = 2

    def setUp(self):
        super().setUp()
        self._spawn_processes()

    def test_hang(self):
        store = dist.FileStore(self.file_name, 2)
        dist.init_process_group("gloo", store=store, rank=self.rank, world_size=2)
        if self.rank == 1:
            time.sleep(999)  {FAULT}
        dist.barrier()

@pytest.mark.ranks(2)
class TestMarked(MultiProcessTestCase):
    def test_refused(self):
        pass

class TestDTensor(DTensorTestBase):
    world_size = 2

    @with_comms
    def test_gather(self):
        shards = distribute_tensor(torch.arange(4), self.build_device_mesh(), [Shard(0)])
        self.assertEqual(shards.full_tensor(), torch.arange(4))

    @with_comms
    def test_skip(self):
        self.skipTest("not today")
"""
ACCELERATE = f"""
import time, torch
from accelerate import Accelerator

accelerator = Accelerator(cpu=True)
if accelerator.process_index == 1:
    time.sleep(999)  {FAULT}
accelerator.reduce(torch.ones(1))
"""
LIGHTNING = f"""
import time, lightning, torch

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch, index):
        if self.global_rank == 1 and index == 2:
            time.sleep(999)  {FAULT}
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(16, 2)))
"""


def test_a_shell_script_with_several_launchers(tmp_path):
    script = """
        torchrun --standalone --nproc-per-node 2 --tee 3 --log-dir out -m pytest -q test_sum.py
        python spawn.py "$PWD"
        echo the script went on
    """
    files = {"run.sh": script, "test_sum.py": EVERY_RANK_RUNS_PYTEST, "spawn.py": SPAWN}
    run = run_watch(tmp_path, files, "--", "sh", "run.sh")
    assert run.verdicts == [None, ("exception", [1])]
    assert "no such shard" in run.report["diagnosis"]["summary"]
    assert (run.stdout.count("1 passed"), "the script went on" in run.stdout) == (2, True)


def test_torchs_harnesses_side_by_side_under_xdist(tmp_path):
    files = {"test_them.py": TORCH_HARNESSES}
    run = run_watch(tmp_path, files, "--timeout=5", "--", "pytest", "-q", "--numprocesses=2")
    tests = [world["test"].rpartition("::")[2] for world in run.report["worlds"]]
    verdicts = dict(zip(tests, run.verdicts, strict=True))
    assert verdicts == {"test_hang": ("hang", [1]), "test_gather": None, "test_skip": None}
    assert "1 failed, 1 passed, 1 skipped" in run.stdout
    assert "mark.ranks cannot go on a MultiProcessTestCase" in run.stdout
    assert run.blamed_line().endswith(FAULT)


@pytest.mark.parametrize(
    ("source", "command"),
    [
        # --multi_gpu is what makes accelerate start several processes, also on CPUs.
        (ACCELERATE, "accelerate launch --multi_gpu --num_processes=2 --main_process_port=29671"),
        (LIGHTNING, "python"),
    ],
    ids=["accelerate", "lightning"],
)
def test_a_frameworks_own_launcher(tmp_path, source, command):
    arguments = ["--timeout=5", "--", *command.split(), "train.py"]
    run = run_watch(tmp_path, {"train.py": source}, *arguments)
    assert (run.verdicts, run.status) == ([("hang", [1])], 1)
    assert run.blamed_line().endswith(FAULT)


def start_torchruns(net, folder, watched, *arguments):
    (folder / "train.py").write_text(LAST_RANK_HANGS)
    first = next(iter(net.hosts.values()))
    flags = ["--nnodes=2", "--nproc-per-node=1", f"--master-addr={first.address}"]
    started = {}
    for index, (name, host) in enumerate(net.hosts.items()):
        command = [*TORCHRUN, *flags, f"--node-rank={index}", "train.py", *arguments]
        watch = [*WATCH, TIMEOUT, f"--json={name}.json", "--"] if name in watched else []
        started[name] = host.start(
            [*watch, *command],
            cwd=folder,
            env={**os.environ, "GLOO_SOCKET_IFNAME": INTERFACE, "TMPDIR": str(folder)},
            stderr=subprocess.PIPE,
            text=True,
        )
    return {
        name: (each.communicate(timeout=180)[1], each.returncode) for name, each in started.items()
    }


def test_two_machines_give_one_diagnosis(tmp_path):
    with network("alpha", "beta") as net:
        ended = start_torchruns(net, tmp_path, ["alpha", "beta"])
    assert [status for _, status in ended.values()] == [1, 1]
    assert ["did not reach barrier" in stderr for stderr, _ in ended.values()] == [True, False]
    diagnosis = json.loads((tmp_path / "alpha.json").read_text())["diagnosis"]
    assert (diagnosis["culprits"], diagnosis["hosts"]) == ([1], ["beta"])


def test_a_machine_without_a_watch_is_a_blind_spot_and_no_failure(tmp_path):
    with network("alpha", "beta") as net:
        stderr, status = start_torchruns(net, tmp_path, ["alpha"], "healthy")["alpha"]
    assert (status, "cannot reach the other machines" in stderr) == (0, True)


def test_under_srun(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    (folder / "train.py").write_text(LAST_RANK_HANGS)
    with slurm(folder) as cluster:
        store = {"MASTER_ADDR": cluster.network.hosts["n1"].address, "MASTER_PORT": "29500"}
        command = [*WATCH, TIMEOUT, "--json=report.json", "--", sys.executable, "train.py"]
        done = cluster.run("srun", "--nodes=2", "--ntasks=2", *command, env=store, cwd=folder)
    assert (done.returncode, done.stderr.count("did not reach barrier")) == (1, 1), done.stderr
    diagnosis = json.loads((folder / "report.json").read_text())["diagnosis"]
    assert (diagnosis["culprits"], diagnosis["hosts"]) == ([1], ["n2"])


def test_the_matrix_key_watches_a_script_that_replaces_pythonpath(tmp_path):
    project = JobProject(tmp_path, {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"})
    project.write("""
        targets: [{runner: cpu, torch: preinstalled}]
        env: {GLOO_SOCKET_IFNAME: lo}
        stages:
          test:
            watch: {timeout: 10s}
            run:
              - export RANKS=2
              - PYTHONPATH=src python -m torch.distributed.run --standalone
                --nproc-per-node "$RANKS" train.py
    """)
    (tmp_path / "train.py").write_text(LAST_RANK_HANGS)
    output = project.run("test-ci-preinstalled", status=1)
    assert "rank 1 did not reach barrier" in project.lock("test-ci-preinstalled")["failure"]
    assert "no torch.distributed world" not in output

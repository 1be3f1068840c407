"""`cclmatrix watch` around real commands. tests/e2e/test_watch.py has the slower launchers."""

import os
import signal
import sys

import pytest
from support.job_project import is_running, read_until
from support.watching import FAULT, finish_watch, run_watch, start_watch

# One import of torch, and then a world for each function, as a test suite has.
SUITE = f"""
import multiprocessing, os, signal, sys, tempfile, time
import torch, torch.distributed as dist

def join(rank, store, size=3):
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=size)

def healthy(rank, store):
    join(rank, store)
    dist.all_reduce(torch.ones(4))

def hangs(rank, store):
    join(rank, store)
    if rank == 1:
        time.sleep(999)  {FAULT}
    dist.all_reduce(torch.ones(4))

def disagrees(rank, store):
    join(rank, store)
    dist.all_reduce(torch.ones(4).int() if rank == 2 else torch.ones(4))  {FAULT}

def raises(rank, store):
    join(rank, store)
    assert rank != 2, "the shard is wrong"  {FAULT}
    dist.barrier()

def is_killed(rank, store):
    join(rank, store)
    dist.barrier()
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    dist.barrier()

def is_stopped(rank, store):
    join(rank, store)
    dist.barrier()
    if rank == 0:
        os.kill(os.getpid(), signal.SIGSTOP)
    dist.barrier()

def exits(rank, store):
    join(rank, store)
    dist.barrier()
    if rank == 0:
        sys.exit(7)  {FAULT}
    dist.barrier()

def never_joins(rank, store):
    if rank == 2:
        time.sleep(999)
    join(rank, store)

def fails_after_its_world(rank, store):
    healthy(rank, store)
    dist.barrier()
    dist.destroy_process_group()
    sys.exit(rank)

def shrinks(rank, store):
    for turn, size in enumerate([3, 2, 3]):
        if rank < size:
            join(rank, store + str(turn), size)
            dist.all_reduce(torch.ones(turn + 1))
            dist.barrier()
            dist.destroy_process_group()

def is_ended_by_its_parent(rank, store):
    healthy(rank, store)
    os.write(ready, b".")
    time.sleep(999)

waiting, ready = os.pipe()
for name in sys.argv[1:]:
    store = f"file://{{tempfile.mkdtemp(dir='.')}}/store".replace("//.", f"//{{os.getcwd()}}")
    context = torch.multiprocessing.start_processes(
        globals()[name], (store,), nprocs=3, join=False, start_method="fork"
    )
    if name == "is_ended_by_its_parent":
        for _ in range(3):
            os.read(waiting, 1)
        context.processes[0].terminate()
    try:
        while not context.join():
            pass
    except Exception:
        print(name, "failed")
"""
VERDICTS = {
    "healthy": [None],
    "hangs": [("hang", [1])],
    "disagrees": [("mismatch", [2])],
    "raises": [("exception", [2])],
    "is_killed": [("killed", [1])],
    "is_stopped": [("stopped", [0])],
    "exits": [("exit", [0])],
    "never_joins": [("never-joined", [2])],
    "fails_after_its_world": [None],
    "is_ended_by_its_parent": [None],
    "shrinks": [None, None, None],
}
RESTARTS = f"""
import os, torch, torch.distributed as dist

attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
store = dist.PrefixStore(attempt, dist.TCPStore("localhost", int(os.environ["MASTER_PORT"])))
dist.init_process_group("gloo", store=store, rank=int(os.environ["RANK"]), world_size=2)
if attempt == "0" and dist.get_rank() == 1:
    raise ValueError("the first attempt fails")  {FAULT}
dist.barrier()
# The ranks share a pipe and are unbuffered, so the pieces of a `print` could interleave.
os.write(1, f"finished attempt {{attempt}}\\n".encode())
"""
ALONE = """
import contextlib, torch.distributed as dist

with contextlib.suppress(ValueError):
    dist.init_process_group("gloo")  # torch refuses this, so there is no world to miss
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
raise SystemExit(5)
"""
COUNTS_SIGNALS = """
import signal, sys, time

got = []
for number in (signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda number, _: got.append(signal.Signals(number).name))
print("ready", flush=True)
while not got:
    time.sleep(0.01)
time.sleep(1)
print(*got)
"""


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    command = [sys.executable, "suite.py", *VERDICTS]
    return run_watch(folder, {"suite.py": SUITE}, "--timeout=3", "--junit=junit.xml", *command)


def test_each_world_gets_its_own_verdict_and_the_next_one_runs(suite):
    assert suite.verdicts == [verdict for each in VERDICTS.values() for verdict in each]
    assert (suite.status, suite.report["exit_status"]) == (1, 0)
    assert "hangs failed" in suite.stdout
    assert (suite.report["blind_spots"], suite.report["warnings"]) == ([], [])


@pytest.mark.parametrize("name", ["hangs", "disagrees", "raises", "exits"])
def test_the_users_own_line_is_named(suite, name):
    diagnosis = suite.report["worlds"][list(VERDICTS).index(name)]["diagnosis"]
    assert suite.blamed_line(diagnosis).endswith(FAULT)
    assert diagnosis["text"] in suite.stderr


def test_the_report_leads_with_the_first_diagnosis_and_keeps_its_stacks(suite):
    report = suite.report
    assert (report["status"], report["diagnosis"]["kind"]) == ("failed", "hang")
    assert (report["backend"], report["ranks"]) == ("gloo", 3)
    assert "in hangs" in (suite.folder / report["logs"] / "rank-1.stack").read_text()
    assert "the shard is wrong" in (suite.folder / "junit.xml").read_text()


def test_torchrun_restarts_its_ranks_and_the_failure_is_still_reported(tmp_path):
    torchrun = ["torchrun", "--standalone", "--nproc-per-node=2", "--max-restarts=1"]
    run = run_watch(tmp_path, {"train.py": RESTARTS}, "--", *torchrun, "train.py")
    assert run.verdicts == [("exception", [1]), None]
    assert run.blamed_line().endswith(FAULT)
    assert (run.stdout.splitlines().count("finished attempt 1"), run.status) == (2, 1)


@pytest.mark.parametrize(("script", "status"), [("exit 0", 0), ("exit 7", 7), ("kill -9 $$", 137)])
def test_a_command_without_a_world_keeps_its_status_and_says_so(tmp_path, script, status):
    run = run_watch(tmp_path, {}, "--", "sh", "-c", f"echo mine; {script}")
    assert (run.status, run.stdout, run.report["worlds"]) == (status, "mine\n", [])
    assert "no torch.distributed world appeared" in run.stderr


def test_a_command_that_is_itself_the_only_rank_keeps_its_status(tmp_path):
    run = run_watch(tmp_path, {"alone.py": ALONE}, sys.executable, "alone.py")
    assert (run.status, run.verdicts, run.report["blind_spots"]) == (5, [None], [])


def test_a_command_that_does_not_exist_is_bad_input(tmp_path):
    process = start_watch(tmp_path, {}, "--", "torchrn")
    assert ("cannot run torchrn" in process.communicate()[1], process.returncode) == (True, 2)


def test_the_deadline_ends_all_that_the_command_started(tmp_path):
    run = run_watch(tmp_path, {}, "--deadline=1", "--", "sh", "-c", "sleep 999 & echo $!; wait")
    assert (run.status, run.report["diagnosis"]["kind"]) == (1, "deadline")
    assert not is_running(run.stdout)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_command_once(tmp_path, send, number):
    files = {"count.py": COUNTS_SIGNALS}
    process = start_watch(tmp_path, files, sys.executable, "count.py", start_new_session=True)
    read_until(process, "ready")
    send(process.pid, number)
    run = finish_watch(tmp_path, process)
    assert (run.stdout.split(), run.status) == ([number.name], 0)

"""`cclmatrix launch` as a process of its own."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.namespaces import wait_until
from support.scripts import JOIN, write_script

from cclmatrix.cli import main

LAUNCH = [sys.executable, "-m", "cclmatrix", "launch"]
FOR_EVER = """
import subprocess
daemon = subprocess.Popen(["sleep", "999"], start_new_session=True)
dist.barrier()
sys.stdout.write(f"pids {os.getpid()} {os.getppid()} {daemon.pid}\\n")
time.sleep(999)
"""
SAVES_ON_SIGTERM = """
def on_signal(number, _):
    os.write(1, f"{signal.Signals(number).name}\\n".encode())
    if number == signal.SIGTERM:
        time.sleep(3)
        os.write(1, b"saved\\n")
        sys.exit()

signal.signal(signal.SIGUSR1, on_signal)
signal.signal(signal.SIGTERM, on_signal)
os.write(1, f"{hash('layer')}\\n".encode())
while True:
    time.sleep(0.1)
"""
STARTS_A_WORLD = """
def work(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    time.sleep(999 * rank)
    dist.all_reduce(t)

torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
"""


def start(folder, *arguments):
    return subprocess.Popen(
        [*LAUNCH, *map(str, arguments)],
        cwd=folder,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "TMPDIR": str(folder)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def is_running(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def test_two_runs_at_once_and_their_reports(tmp_path):
    write_script(tmp_path, "dist.all_reduce(t)\nprint(sys.argv[1:], t[0].item())", name="good.py")
    write_script(tmp_path, "dist.all_reduce(t.int() if rank == 1 else t)", name="bad.py")
    good = start(tmp_path, "--ranks=2", "--json=out/good.json", "good.py", "--ranks=9")
    bad = start(tmp_path, "--ranks=3", "--json=out/bad.json", "--junit=bad.xml", "bad.py")
    assert (good.communicate()[0].count("['--ranks=9'] 2.0"), good.returncode) == (2, 0)
    shown = bad.communicate()[1]
    assert bad.returncode == 1

    passed, failed = (json.loads((tmp_path / f"out/{n}.json").read_text()) for n in ("good", "bad"))
    expected = {"format": 1, "status": "passed", "backend": "gloo", "ranks": 2, "diagnosis": None}
    assert expected.items() <= passed.items()
    assert passed["cases"] == {"passed": 1, "failed": 0, "unsupported": 0}
    assert (failed["status"], failed["diagnosis"]["culprits"]) == ("failed", [1])
    assert failed["diagnosis"]["text"] in shown
    assert "dtype int32" in (tmp_path / "bad.xml").read_text()
    assert list(tmp_path.glob("cclmatrix-*")) == [Path(failed["logs"])]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_a_signal(tmp_path, number):
    run = start(tmp_path, "--ranks=2", write_script(tmp_path, FOR_EVER))
    lines = (line.split() for line in run.stdout if line.startswith("pids"))
    pids = next(lines)[1:] + next(lines)[1:]
    run.send_signal(number)
    shown = run.communicate()[1]
    wait_until(lambda: not any(map(is_running, pids)), "every process to end", seconds=20)
    if number != signal.SIGKILL:
        assert run.returncode == 128 + number
        assert f"interrupted by {number.name}" in shown
        assert "now at train.py:" in shown


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["absent.py"], 2, "absent.py: no such script"),
        (["--ranks=0", __file__], 2, "--ranks"),
        (["--timeout=nan", __file__], 2, "--timeout"),
        (["--deadline=-1", __file__], 2, "--deadline"),
        (["--json", f"{__file__}/report.json", __file__], 2, "--json"),
        (["--deadline=0.05", __file__], 1, "passed while importing torch"),
        (["--python=absent", __file__], 2, "--python absent: no such program"),
        (["--python=false", __file__], 3, "cannot look at this machine"),
    ],
)
def test_bad_input(arguments, status, cause):
    result = CliRunner().invoke(main, ["launch", *arguments])
    assert (result.exit_code, cause in result.output) == (status, True), result.output


def test_torchruns_other_flags_are_answered_with_the_watch_line():
    flags = ["--timeout", "5", "--ranks=2", "--nnodes", "2", "--no-python", "--max_restarts=3"]
    result = CliRunner().invoke(main, ["launch", *flags, "train.py", "--json", "my file"])
    assert result.exit_code == 2
    assert result.output.splitlines()[-1].strip() == (
        "cclmatrix watch --timeout 5 -- torchrun --nproc-per-node=2 --nnodes 2 --no-python "
        "--max_restarts=3 train.py --json 'my file'"
    )


def test_ranks_have_two_hash_seeds_get_signals_and_have_time_to_save(tmp_path):
    write_script(tmp_path, SAVES_ON_SIGTERM)
    launch = start(tmp_path, "--standalone", "--nproc-per-node=2", "train.py")
    assert launch.stdout.readline() != launch.stdout.readline()
    launch.send_signal(signal.SIGUSR1)
    assert [launch.stdout.readline() for _ in range(2)] == ["SIGUSR1\n"] * 2
    launch.send_signal(signal.SIGTERM)
    assert launch.stdout.read().split() == ["SIGTERM", "SIGTERM", "saved", "saved"]
    assert ("interrupted by SIGTERM" in launch.communicate()[1], launch.returncode) == (True, 143)


def test_a_world_that_the_script_starts_itself_is_watched(tmp_path):
    write_script(tmp_path, STARTS_A_WORLD, join=False)
    launch = start(tmp_path, "--ranks=1", "--timeout=2", "--json=report.json", "train.py")
    assert "rank 1 did not reach all_reduce" in launch.communicate()[1]
    report = json.loads((tmp_path / "report.json").read_text())
    assert (launch.returncode, report["diagnosis"]["culprits"], len(report["worlds"])) == (
        1,
        [1],
        1,
    )


def test_a_blind_watch_is_a_warning_a_field_and_in_a_job_a_failure(tmp_path, monkeypatch):
    monkeypatch.setenv("CCL_JOB", "test-gloo")
    body = "del torch._C._distributed_c10d.Backend._get_sequence_number_for_group\n"
    write_script(tmp_path, f"{body}{JOIN}dist.all_reduce(t)", join=False)
    launch = start(tmp_path, "--ranks=1", "--json=report.json", "train.py")
    assert ("warning: The watch cannot" in launch.communicate()[1], launch.returncode) == (True, 1)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["diagnosis"]["kind"], len(report["blind_spots"])) == ("blind", 1)


def test_a_python_without_torch(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    result = CliRunner().invoke(main, ["launch", f"--python={tmp_path}/bin/python", __file__])
    assert result.exit_code == 3
    assert "cannot import torch" in result.output

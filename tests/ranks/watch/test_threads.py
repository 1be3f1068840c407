"""Side threads, worker processes, memory, and ranks that do nothing."""

import re

import pytest
from support.scripts import SHORT, line_of, run_script, verdict

LISTENER = """
import threading
control = dist.new_group()
listener = threading.Thread(target=dist.recv, args=(t.clone(), 0, control), name="listener")
if rank == 1:
    listener.start()
"""


def test_a_thread_that_waits_while_its_rank_goes_on_is_no_hang(tmp_path):
    body = f"""{LISTENER}
for _ in range(35):
    dist.all_reduce(t)
    time.sleep(0.1)
dist.send(t, 1, control) if rank == 0 else listener.join()
"""
    assert verdict(run_script(tmp_path, body, ranks=2, timeout=2.5)) is None


def test_a_thread_that_its_rank_waits_for_is_named(tmp_path):
    body = f"{LISTENER}    listener.join()\ntime.sleep(99)"
    outcome = run_script(tmp_path, body, ranks=2, timeout=SHORT)
    assert verdict(outcome) == ("hang", [0], False)
    row, main = outcome.diagnosis.text.splitlines()[1:3]
    assert "waiting in thread 'listener', at " in row
    assert f"train.py:{line_of(tmp_path, 'listener.start')} " in row
    assert f"train.py:{line_of(tmp_path, 'listener.join')} " in main


def test_a_late_rank_is_not_excused_by_its_listener(tmp_path):
    body = f"{LISTENER}    time.sleep(99)\ndist.barrier()"
    assert verdict(run_script(tmp_path, body, ranks=2, timeout=SHORT)) == ("hang", [1], False)


def test_a_stuck_loader_worker_is_shown(tmp_path):
    body = """
    class Data(torch.utils.data.Dataset):
        def __getitem__(self, index):
            if (rank, index) == (1, 3):
                time.sleep(99)
            return t
    for batch in torch.utils.data.DataLoader(Data(), sampler=range(4), num_workers=2):
        dist.all_reduce(batch)
    """
    outcome = run_script(tmp_path, body, ranks=2, timeout=2)
    assert verdict(outcome) == ("hang", [1], False)
    (row,) = (line for line in outcome.diagnosis.text.splitlines() if " worker " in line)
    assert "its DataLoader worker 1 is at " in row
    assert row.endswith(f"train.py:{line_of(tmp_path, 'sleep')} in __getitem__")
    assert "in __getitem__" in (outcome.logs / "rank-1.stack").read_text()


def test_an_idle_world_is_described_once_and_goes_on(tmp_path, capfd):
    body = """
    import threading
    def upload():
        time.sleep(4)
    if rank == 0:
        threading.Thread(target=upload, name="uploader").start()
    """
    assert verdict(run_script(tmp_path, body, ranks=2, timeout=SHORT)) is None
    notice = capfd.readouterr().err
    assert notice.count("no rank has moved or used the CPU for 1 s") == 1
    assert "its program has ended, but a thread keeps it from exiting" in notice
    assert "its thread 'uploader' is at " in notice
    assert f"train.py:{line_of(tmp_path, 'sleep')} in upload" in notice


def test_a_sigkill_comes_with_the_ranks_memory(tmp_path):
    body = """
    if rank == 1:
        ballast = torch.ones(2**26)
        time.sleep(1)
        os.kill(os.getpid(), signal.SIGKILL)
    dist.barrier()
    """
    text = run_script(tmp_path, body, ranks=2).diagnosis.text
    held = re.search(r"it last held (\d+) MiB of memory", text)
    assert int(held[1]) > 256
    assert "OOM" in text


PATIENT = """
from datetime import timedelta
dist.init_process_group("gloo", timeout=timedelta(hours=2))
time.sleep(2.5 * rank)
dist.barrier()
time.sleep(99 * rank)
dist.barrier(dist.new_group())
"""


@pytest.mark.parametrize("timeout_given", [False, True])
def test_the_scripts_own_timeout_wins_over_our_default_alone(tmp_path, timeout_given):
    outcome = run_script(
        tmp_path, PATIENT, ranks=2, join=False, timeout=SHORT, timeout_given=timeout_given
    )
    assert verdict(outcome) == ("hang", [1], False)
    assert outcome.diagnosis.operation == ("barrier" if timeout_given else "new_group")
    overruled = "--timeout 1 overruled the script's own timeout of 7200 s"
    assert (overruled in outcome.diagnosis.text) == timeout_given

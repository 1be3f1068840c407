"""The cause is named at the user's own line, however far from it the symptom is."""

import pytest
from support.scripts import HAS_RECORDER, SHORT, line_of, run_script, verdict

from cclmatrix.ranks.watch.sites import Site, users_site


def place(folder, text):
    return f"train.py:{line_of(folder, text)}"


@pytest.fixture(autouse=True)
def in_the_scripts_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.skipif(not HAS_RECORDER, reason="this torch's Gloo has no Flight Recorder")
@pytest.mark.parametrize(
    ("ranks", "culprit", "usual", "odd"),
    [
        (4, 1, "dist.all_reduce(torch.ones(1))", "WORLD.allreduce([torch.ones(4096)]).wait()"),
        (
            3,
            2,
            "WORLD.allreduce([torch.ones(1)]).wait()",
            "WORLD.allreduce([torch.ones(4096)]).wait()",
        ),
    ],
)
def test_a_rank_that_gloo_aborts_still_votes(tmp_path, ranks, culprit, usual, odd):
    body = f"WORLD = dist.group.WORLD\nif rank == {culprit}:\n  {odd} # odd\nelse:\n  {usual}"
    outcome = run_script(tmp_path, body, ranks=ranks)
    assert verdict(outcome) == ("mismatch", [culprit], False), outcome.diagnosis.text
    assert outcome.diagnosis.line == line_of(tmp_path, "# odd")


@pytest.mark.parametrize(
    ("raisers", "others"),
    [([1], "dist.all_reduce(t)"), ([0, 2], "dist.all_reduce(t)"), ([1], "dist.recv(t, 1)")],
)
def test_an_error_on_its_way_through_a_barrier(tmp_path, raisers, others):
    body = f"""
    try:
        if rank in {raisers}:
            raise ValueError("corrupt shard")
        {others}
    finally:
        dist.barrier()
    """
    outcome = run_script(tmp_path, body, ranks=3, timeout=SHORT if "recv" in others else 60)
    assert verdict(outcome) == ("exception", raisers, False), outcome.diagnosis.text
    assert outcome.diagnosis.summary.endswith("raised ValueError: corrupt shard")
    assert outcome.diagnosis.line == line_of(tmp_path, "raise ValueError")
    assert "corrupt shard" in outcome.diagnosis.traceback


def test_an_error_that_the_script_turns_into_an_exit_status(tmp_path):
    body = """
    try:
        [0, 1][rank]
        dist.all_reduce(t)
    except Exception:
        sys.exit(1)
    """
    outcome = run_script(tmp_path, body, ranks=3)
    assert verdict(outcome) == ("exception", [2], False), outcome.diagnosis.text
    assert outcome.diagnosis.line == line_of(tmp_path, "[0, 1][rank]")


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("{}['label']", "KeyError: 'label'"),
        # Torch cannot make this type from a message, and raises RuntimeError in its place.
        ("b'\\xff'.decode('ascii')", "UnicodeDecodeError: 'ascii' codec can't decode"),
    ],
)
def test_a_loader_workers_error_is_placed_in_the_dataset(tmp_path, fault, error):
    body = f"""
    class Data:
        def __getitem__(self, index):
            return {fault} if rank == 1 else 0 # faulty
    for batch in torch.utils.data.DataLoader(Data(), sampler=range(2), num_workers=1):
        dist.all_reduce(t)
    """
    outcome = run_script(tmp_path, body, ranks=2)
    assert outcome.diagnosis.summary.startswith(f"rank 1 raised {error}")
    assert outcome.diagnosis.summary.endswith("(in DataLoader worker process 0)")
    assert outcome.diagnosis.line == line_of(tmp_path, "# faulty")


def test_an_error_that_a_waiting_rank_has_handled_is_not_the_cause(tmp_path):
    body = """
    try:
        {1: time.sleep, 2: int}[rank](99)
        dist.barrier()
    except KeyError:
        dist.barrier()
    """
    assert verdict(run_script(tmp_path, body, ranks=3, timeout=SHORT)) == ("hang", [1], False)


def test_an_own_error_in_the_words_of_a_lost_peer(tmp_path):
    body = "if rank == 1: raise RuntimeError('no dataset: Connection refused')\ndist.barrier()"
    outcome = run_script(tmp_path, body, ranks=3)
    assert verdict(outcome) == ("exception", [1], False)
    assert "no dataset" in outcome.diagnosis.summary


def test_one_ranks_error_that_a_checkpoint_raises_on_all(tmp_path):
    body = """
    import torch.distributed.checkpoint as dcp
    class State:
        def __reduce__(self):
            raise OSError("cannot save this")
    dcp.save({f"part{rank}": State() if rank == 1 else 0}, checkpoint_id="checkpoint")
    """
    outcome = run_script(tmp_path, body, ranks=2)
    assert verdict(outcome) == ("exception", [1], False)
    assert outcome.diagnosis.summary == "rank 1 raised OSError: cannot save this"
    assert outcome.diagnosis.line == line_of(tmp_path, "raise OSError")


SUITE = """
import unittest
class Suite(unittest.TestCase):
    def test_a_shard(self):
        assert rank != 1, "shard is wrong"
        dist.all_reduce(t)
    def test_b_innocent(self):
        dist.broadcast(t, 0)
"""


@pytest.mark.parametrize(
    "runner",
    [
        "unittest.main()",
        "import pytest; sys.modules['train'] = sys.modules['__main__']; "
        "os.environ['PYTEST_DISABLE_PLUGIN_AUTOLOAD'] = '1'; "
        "pytest.main(['-p', 'no:cacheprovider', __file__])",
    ],
)
def test_an_assertion_that_a_test_runner_catches(tmp_path, runner):
    outcome = run_script(tmp_path, SUITE + runner, ranks=2)
    assert verdict(outcome) == ("exception", [1], False), outcome.diagnosis.text
    assert "AssertionError: shard is wrong" in outcome.diagnosis.summary
    assert outcome.diagnosis.label.endswith("test_a_shard")
    assert outcome.diagnosis.line == line_of(tmp_path, "assert rank")


def test_a_row_shows_the_users_line_and_the_library_call(tmp_path):
    library = tmp_path / "site-packages" / "trainer.py"
    library.parent.mkdir()
    library.write_text(
        "import torch.distributed as dist\n"
        "def _reduce(tensor): dist.all_reduce(tensor)\n"
        "def gather(tensor): _reduce(tensor)\n"
    )
    body = """
    sys.path.append("site-packages"); sys.path[-1] = os.path.abspath(sys.path[-1])
    import trainer
    if rank == 0: trainer.gather(t)
    dist.barrier()
    """
    diagnosis = run_script(tmp_path, body, ranks=3).diagnosis
    assert f"at {place(tmp_path, 'gather')} in <module> (through gather)" in diagnosis.text
    assert (diagnosis.file, diagnosis.line) == ("train.py", line_of(tmp_path, "gather"))


def test_where_all_the_code_is_installed_a_librarys_line_is_shown():
    stack = [
        ("/env/site-packages/torch/distributed/distributed_c10d.py", 9, "all_reduce"),
        ("/env/site-packages/project/train.py", 7, "Trainer.step"),
        ("/env/bin/train", 5, "<module>"),
    ]
    assert users_site(stack) == Site("/env/site-packages/project/train.py", 7, "step")


@pytest.mark.parametrize("fault", ["step == 2 and rank == 0", "rank or step != 2"])
def test_the_call_at_which_ranks_first_parted(tmp_path, fault):
    """One call too many, and one too few. The branch before them is legal."""
    body = f"""
    if rank == 0:
        dist.broadcast(t, 0)
    else:
        dist.broadcast(t, 0)
    for step in range(20):
        if {fault}:
            dist.all_reduce(t)  # odd
        dist.all_reduce(t)  # usual
    dist.barrier()
    """
    outcome = run_script(tmp_path, body, ranks=3)
    assert verdict(outcome) == ("mismatch", [0], False)
    (note,) = (line for line in outcome.diagnosis.text.splitlines() if "another line" in line)
    assert place(tmp_path, "# odd") in note
    assert place(tmp_path, "# usual") in note
    assert outcome.diagnosis.line == line_of(tmp_path, "# odd")


def test_the_same_calls_in_another_order_are_warned_of(tmp_path):
    body = """
    def log(name): dist.all_reduce(t, group=group)
    def loss(): log("loss")
    def accuracy(): log("accuracy")
    group = dist.new_group(group_desc="lines")
    for metric in (accuracy, loss) if rank else (loss, accuracy): metric()
    group = dist.new_group(group_desc="branches")
    if rank == 0:
        log("a")
        log("b")
    else:
        log("b")
        log("a")
    """
    outcome = run_script(tmp_path, body, ranks=3)
    assert outcome.diagnosis is None
    lines, branches = outcome.warnings
    assert f"(group 'lines' [0, 1, 2]) came from {place(tmp_path, 'def loss')} on rank 0" in lines
    assert "all_reduce #1 (group 'branches'" in branches


def test_different_lines_alone_are_legal(tmp_path):
    body = """
    for root in range(size):
        if rank == root:
            dist.broadcast(t, root)
            dist.barrier()
        else:
            dist.broadcast(t.clone(), root)
            dist.barrier()
        if rank == 0:
            dist.all_reduce(t)
        else:
            dist.all_reduce(torch.zeros(8))
    """
    outcome = run_script(tmp_path, body, ranks=3)
    assert (outcome.diagnosis, outcome.warnings) == (None, ())


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ("[r for r in range(size) if r % 2 == rank % 2]", ([0, 1, 2, 3], True)),
        ("[0, 1, 3] if rank == 2 else [0, 1, 2]", ([2], False)),
    ],
)
def test_different_lists_for_one_new_group(tmp_path, ranks, expected):
    outcome = run_script(tmp_path, f"dist.new_group({ranks})\ndist.barrier()")
    assert verdict(outcome) == ("mismatch", *expected)
    assert outcome.diagnosis.summary.startswith("mismatch in new_group: ")


def test_a_group_of_each_rank_alone_is_harmless(tmp_path):
    assert verdict(run_script(tmp_path, "dist.barrier(dist.new_group([rank]))", ranks=2)) is None


def test_a_new_world_that_starts_before_a_peer_has_left_the_old(tmp_path):
    body = """
    dist.barrier()
    dist.destroy_process_group()
    time.sleep(1 * (rank == 1))
    dist.init_process_group("gloo")
    dist.barrier()
    """
    outcome = run_script(tmp_path, body, timeout=4)
    assert verdict(outcome) == ("teardown", [1], False), outcome.diagnosis.text


def test_successive_worlds_of_different_sizes_are_kept_apart_and_each_is_watched(tmp_path):
    body = """
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    for number, count in enumerate([4, 3, 4, 4, 3]):
        if rank < count:
            own = dist.PrefixStore(str(number), store)
            dist.init_process_group("gloo", store=own, rank=rank, world_size=count)
            dist.all_reduce(torch.ones(number + 1), group=dist.new_group())
            dist.all_reduce(t.int() if (number, rank) == (4, 1) else t)
            dist.barrier()
            dist.destroy_process_group()
    """
    outcome = run_script(tmp_path, body, join=False)
    assert verdict(outcome) == ("mismatch", [1], False)
    assert "dtype int32 where ranks 0, 2 passed" in outcome.diagnosis.summary


def test_the_culprits_row_shows_how_it_came_there(tmp_path):
    body = """
    def gather(): dist.all_gather_object([None] * size, 0)
    def save(): gather()
    if rank == 0: save()
    dist.barrier()
    """
    last = run_script(tmp_path, body, ranks=3).diagnosis.text.splitlines()[-1].strip()
    assert last == f"called from {place(tmp_path, 'def save')}, from {place(tmp_path, 'if rank')}"

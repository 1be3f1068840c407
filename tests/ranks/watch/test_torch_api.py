"""The contract with torch. When a new release fails here, mend `torch_api.py` or its callers."""

import re
from pathlib import Path

import pytest
from support.scripts import SHORT, run_script, verdict

import cclmatrix
from cclmatrix.ranks.watch import torch_api

NAMES = [name for name, value in vars(torch_api).items() if type(value) is torch_api.PrivateName]

CONTRACT = f"""
import inspect, torch._dynamo
from pathlib import Path
from cclmatrix.ranks.watch import torch_api
from cclmatrix.ranks.watch.arguments import OPTIONAL_READERS, READERS

group = dist.group.WORLD
owners = {{torch_api.GROUP: group, torch_api.BACKEND: torch_api.backends_of(group)["cpu"]}}
owners[torch_api.LOADER] = iter(torch.utils.data.DataLoader([0], num_workers=1))
built = {{"NCCL": dist.is_nccl_available(), "XCCL": getattr(dist, "is_xccl_available", bool)()}}
for key in {NAMES}:
    name = getattr(torch_api, key)
    if key == "TEST_SKIPS":  # its module needs packages that torch does not install
        source = Path(torch.__file__).parent.joinpath(*name.owner.split(".")[1:]).with_suffix(".py")
        assert f"{{name.path}} = " in source.read_text()
        continue
    if torch_api.release() >= name.since and built.get(key.partition("_")[0], True):
        if key == "NCCL_ENABLE_TIMING":
            owners[torch_api.BACKEND] = dist.ProcessGroupNCCL
        assert torch_api.find(name, owners.get(name.owner)) is not None, key

helper = inspect.signature(torch_api.find(torch_api.CREATE_GROUP)).parameters
read = {{"global_ranks_in_group", "group_name", "group_rank", "group_size", "backend"}}
assert read <= set(helper)

def positional(function):
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]

for names, reader in (READERS | OPTIONAL_READERS).items():
    function = next((getattr(dist, name) for name in names if hasattr(dist, name)), None)
    assert function or names in OPTIONAL_READERS, names
    if function:
        ours, theirs = positional(reader), positional(function)
        assert ours[: len(theirs)] == theirs[: len(ours)], (names, theirs)
        inspect.signature(reader).bind(*theirs)

if torch_api.release() >= torch_api.DUMP.since:
    from cclmatrix.ranks.watch import flight
    from cclmatrix.ranks.watch.recorder import RECORDER
    dist.barrier(), dist.monitored_barrier(), dist.send(t, 1) if rank == 0 else dist.recv(t, 0)
    group.allreduce([t]).wait()
    (known,) = RECORDER.groups.all()
    lane = known.by_device["cpu"]
    last = flight.read([(known, lane)], rank)[-1]
    assert (last.call.name, last.call.dtype, last.call.count) == ("all_reduce", "float32", 8)
    assert (last.position, lane.reached) == (2, 2), (last.position, lane.reached)
"""
MISMATCH = "dist.all_reduce(t.int() if rank == 1 else t)\ndist.barrier()"
JOIN = "dist.init_process_group('gloo')\n"


def test_this_torch_has_what_the_watch_uses(tmp_path):
    outcome = run_script(tmp_path, CONTRACT, ranks=2)
    assert outcome.diagnosis is None, outcome.diagnosis.traceback
    assert outcome.blind_spots == ()


def test_no_other_module_uses_a_private_name_of_torch():
    private = re.compile(r"\b(torch|dist|c10d|group|backend|work)(\.[a-z]\w*)*\._[A-Za-z]")
    package = Path(cclmatrix.__file__).parent
    assert not [
        f"{file.relative_to(package)}: {line.strip()}"
        for folder in ("ranks", "smoke", "testing")
        for file in (package / folder).rglob("*.py")
        if file.name != "torch_api.py"
        for line in file.read_text().splitlines()
        if private.search(line)
    ]


def test_a_missing_counter_is_reported_and_python_calls_are_still_compared(tmp_path):
    body = (
        f"del torch._C._distributed_c10d.Backend._get_sequence_number_for_group\n{JOIN}{MISMATCH}"
    )
    outcome = run_script(tmp_path, body, ranks=3, join=False)
    assert verdict(outcome) == ("mismatch", [1], False)
    (blind_spot,) = outcome.blind_spots
    assert "issued from C++" in blind_spot
    assert "has no _get_sequence_number_for_group" in blind_spot


@pytest.mark.parametrize(
    "name", ["LIVE_GROUPS", "GROUP_NAMES", "DEVICE_TYPES", "BACKEND_FOR_DEVICE"]
)
def test_a_renamed_name_switches_off_only_what_needs_it(tmp_path, name):
    body = f"""
    from cclmatrix.ranks.watch import torch_api
    object.__setattr__(torch_api.{name}, "path", "_renamed")
    dist.init_process_group("gloo")
    one, other = dist.new_group(), dist.new_group()
    dist.all_reduce(t, group=one)
    dist.destroy_process_group(one)
    dist.all_reduce(t.int() if rank == 1 else t, group=other)
    """
    outcome = run_script(tmp_path, body, ranks=3, join=False)
    assert verdict(outcome) == ("mismatch", [1], False)
    assert len(outcome.blind_spots) == bool(getattr(torch_api, name).needed_to)


def test_one_of_torchs_backends_that_the_watch_does_not_know_is_reported(tmp_path):
    body = f"torch._C._distributed_c10d.Backend.name = lambda self: 'gloo3'\n{JOIN}dist.barrier()"
    outcome = run_script(tmp_path, body, ranks=2, join=False)
    assert outcome.diagnosis is None
    (blind_spot,) = outcome.blind_spots
    assert "the backend 'gloo3'" in blind_spot


def test_a_call_that_the_watch_cannot_read_runs_and_is_reported(tmp_path):
    body = """
    class Odd(torch.Tensor):
        def numel(self):
            raise LookupError("no count")
    dist.all_reduce(t.as_subclass(Odd))
    assert t[0] == size
    """
    outcome = run_script(tmp_path, body, ranks=2)
    assert outcome.diagnosis is None
    (blind_spot,) = outcome.blind_spots
    assert "all_reduce, LookupError: no count" in blind_spot


def test_a_recorder_whose_format_changed_is_reported_and_a_hang_is_still_found(tmp_path):
    body = """
    from cclmatrix.ranks.watch import torch_api
    torch_api.BackendTraits.flight_record = lambda *_, **__: {"entries": [{}]}
    time.sleep(99) if rank == 1 else dist.barrier()
    """
    outcome = run_script(tmp_path, body, ranks=2, timeout=SHORT)
    assert verdict(outcome) == ("hang", [1], False)
    assert "KeyError: 'profiling_name'" in outcome.blind_spots[0]

"""What the other tests rely on the rig for. A real GPU must behave in the same way."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.gpu

PROGRAM = """
import os, threading, torch
from support.gpus import long_kernel

ones = torch.ones(4, device="cuda")
(ones * 3).abs().double().add_(1)  # a GPU loads each kernel at its first use, and waits for that
torch.cuda.synchronize()

long_kernel(2)
queued = (ones * 3).abs().double().add_(1)
assert not torch.cuda.current_stream().query(), "an operator made the host wait"
assert queued.tolist() == [4] * 4

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    ones *= 3
assert ones.tolist() == [1] * 4, "a capture ran its work"
graph.replay()
graph.replay()
assert ones.tolist() == [9] * 4

event = torch.cuda.Event()
event.record()
try:
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        ones *= 3
        onlooker = threading.Thread(target=event.query)
        onlooker.start()
        onlooker.join()
except RuntimeError as error:
    print(error, flush=True)
os._exit(0)
"""


def test_work_is_queued_and_graphs_replay_and_a_query_spoils_a_capture(request):
    tests = request.config.rootpath / "tests"
    command = [sys.executable, "-c", PROGRAM]
    result = subprocess.run(command, cwd=tests, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert "previous error during capture" in result.stdout

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cclmatrix.errors import BadInput
from cclmatrix.ranks.nodes.placement import detect, first_host

TORCHRUN = {"RANK": "3", "WORLD_SIZE": "4", "MASTER_ADDR": "a", "MASTER_PORT": "29500"}
SRUN = {
    "SLURM_JOB_ID": "7",
    "SLURM_STEP_ID": "0",
    "SLURM_PROCID": "6",
    "SLURM_NODEID": "3",
    "SLURM_STEP_NUM_TASKS": "7",
    "SLURM_STEP_TASKS_PER_NODE": "2(x3),1",
    "MASTER_ADDR": "a",
}


@pytest.mark.parametrize(
    "env",
    [
        {},
        {"MASTER_ADDR": "a", "RANK": "0"},
        {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "2", "SLURM_PROCID": "0"},  # a batch script
        {**SRUN, "SLURM_STEP_NUM_TASKS": "1", "SLURM_PROCID": "0"},
    ],
)
def test_alone(env):
    assert detect(env) is None


def test_torchrun_inside_srun_is_torchrun():
    assert detect({**SRUN, **TORCHRUN}).engine == "torchrun"


def test_each_step_of_slurm_meets_at_its_own_port():
    placement = detect(SRUN)
    assert (placement.task, placement.tasks, placement.local_tasks) == (6, 7, 1)
    assert placement.port != detect({**SRUN, "SLURM_STEP_ID": "1"}).port


@pytest.mark.parametrize(
    ("hostlist", "first"),
    [("n1", "n1"), ("gpu[07-09,12],cpu1", "gpu07"), ("a,b[1-2]", "a"), ("r[1,2]n[3-4]", "r1n3")],
)
def test_the_first_host(hostlist, first):
    assert first_host(hostlist) == first


def test_ranks_are_shared_equally():
    assert detect(TORCHRUN).ranks_for_each_task(None) == 1
    assert detect(TORCHRUN).ranks_for_each_task(8) == 2
    with pytest.raises(BadInput, match="6 ranks cannot be shared among the 4 tasks"):
        detect(TORCHRUN).ranks_for_each_task(6)


@pytest.mark.parametrize("rank", ["x", "4"])
def test_nonsense_in_the_environment(rank):
    with pytest.raises(BadInput, match="environment"):
        detect({**TORCHRUN, "RANK": rank})


@pytest.mark.parametrize(
    ("variables", "owns"),
    [
        ({"SLURMD_TRES_BIND": "gpu:per_task:1"}, True),  # a direct srun in Slurm 22.05
        ({"SLURM_TRES_PER_TASK": "cpu=4,gres/gpu=1"}, True),
        ({"SLURM_TRES_BIND": "gres/gpu:per_task:1"}, True),
        ({"SLURM_TRES_PER_TASK": "cpu=4"}, False),
        ({"SLURM_TRES_BIND": "gres/gpu:none", "SLURM_GPU_BIND": "none"}, False),
    ],
)
def test_whether_slurm_shows_a_task_only_its_own_gpus(variables, owns):
    assert detect(SRUN | variables).owns_its_devices is owns


@given(st.text("n01-,[]()x. \u0663", max_size=16) | st.text(), st.integers(-1, 9))
def test_any_host_list_or_task_list_gives_a_result_or_names_its_variable(text, node):
    try:
        assert set(first_host(text)).isdisjoint("[], ")
    except BadInput as error:
        assert "SLURM_STEP_NODELIST" in str(error)
    try:
        env = SRUN | {"SLURM_STEP_TASKS_PER_NODE": text, "SLURM_NODEID": str(node)}
        assert detect(env).local_tasks > 0
    except BadInput as error:
        assert "SLURM_STEP_TASKS_PER_NODE" in str(error)

import json

import pytest
from click.testing import CliRunner
from support.job_project import write_program
from support.projects import plan_of

from cclmatrix.backends import AMD, NVIDIA, VENDORS
from cclmatrix.cli import main
from cclmatrix.jobs.container import container_flags
from cclmatrix.jobs.host.machine import LocalMachine
from cclmatrix.jobs.host.requirements import what_is_lacking
from cclmatrix.jobs.state.context import make_context
from cclmatrix.jobs.state.lock import Source
from cclmatrix.jobs.state.options import RunOptions

NCCL = "backend: nccl\non: [push]\ntargets: [{runner: box, cuda: 13.0, torch: stable}]"
RCCL = "backend: rccl\non: [push]\ntargets: [{runner: box, rocm: 7.2, torch: stable}]"


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    """The whole of PATH."""
    write_program(tmp_path / "bin/bash", "")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("PYENV_ROOT", raising=False)
    for name in (name for vendor in VENDORS for name in vendor.visibility_variables):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "bin"


def give_nvidia_gpus(programs, count):
    write_program(programs / "nvidia-smi", "echo 'NVIDIA A10G, 580.65.06'\n" * count)


def lacks(tmp_path, matrix, **options):
    plan = plan_of(tmp_path, ci=matrix)
    job = make_context(plan, next(iter(plan.jobs)), RunOptions(**options), Source()).job
    return what_is_lacking(job, LocalMachine(tmp_path))


def test_amd_gpus_are_those_whose_devices_were_passed_in(tmp_path):
    nodes = {0: (0, 0), 1: (1024, 128), 2: (1024, 129)}
    files = {
        f"sys/class/kfd/kfd/topology/nodes/{node}/properties": (
            f"simd_count {simds}\ngfx_target_version 90010\ndrm_render_minor {minor}\n"
        )
        for node, (simds, minor) in nodes.items()
    }
    files |= {"dev/kfd": "", "dev/dri/renderD129": "", "sys/module/amdgpu/version": "6.14.14\n"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    [gpu] = LocalMachine(tmp_path).gpus[AMD].usable
    assert (gpu.model, gpu.driver) == ("gfx90a", "6.14.14")


@pytest.mark.parametrize(
    ("visible", "count"),
    [("0,1,2,3", 4), ("2", 1), ("", 0), ("-1", 0), ("0,9,1", 1), ("GPU-8f", 1)],
)
def test_hidden_gpus_do_not_count(tmp_path, programs, monkeypatch, visible, count):
    give_nvidia_gpus(programs, 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert len(LocalMachine(tmp_path).gpus[NVIDIA].usable) == count


def test_a_lack_says_what_is_needed_and_what_was_found(tmp_path, programs):
    give_nvidia_gpus(programs, 1)
    assert lacks(tmp_path, NCCL) == [
        "needs 2 NVIDIA GPUs; found 1 (NVIDIA A10G). Try --ranks 1, or --share-gpus"
    ]
    assert lacks(tmp_path, NCCL, ranks=1) == []
    assert lacks(tmp_path, RCCL) == [
        "needs 2 AMD GPUs; found none (no /dev/kfd), and of NVIDIA's 1 (NVIDIA A10G)"
    ]


def test_a_broken_driver_is_quoted(tmp_path, programs):
    write_program(programs / "nvidia-smi", "echo 'Driver/library version mismatch'; exit 18")
    assert "version mismatch" in lacks(tmp_path, NCCL)[0]


def test_a_client_with_no_engine_behind_it_is_passed_over(programs, monkeypatch):
    monkeypatch.delenv("CCLMATRIX_ENGINE")
    write_program(programs / "docker", "exit 1")
    assert LocalMachine().engine.detail == "`docker info` fails; podman is not on PATH"
    write_program(programs / "podman", "echo 5.4.2")
    assert LocalMachine().engine.program == "podman"


def test_a_test_infra_job_never_runs_on_the_host_by_accident(tmp_path, programs):
    give_nvidia_gpus(programs, 4)
    [lack] = lacks(tmp_path, NCCL.replace("box", "a10g"))
    assert lack.startswith("needs docker or podman")


def test_a_build_gets_its_runners_gpus_only_where_there_are_some(tmp_path, programs):
    stages = "\nstages: {build: {run: make, artifacts: out}}"
    [job] = plan_of(tmp_path, ci=NCCL.replace("box", "dgx") + stages).jobs.values()
    assert container_flags(job, LocalMachine(tmp_path)) == ["--shm-size=8g"]
    give_nvidia_gpus(programs, 1)
    assert container_flags(job, LocalMachine(tmp_path)) == list(job.container.flags)


def test_too_little_shared_memory_is_found_before_nccl_finds_it(tmp_path, programs):
    give_nvidia_gpus(programs, 2)
    machine = LocalMachine(tmp_path)
    machine.shared_memory = 64 * 1024 * 1024
    [job] = plan_of(tmp_path, ci=NCCL).jobs.values()
    assert "MiB of /dev/shm; found 64 MiB free" in what_is_lacking(job, machine)[0]


def test_doctor_shows_the_machine_and_what_each_job_lacks(tmp_path, programs, monkeypatch):
    give_nvidia_gpus(programs, 2)
    monkeypatch.chdir(tmp_path)
    alone = CliRunner().invoke(main, ["doctor"])
    assert alone.exit_code == 0
    assert "2 (NVIDIA A10G), driver 580.65.06" in alone.output
    assert "There is no matrix here" in alone.output

    plan_of(tmp_path, nccl=NCCL, rccl=RCCL)
    report = json.loads(CliRunner().invoke(main, ["doctor", "--json"]).output)
    assert report["format"] == 1
    assert [job["runs"] for job in report["jobs"]] == [True, False]
    assert report["jobs"][1]["lacks"][0].startswith("needs 2 AMD GPUs")

    (tmp_path / "matrix/rccl.yaml").write_text("")
    broken = CliRunner().invoke(main, ["doctor"])
    assert broken.exit_code == 2
    assert "NVIDIA A10G" in broken.output

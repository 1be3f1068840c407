import json
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from support.job_project import write_program
from support.projects import plan_of

from cclmatrix.backends import AMD, INTEL, NVIDIA, VENDORS
from cclmatrix.cli import main
from cclmatrix.jobs.container import container_flags
from cclmatrix.jobs.host import preflight
from cclmatrix.jobs.host.machine import LocalMachine
from cclmatrix.jobs.host.requirements import what_is_lacking
from cclmatrix.jobs.host.slurm import allocation_flags
from cclmatrix.jobs.state.context import make_context
from cclmatrix.jobs.state.lock import Source
from cclmatrix.jobs.state.options import RunOptions
from cclmatrix.matrix.plan import Container, Slurm

MIB = 1 << 20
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
    write_files(tmp_path, files)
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


def give_amd_gpus(root, count):
    """Node 0 is the CPU. Each GPU's model tells its number."""
    files = {"dev/kfd": ""}
    for number in range(count):
        node, card = f"sys/class/kfd/kfd/topology/nodes/{number + 1}", f"renderD{128 + number}"
        files |= {
            f"{node}/properties": f"simd_count 8\ndrm_render_minor {128 + number}\n"
            f"unique_id {0xAB00 + number}\ngfx_target_version 90402\n",
            f"{node}/gpu_id": f"{5000 + number}\n",
            f"dev/dri/{card}": "",
            f"sys/class/drm/{card}/device/product_name": f"{number}\n",
            f"sys/class/drm/{card}/device/mem_info_vram_used": f"{280 * MIB}\n",
        }
    write_files(root, files)


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def amd_numbers(machine):
    return [int(gpu.model.split()[0]) for gpu in machine.gpus[AMD].usable]


@pytest.mark.parametrize(
    ("variables", "numbers"),
    [
        ({"ROCR": "4,5,10,11", "HIP": "2,3"}, [10, 11]),
        ({"ROCR": "4,5", "CUDA": "4,5"}, []),
        ({"ROCR": "4,5", "HIP": "1", "CUDA": "0"}, [5]),
        ({"ROCR": "GPU-000000000000ab07,2"}, [7, 2]),
    ],
)
def test_amds_variables_apply_one_within_the_other(tmp_path, monkeypatch, variables, numbers):
    give_amd_gpus(tmp_path, 12)
    for name, value in variables.items():
        monkeypatch.setenv(f"{name}_VISIBLE_DEVICES", value)
    assert amd_numbers(LocalMachine(tmp_path)) == numbers


def test_a_pod_keeps_to_the_gpus_that_are_listed_for_it(tmp_path):
    give_amd_gpus(tmp_path, 8)
    assert LocalMachine(tmp_path).pod_variables == {}
    listed = "--device /dev/dri/renderD132 --device /dev/dri/renderD134\n"
    write_files(tmp_path, {"etc/podinfo/gha-render-devices": listed})
    machine = LocalMachine(tmp_path)
    assert amd_numbers(machine) == [4, 6]
    assert machine.pod_variables == {"ROCR_VISIBLE_DEVICES": "4,6"}


def test_a_vendor_with_no_driver_of_its_own_is_found_by_its_render_nodes(tmp_path, monkeypatch):
    for minor, vendor in ((128, "0x1a03"), (129, "0x8086"), (130, "0x8086")):
        card = f"sys/class/drm/renderD{minor}/device"
        files = {f"{card}/vendor": vendor, f"{card}/device": "0x0bd5"}
        write_files(tmp_path, files | {f"dev/dri/renderD{minor}": ""})
    assert str(LocalMachine(tmp_path).gpus[INTEL]) == "2 (device 0x0bd5)"
    monkeypatch.setenv("ZE_AFFINITY_MASK", "1.0")
    assert len(LocalMachine(tmp_path).gpus[INTEL].usable) == 1
    assert LocalMachine(tmp_path).gpu_processes(INTEL, {}) is None


def test_gpus_count_though_nvidia_smi_complains_of_an_inforom(tmp_path, programs):
    lines = "NVIDIA A10G, 580.65.06\nWARNING: infoROM is corrupted at gpu 0000:00:1E.0, see"
    write_program(programs / "nvidia-smi", f"echo '{lines}'; exit 14")
    assert str(LocalMachine(tmp_path).gpus[NVIDIA]) == "1 (NVIDIA A10G)"


def give_busy_nvidia_gpus(programs):
    """GPU 0 is held by a process, GPU 1 by one in another container, and GPU 2 is idle."""
    write_program(
        programs / "nvidia-smi",
        f"""\
        [ -e '{programs}/left' ] && left=1
        case $1 in
          *=name,*) printf 'NVIDIA A10G, 580.65.06\\n%.0s' 0 1 2 ;;
          *=uuid,index) printf '%s\\n' 'GPU-a, 0' 'GPU-b, 1' 'GPU-c, 2' ;;
          *=uuid,*) printf '%s\\n' "GPU-a, 0, ${{left:-9100}}" 'GPU-b, 1, 20000' 'GPU-c, 2, 40' ;;
          *) [ "$left" ] || printf '%s\\n' 'train, v2, GPU-a, 77, 9000' 'mps, GPU-c, 78, 30' ;;
        esac
        """,
    )


def look(tmp_path, shell):
    plan = plan_of(tmp_path, ci=NCCL)
    context = make_context(plan, next(iter(plan.jobs)), RunOptions(), Source())
    return preflight.look_at_machine(context, LocalMachine(tmp_path), shell)


def test_who_holds_the_jobs_gpus_is_named_and_recorded(
    tmp_path, programs, shell, monkeypatch, capsys
):
    give_busy_nvidia_gpus(programs)
    monkeypatch.setattr(preflight, "GPU_WAIT_SECONDS", 0.01)
    holders = look(tmp_path, shell).gpu_processes
    assert [(each.gpu, each.pid) for each in holders] == [(0, 77), (1, None)]
    assert (
        "train, v2 (PID 77) holds 9000 MiB of GPU 0; "
        "a process that cannot be seen from here holds 20000 MiB of GPU 1"
    ) in capsys.readouterr().err
    shell.env["CUDA_VISIBLE_DEVICES"] = "GPU-c"
    assert look(tmp_path, shell).gpu_processes == ()


def test_a_process_that_leaves_in_time_gives_no_warning(
    tmp_path, programs, shell, monkeypatch, capsys
):
    give_busy_nvidia_gpus(programs)
    clock = SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: (programs / "left").touch())
    monkeypatch.setattr(preflight, "time", clock)
    monkeypatch.setattr(preflight, "free_disk", lambda _: 10**12)
    shell.env["CUDA_VISIBLE_DEVICES"] = "0,2"
    assert look(tmp_path, shell).gpu_processes == ()
    output = capsys.readouterr()
    assert "waiting up to 20 s" in output.out and not output.err


def test_amds_driver_says_who_holds_memory(tmp_path):
    give_amd_gpus(tmp_path, 2)
    held = {"sys/class/kfd/kfd/proc/77/vram_5001": str(900 * MIB), "proc/77/comm": "pt_main\n"}
    write_files(tmp_path, held | {"sys/class/kfd/kfd/proc/77/vram_5000": "0"})
    holders = LocalMachine(tmp_path).gpu_processes(AMD, {})
    assert preflight.describe_holders(holders) == "pt_main (PID 77) holds 900 MiB of GPU 1"


def test_a_disk_too_small_for_torch_is_warned_of_and_recorded(tmp_path, shell, monkeypatch, capsys):
    monkeypatch.setattr(preflight, "free_disk", lambda _: 2 * 10**9)
    assert look(tmp_path, shell).free_disk == 2 * 10**9
    assert "CUDA build takes 4 GB or more, and 2.0 GB is free" in capsys.readouterr().err


def test_doctor_shows_the_disk_and_who_holds_gpus(tmp_path, programs, monkeypatch):
    give_busy_nvidia_gpus(programs)
    monkeypatch.chdir(tmp_path)
    plan_of(tmp_path, nccl=NCCL)
    shown = CliRunner().invoke(main, ["doctor"]).output
    assert "(PID 77) holds 9000 MiB of GPU 0" in shown and "GB free for" in shown
    report = json.loads(CliRunner().invoke(main, ["doctor", "--json"]).output)
    assert report["hardware"]["gpu_processes"][0]["pid"] == 77
    assert "other processes hold GPU memory" in report["jobs"][0]["notes"]


@pytest.mark.parametrize(
    ("flags", "user", "expected"),
    [
        ("--gpus=all --ipc=host", 0, "--device=nvidia.com/gpu=all --ipc=host"),
        ('--gpus "device=1,3"', 0, "--device=nvidia.com/gpu=1 --device=nvidia.com/gpu=3"),
        ("--gpus 1", 0, "--device=nvidia.com/gpu=0"),
        ("--group-add=video", 0, "--group-add=video"),
        ("--group-add=video --group-add render -t", 1000, "--group-add=keep-groups -t"),
    ],
)
def test_podman_gets_flags_that_it_obeys(tmp_path, programs, monkeypatch, flags, user, expected):
    write_program(programs / "podman", "echo 4.3.1")
    give_nvidia_gpus(programs, 2)
    monkeypatch.setattr("os.geteuid", lambda: user)
    [job] = plan_of(tmp_path, ci=NCCL).jobs.values()
    job = replace(job, container=Container(image="ubuntu", flags=tuple(flags.split())))
    assert container_flags(job, LocalMachine(tmp_path)) == expected.split()


@pytest.mark.parametrize(
    ("flags", "asks"),
    [
        *((f, True) for f in ("--gpus=8", "-G8", "--gres gpu:2", "--gres=nvme:1,gpu:a100:2")),
        *((f, True) for f in ("--gpus-per-task=1", "--tres-per-task=gres/gpu:1")),
        *((f, False) for f in ("--gres=lscratch:100", "--gres-flags=enforce-binding")),
        *((f, False) for f in ("--gpu-bind=closest", "--constraint=gpu", "--gres=gpumem:8")),
    ],
)
def test_gpus_are_asked_of_slurm_unless_the_users_flags_do(tmp_path, flags, asks):
    [job] = plan_of(tmp_path, ci=NCCL).jobs.values()
    job = replace(job, runner=replace(job.runner, slurm=Slurm(flags=tuple(flags.split()))))
    assert ("--gpus-per-node=2" not in allocation_flags(job)) == asks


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

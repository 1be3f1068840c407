import pytest
from support.job_project import PROJECT
from support.loopback import DROP, Answer, Loopback
from support.projects import plan_of
from support.wheel_index import days_ago

from cclmatrix.errors import CheckFailed
from cclmatrix.jobs.install import torch_install
from cclmatrix.jobs.install.downloads import network_fault
from cclmatrix.jobs.install.interpreter import Package, TorchBuild
from cclmatrix.jobs.install.pip import Pip, Unavailable
from cclmatrix.jobs.install.torch_install import check_build, check_label
from cclmatrix.matrix.plan import Torch


def test_the_first_index_that_answers_is_chosen(pip, pypi, torch_index, capsys):
    torch_index.add_torch("2.13.0+cpu")
    torch_index.faults["/torch/"] = [DROP, Answer(503)]
    with Loopback() as closed:
        pass
    indexes = [closed.url, pypi.url, torch_index.url, "default"]
    assert torch_install.choose_index(indexes, pip) == torch_index.url
    output = capsys.readouterr()
    assert output.out.count("passing over") == 2
    assert closed.url not in output.err  # it was not retried


def test_an_index_is_asked_through_the_proxy_in_pips_configuration(pip, torch_index, tmp_path):
    torch_index.add_torch("2.13.0+cpu")
    with Loopback() as closed:
        pass
    (tmp_path / "pip.conf").write_text(f"[global]\nproxy = {torch_index.url}\n")
    pip.shell.env |= {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), "no_proxy": "nowhere"}
    pip = Pip(pip.python, pip.shell, pip.retry)
    assert torch_install.choose_index([closed.url, "default"], pip) == closed.url


def test_a_missing_version_fails_at_once_though_another_source_has_it(
    pip, pypi, torch_index, tmp_path
):
    torch_index.add_torch("2.12.0+cpu")
    pypi.add_torch("2.13.0")
    sources = f"extra-index-url = {pypi.url}\nfind-links = {pypi.url}/torch/"
    (tmp_path / "pip.conf").write_text(f"[install]\n{sources}\n")
    pip.shell.env["PIP_CONFIG_FILE"] = str(tmp_path / "pip.conf")
    with pytest.raises(Unavailable, match=r"No matching distribution found for torch==2\.13\.0"):
        torch_install.install_torch(Torch(request="2.13.0"), torch_index.url, pip)
    assert [request.path for request in torch_index.requests] == ["/torch/"]
    assert pypi.requests == []


def test_an_older_torch_gets_the_companion_that_fits_it(pip, torch_index):
    for torch, vision in (("2.12.0", "0.27.0"), ("2.13.0", "0.28.0")):
        torch_index.add_torch(f"{torch}+cpu")
        torch_index.add("torchvision", f"{vision}+cpu", requires=[f"torch=={torch}", "absent"])
    wanted = Torch(request="2.12.0", companions=("torchvision",))
    assert torch_install.install_torch(wanted, torch_index.url, pip) == {
        "torch": "2.12.0+cpu",
        "torchvision": "0.27.0+cpu",
    }


def test_torch_is_downgraded_for_a_companion_that_is_a_day_behind(pip, torch_index, capsys):
    for day in ("20261224", "20261225"):
        torch_index.add_torch(f"2.17.0.dev{day}+cpu")
    torch_index.add("torchao", "1.0.dev1+cpu", requires=["torch==2.17.0.dev20261224"])
    wanted = Torch(request="nightly", companions=("torchao",))
    versions = torch_install.install_torch(wanted, torch_index.url, pip)
    assert versions["torch"] == "2.17.0.dev20261224+cpu"
    assert "torch was downgraded from 2.17.0.dev20261225+cpu" in capsys.readouterr().err


def test_a_pin_that_is_gone_is_dropped_with_a_warning(pip, pypi, capsys):
    pypi.add("kept", "1.0")
    pypi.add("moved-on", "2.0")
    assert torch_install.still_available({"kept": "1.0", "moved-on": "1.0"}, pip) == {"kept": "1.0"}
    assert "moved-on 1.0 is no longer available" in capsys.readouterr().err


def test_a_broken_wheel_is_not_blamed_on_an_index_that_is_down(pip, pypi, torch_index):
    pypi.add("broken", "1.0", files={"../outside.py": ""})
    torch_index.routes["/broken/"] = Answer(503)
    pip.add_for_all_steps("extra-index-url", torch_index.url)
    with pytest.raises(CheckFailed, match="installing broken failed: "):
        pip.install("broken", "broken")
    assert len(torch_index.requests) == 1


@pytest.mark.parametrize(
    ("line", "passing"),
    [
        ("ERROR: HTTP error 503 while getting http://x/y.whl", True),
        ("ERROR: THESE PACKAGES DO NOT MATCH THE HASHES FROM THE REQUIREMENTS FILE.", True),
        ("toomanyrequests: You have reached your pull rate limit", True),
        ("Error: pinging container registry: dial tcp: i/o timeout", True),
        ("CondaHTTPError: HTTP 000 CONNECTION FAILED for url", True),
        ("ERROR: HTTP error 404 while getting http://127.0.0.1:503/y-5.0.3.whl", False),
        ("Error response from daemon: manifest for x:500 not found: manifest unknown", False),
        ("connection error: [SSL: CERTIFICATE_VERIFY_FAILED] self-signed certificate", False),
    ],
)
def test_which_faults_are_worth_another_try(line, passing):
    assert network_fault(f"Pulling\n{line}\n") == (line if passing else None)


URL = "https://example.com/whl"


def check(tmp_path, backend, target, version, toolkits, index):
    text = f"backend: {backend}\non: [push]\ntargets: [{{runner: box, {target}}}]"
    [job] = plan_of(tmp_path, ci=text).jobs.values()
    check_label(job, version, index)
    check_build(job, TorchBuild(version=version, toolkits=toolkits, library=None, devices=0))


@pytest.mark.parametrize(
    "case",
    [
        ("gloo", "torch: 2.13.0", "2.13.0+cpu", {}, URL),
        ("gloo", "torch: 2.13.0", "2.13.0", {"cuda": "13.0"}, "default"),
        ("gloo", "torch: preinstalled", "2.13.0+cu130", {"cuda": "13.0"}, None),
        ("nccl", "cuda: 13.0, torch: 2.13.0", "2.13.0", {"cuda": "13.0"}, "default"),
        ("nccl", "cuda: 12.9, torch: preinstalled", "2.8.0a0+5228.nv25.6", {"cuda": "12.9"}, None),
        ("rccl", "rocm: 6.2.4, torch: stable", "2.6.0+rocm6.2.4", {"hip": "6.2.41134"}, URL),
        ("rccl", "rocm: 7.14, torch: nightly", "2.15.0a0+rocm7.14.0a20261024", {"hip": "7"}, URL),
        ("rccl", "rocm: 7.2, torch: nightly", "2.17.0.dev1+rocm7.2", {"hip": "7.2.26015"}, URL),
    ],
)
def test_the_right_torch_passes(tmp_path, case):
    assert check(tmp_path, *case) is None


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (("gloo", "torch: 2.13.0", "2.12.0+cpu", {}, URL), "needs 2.13.0"),
        (("gloo", "torch: nightly", "2.13.0", {}, "default"), "needs a nightly"),
        (("gloo", "torch: stable", "2.13.0+cu130", {"cuda": "13.0"}, URL), "needs cpu"),
        (("nccl", "cuda: 13.0, torch: stable", "2.13.0+cpu", {}, "default"), "needs cu130"),
        (("nccl", "cuda: 12.6, torch: stable", "2.13.0", {"cuda": "13.0"}, URL), "for CUDA 13.0"),
        (("rccl", "rocm: 7.1, torch: stable", "2.14.0+rocm7.14", {"hip": "7.14"}, URL), "rocm7.1,"),
        (("rccl", "rocm: 7.2, torch: stable", "2.13.0", {"cuda": "13.0"}, URL), "needs ROCm 7.2"),
        (("rccl", "rocm: 7.2, torch: stable", "2.13.0+rocm7.2", {}, URL), "the CPU alone"),
    ],
)
def test_the_wrong_torch_is_named(tmp_path, case, cause):
    with pytest.raises(CheckFailed, match=cause):
        check(tmp_path, *case)


@pytest.mark.parametrize(
    ("request_", "torch", "vision"),
    [
        ("stable", "2.14.0+rocm7.13.0", "0.29.0+rocm7.13.0"),
        ("nightly", "2.15.0a0+rocm7.13.0a20261024", "0.30.0a0+rocm7.13.0a20261024"),
    ],
)
def test_an_index_with_every_rocm_gives_the_targets_own(pip, torch_index, request_, torch, vision):
    for rocm in ("7.1.0", "7.13.0", "7.14.0"):
        torch_index.add_torch(f"2.14.0+rocm{rocm}")
        torch_index.add("torchvision", f"0.29.0+rocm{rocm}", requires=["torch"])
        for day in (23, 24):
            torch_index.add_torch(f"2.15.0a0+rocm{rocm}a202610{day}")
            torch_index.add("torchvision", f"0.30.0a0+rocm{rocm}a202610{day + 1}")
    wanted = Torch(request=request_, companions=("torchvision", "torch[device-gfx942]"))
    versions = torch_install.install_torch(wanted, torch_index.url, pip, "rocm7.13")
    assert versions == {"torch": torch, "torchvision": vision}
    with pytest.raises(Unavailable, match=r"has no torch for rocm7\.12 and Python 3"):
        torch_install.install_torch(wanted, torch_index.url, pip, "rocm7.12")


@pytest.mark.parametrize(
    ("companions", "models", "extra"),
    [
        ((), ["Instinct MI300X gfx942"] * 2, "[device-gfx942]"),
        ((), ["gfx1250"], "[device-all]"),
        ((), [], "[device-all]"),
        ((), None, ""),
        (("torch[device-gfx950]",), ["gfx942"], "[device-gfx950]"),
    ],
)
def test_amds_torch_gets_the_kernels_for_the_jobs_gpus(companions, models, extra):
    extras = ["device-all", "device-gfx942", "device-gfx950"]
    torch = Package(
        name="torch", version="2.14.0", requires=[], extras=extras, origin=None, installer="pip"
    )
    wanted = Torch(request="stable", companions=companions)
    found = torch_install.requirements_with_dependencies(wanted, {"torch": torch}, models)
    assert found[0] == f"torch{extra}==2.14.0"


def test_a_frozen_nightly_fails_its_job_unless_the_project_allows_it(project, torch_index):
    torch_index.add_torch(f"2.17.0.dev{days_ago(30)}+cpu")
    matrix = f"""
        targets: [{{runner: cpu, torch: nightly, index: "{torch_index.url}"}}]
        stages: {{test: {{run: "true"}}}}
    """
    project.write(matrix)
    assert "is 30 days old" in project.run("test-ci", status=1).partition("failed in torch")[2]
    project.write(matrix, project=f"{PROJECT}nightly-age: {{warn: 1w, fail: never}}")
    assert "warning: the nightly torch" in project.run("test-ci")

"""uv takes packages from exactly where pip would."""

import hashlib
import shutil
import sys
from pathlib import Path

import pytest
from support.loopback import Answer, Loopback
from support.wheel_index import make_wheel

from cclmatrix.errors import CheckFailed
from cclmatrix.jobs.install import torch_install
from cclmatrix.jobs.install.cache import PackageCache
from cclmatrix.jobs.install.environment import JobEnvironment
from cclmatrix.jobs.install.interpreter import describe
from cclmatrix.jobs.install.tool import find_uv
from cclmatrix.jobs.install.uv import Uv
from cclmatrix.jobs.install.wheels import install_wheels
from cclmatrix.matrix.plan import Torch
from cclmatrix.retry import RetryPolicy


@pytest.fixture
def uv(shell, tmp_path, pypi):
    shell.env |= pypi.pip_env
    environment = JobEnvironment(tmp_path / "an environment", shell)
    base = describe(sys.executable, shell.env)
    python = environment.create(base, overlay=False, uv=find_uv({}))
    (tmp_path / "cache").mkdir()
    cache = PackageCache(tmp_path / "cache", 1e9)
    yield Uv(python, shell, RetryPolicy(delay=0.01), cache)
    cache.close()


def configure(uv, tmp_path, text):
    (tmp_path / "pip.conf").write_text(f"[global]\n{text}\n")
    uv.shell.env["PIP_CONFIG_FILE"] = str(tmp_path / "pip.conf")


def installed(uv):
    return {name: (p.version, p.installer) for name, p in uv.packages().items()}


def test_torch_comes_from_its_index_alone_whatever_pip_and_uv_are_told(
    uv, pypi, torch_index, tmp_path
):
    for torch, vision in (("2.12.0", "0.27.0"), ("2.13.0", "0.28.0")):
        torch_index.add_torch(f"{torch}+cpu")
        torch_index.add("torchvision", f"{vision}+cpu", requires=[f"torch=={torch}", "absent"])
    pypi.add_torch("2.12.0+zzz")
    configure(uv, tmp_path, f"extra-index-url = {pypi.url}\nfind-links = {pypi.url}/torch/")
    uv.shell.env["UV_EXTRA_INDEX_URL"] = pypi.url
    (uv.shell.root / "uv.toml").write_text(f'find-links = ["{pypi.url}/torch/"]')
    wanted = Torch(request="2.12.0", companions=("torchvision",))
    torch_install.install_torch(wanted, torch_index.url, uv)
    assert installed(uv) == {"torch": ("2.12.0+cpu", "uv"), "torchvision": ("0.27.0+cpu", "uv")}
    assert pypi.requests == []


def test_default_is_pips_configuration_with_the_best_version_of_all_sources(
    uv, pypi, torch_index, tmp_path
):
    pypi.add("a", "2.0", requires=["b", "c"])
    pypi.add("b", "1.0")
    for name, version in (("a", "1.0"), ("b", "2.0"), ("b", "3.0")):
        torch_index.add(name, version)
    name, content = make_wheel("c", "1.0")
    (tmp_path / name).write_bytes(content)
    sources = f"extra-index-url = {torch_index.url} file:///absent\nfind-links = /absent {tmp_path}"
    configure(uv, tmp_path, sources)
    torch_install.constrain({"b": "2.0"}, uv.shell.scratch / "pins.txt", uv, builds_too=True)
    uv.install("a", "a")
    assert installed(uv) == {"a": ("2.0", "uv"), "b": ("2.0", "uv"), "c": ("1.0", "uv")}


def test_no_index_asks_no_index(uv, pypi, tmp_path):
    pypi.add("c", "2.0")
    name, content = make_wheel("c", "1.0")
    (tmp_path / name).write_bytes(content)
    configure(uv, tmp_path, f"no-index = true\nfind-links = {tmp_path}")
    uv.install("c", "c")
    assert installed(uv) == {"c": ("1.0", "uv")} and pypi.requests == []


def test_it_goes_through_pips_proxy_and_signs_in(uv, torch_index, tmp_path):
    torch_index.add_torch("2.13.0+cpu")
    with Loopback() as closed:
        pass
    configure(uv, tmp_path, f"proxy = {torch_index.url}")
    uv.shell.env |= {"no_proxy": "nowhere", "NO_PROXY": "nowhere"}
    uv.install("torch", "--no-deps", "torch", only_from=closed.url.replace("//", "//me:hunter2@"))
    assert installed(uv) == {"torch": ("2.13.0+cpu", "uv")}
    assert all(request.headers["Authorization"] for request in torch_index.requests)


def test_a_setting_that_uv_lacks_leaves_the_install_to_pip(uv, pypi, tmp_path):
    pypi.add("a", "1.0")
    configure(uv, tmp_path, "prefer-binary = true")
    uv.install("a", "a")
    assert installed(uv) == {"a": ("1.0", "pip")}


def test_after_a_fault_pip_takes_over_and_the_retry_is_reported(uv, torch_index, capsys):
    torch_index.add_torch("2.13.0+cpu")
    torch_index.faults["/torch/"] = [Answer(503)]
    uv.install("torch", "--no-deps", "torch", only_from=torch_index.url)
    assert installed(uv) == {"torch": ("2.13.0+cpu", "pip")}
    assert "attempt 1 of 4" in capsys.readouterr().err


def test_an_images_constraint_is_named_when_it_is_the_cause(uv, pypi, tmp_path):
    pypi.add("a", "1.0", requires=["b>=2"])
    pypi.add("b", "2.0")
    (tmp_path / "ngc.txt").write_text("b==1.0\n")
    uv.shell.env["PIP_CONSTRAINT"] = str(tmp_path / "ngc.txt")
    with pytest.raises(CheckFailed, match=r"pip is constrained by \S*ngc\.txt"):
        Uv(uv.python, uv.shell, uv.retry, None).install("a", "a")


def test_a_built_wheel_replaces_one_of_the_same_version(uv, tmp_path):
    for edition in ("first", "second"):
        name, content = make_wheel("ccl", "1.0", files={"ccl.py": edition})
        (wheel := uv.shell.root / name).write_bytes(content)
        install_wheels({wheel: hashlib.sha256(content).hexdigest()}, (), uv, reused=True)
        assert next(tmp_path.glob("an env*/**/ccl.py")).read_text() == edition
    assert installed(uv) == {"ccl": ("1.0", "uv")}


def test_a_wheel_in_a_folder_is_shared_until_it_is_rebuilt(uv, tmp_path, capfd):
    configure(uv, tmp_path, f"find-links = {uv.shell.root.as_uri()}")
    for edition, is_shared in (("first", False), (None, True), ("second", False)):
        if edition:
            name, content = make_wheel("my-ccl", "1.0+cpu", files={"ccl.py": edition})
            (uv.shell.root / name).write_bytes(content)
        shutil.rmtree(uv.shell.scratch / "uv", ignore_errors=True)  # as between two jobs
        shutil.rmtree(uv.python.site_packages)
        Path(uv.python.site_packages).mkdir()
        uv.install("ccl", "--no-deps", "my-ccl")
        assert ("(from the cache)" in capfd.readouterr().out) == is_shared
        assert Path(uv.python.site_packages, "ccl.py").read_text() == (edition or "first")

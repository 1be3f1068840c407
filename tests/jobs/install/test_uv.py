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


def start_afresh(uv):
    """As the next job would."""
    shutil.rmtree(uv.shell.scratch / "uv", ignore_errors=True)
    shutil.rmtree(uv.python.site_packages)
    Path(uv.python.site_packages).mkdir()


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
        start_afresh(uv)
        uv.install("ccl", "--no-deps", "my-ccl")
        assert ("(from the cache)" in capfd.readouterr().out) == is_shared
        assert Path(uv.python.site_packages, "ccl.py").read_text() == (edition or "first")


def approve_all(versions):
    pass


def install_torch(uv, index, *companions, approve=approve_all):
    wanted = Torch(request="stable", companions=companions)
    return torch_install.install_torch(wanted, index, uv, approve=approve)


def test_dependencies_come_at_the_same_time_and_torch_still_from_its_index_alone(
    uv, pypi, torch_index
):
    wheel = torch_index.add_torch("2.13.0", requires=["sympy", "triton"])
    torch_index.add("triton", "3.0")
    pypi.add_torch("2.13.0+zzz")  # which `torch==2.13.0` would prefer
    pypi.add("sympy", "1.0")
    # A workspace above the job's folder is none of our business.
    (uv.shell.scratch.parent / "pyproject.toml").write_text("[tool.uv.workspace]\nmembers = 1")
    torch_index.not_found = lambda: Answer(403)  # as an index on S3 answers
    torch_index.routes[wheel] = signed_in(torch_index.routes[wheel])

    install_torch(uv, torch_index.url.replace("//", "//me:hunter2@"))

    versions = {name: version for name, (version, _) in installed(uv).items()}
    assert versions == {"torch": "2.13.0", "sympy": "1.0", "triton": "3.0"}
    assert uv.brought_dependencies and all(each.from_index for each in uv.packages().values())
    assert "/torch/" not in [request.path for request in pypi.requests]
    assert "hunter2" not in (uv.shell.scratch / "request/pyproject.toml").read_text()


def signed_in(answer):
    return lambda request: answer if request.headers["Authorization"] else Answer(401)


def test_a_missing_dependency_does_not_steer_it_to_an_older_torch(uv, torch_index, capsys):
    torch_index.add_torch("2.12.0+cpu")
    torch_index.add_torch("2.13.0+cpu", requires=["absent"])
    assert install_torch(uv, torch_index.url) == {"torch": "2.13.0+cpu"}
    assert not uv.brought_dependencies
    assert "absent" not in "".join(capsys.readouterr())  # the next step says so, once


def test_a_torch_that_the_job_would_refuse_is_not_downloaded(uv, torch_index):
    torch_index.add_torch("2.13.0+cu130")

    def refuse(versions):
        raise CheckFailed(f"not {versions['torch']}")

    with pytest.raises(CheckFailed, match=r"not 2\.13\.0\+cu130"):
        install_torch(uv, torch_index.url, approve=refuse)
    assert torch_index.downloads == []


def test_a_torch_that_is_downgraded_for_a_companion_comes_from_the_cache(uv, torch_index, capsys):
    for version in ("2.12.0+cpu", "2.13.0+cpu"):
        torch_index.add_torch(version)
    torch_index.add("torchvision", "0.27.0+cpu", requires=["torch==2.12.0"])
    for _ in range(2):
        downloads = torch_index.downloads
        start_afresh(uv)
        assert install_torch(uv, torch_index.url, "torchvision")["torch"] == "2.12.0+cpu"
        assert "2.12.0" in Path(uv.python.site_packages, "torch/__init__.py").read_text()
    assert "torch==2.12.0+cpu (from the cache)" in capsys.readouterr().out
    assert torch_index.downloads == downloads


def test_packages_are_listed_again_after_any_command(uv, pypi):
    pypi.add("a", "1.0")
    uv.install("a", "a")
    assert uv.packages() is uv.packages()
    uv.shell.run(["rm", "-r", f"{uv.python.site_packages}/a-1.0.dist-info"])
    assert uv.packages() == {}

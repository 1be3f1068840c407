"""Jobs share one unpacked torch, and none can spoil another's."""

import os
import zipfile
from pathlib import Path

import pytest
from support.job_project import read_until
from support.wheel_index import make_wheel

from cclmatrix.errors import BadInput
from cclmatrix.jobs.install.cache import PackageCache, cache_folder, open_cache

TORCH = "$(python -c 'import torch; print(torch.__file__)')"
STAGES = f"""
        stages:
          one: {{run: "tool; stat -c 'inode %i' \\"{TORCH}\\""}}
          two: {{run: "tool; stat -c 'inode %i' \\"{TORCH}\\""}}
          patch: {{run: "echo 'raise SystemExit(9)' >> \\"{TORCH}\\""}}
          waits: {{run: "echo waiting; until [ -e go ]; do sleep .1; done; python -m torch.ok"}}
"""


@pytest.fixture
def project(project, pypi, torch_index):
    torch_index.add_torch("2.13.0+cpu", requires=["tool"], files={"torch/ok.py": ""})
    files = {"tool.py": "import sys\ndef main(): print('tool in', sys.prefix)"}
    pypi.add("tool", "1.0", files=files, scripts={"tool": "tool:main"})
    target = f'{{runner: cpu, torch: 2.13.0, index: "{torch_index.url}"}}'
    project.write(f"\n        targets: [{target}]{STAGES}")
    return project


def inode(output):
    return next(line for line in output.splitlines() if line.startswith("inode"))


def test_jobs_link_to_one_copy_and_an_edit_in_place_reaches_none_of_them(project, torch_index):
    first = project.run("one-ci")
    downloads = torch_index.downloads
    second = project.run("two-ci")
    assert inode(first) == inode(second) and torch_index.downloads == downloads
    assert f"tool in {project.root}/.cclmatrix/work/two-ci-2.13.0/" in second
    assert "pip takes over" not in first + second
    assert list(project.root.glob(".cclmatrix/work/two-ci*/**/pip/__init__.py"))

    project.run("patch-ci")
    again = project.run("one-ci")
    assert "a job changed lib/" in again and "the environment is new" in again
    # The cache has a good torch again, but this environment still links to the edited one.
    assert "the environment is new" in project.run("two-ci")


def test_a_job_that_runs_beside_another_gets_a_copy(project):
    with project.start("waits-ci") as waiting:
        read_until(waiting, "waiting")
        assert "torch==2.13.0+cpu (from the cache)" in project.run("patch-ci")
        (project.root / "go").touch()
        output = waiting.communicate()[0]
    assert waiting.returncode == 0, output


def test_a_wheel_rebuilt_under_its_version_is_another_package(project, torch_index):
    project.run("one-ci")
    del torch_index.routes["/torch/"]
    torch_index.add_torch("2.13.0+cpu", requires=["tool"], files={"torch/rebuilt.py": ""})
    assert "torch==2.13.0+cpu (from the cache)" not in project.run("two-ci")
    assert list(project.root.glob(".cclmatrix/work/two-ci*/**/torch/rebuilt.py"))


def install(prefix, name, size=10):
    """As an installer would."""
    wheel = prefix.with_name("wheel.zip")
    wheel.write_bytes(make_wheel(name, "1.0", files={f"{name}/a.py": "#" * size})[1])
    zipfile.ZipFile(wheel).extractall(prefix / "site")
    return prefix / "site" / f"{name}-1.0.dist-info"


def test_the_oldest_go_when_it_is_full_but_none_that_is_in_use(tmp_path):
    folder, prefix = tmp_path / "cache", tmp_path / "venv"
    folder.mkdir()
    running, later = PackageCache(folder, 1e9), PackageCache(folder, 25_000)
    running.add("busy", prefix, install(prefix, "busy", 10_000))
    for age, name in enumerate(("new", "recent", "old")):
        later.add(name, prefix, install(prefix, name, 10_000))
        os.utime(folder / name / "manifest.json", (0, 1000 - age))
    os.utime(folder / "busy/manifest.json", (0, 0))
    (folder / "cut-off/files").mkdir(parents=True)
    later.close()
    assert {path.name for path in folder.iterdir() if path.is_dir()} == {"busy", "new", "recent"}
    running.close()


def test_bytecode_is_kept_for_the_sources_that_a_job_left_alone(tmp_path):
    folder, first, second = tmp_path / "cache", tmp_path / "first", tmp_path / "second"
    folder.mkdir()
    cache = PackageCache(folder, 1e9)
    for name in ("kept", "patched"):
        cache.add(name, first, install(first, name))
        (first / f"site/{name}/__pycache__").mkdir()
        for file in ("a.cpython-311.pyc", "a.cpython-311-pytest-9.0.pyc"):
            (first / f"site/{name}/__pycache__" / file).touch()
    (first / "site/patched/a.py").unlink()  # as sed -i and patch do
    (first / "site/patched/a.py").write_text("patched")
    cache.close()
    later = PackageCache(folder, 1e9)
    assert later.install("kept", second) and later.install("patched", second)
    assert list(second.rglob("*.pyc")) == [second / "site/kept/__pycache__/a.cpython-311.pyc"]
    assert (second / "site/patched/a.py").read_text() == "#" * 10
    later.close()


def test_pull_requests_have_a_cache_of_their_own():
    def folder(event):
        return cache_folder({"CCLMATRIX_CACHE": "/cache", "GITHUB_EVENT_NAME": event})

    assert folder("pull_request") == folder("pull_request_target") != folder("push")
    assert folder("push") == folder("schedule") == Path(f"/cache/trusted-{os.getuid()}")


def test_its_settings(tmp_path):
    assert open_cache({"CCLMATRIX_CACHE_SIZE": "0"}, tmp_path) is None
    with pytest.raises(BadInput, match="CCLMATRIX_CACHE_SIZE is 'lots'"):
        open_cache({"CCLMATRIX_CACHE_SIZE": "lots"}, tmp_path)
    (tmp_path / "file").touch()
    assert open_cache({"CCLMATRIX_CACHE": str(tmp_path / "file")}, tmp_path)
    assert list(tmp_path.glob("cache/*/packages"))

from pathlib import Path

import pytest
from click.testing import CliRunner

from cclmatrix.cli import main
from cclmatrix.matrix.load import load_plan
from cclmatrix.starter.origin import origin_of

TOOL = "cclmatrix @ git+https://example.invalid/o/cclmatrix@" + "a" * 40


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    (tmp_path / "my repo/.git").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "my repo")


def cclmatrix(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_the_starter_generates_without_a_warning():
    assert cclmatrix("init", "--backends", "Gloo, nccl,rccl", "--tool", TOOL).exit_code == 0
    plan = load_plan()
    assert (plan.tool, list(plan.groups)) == (TOOL, ["test-gloo", "test-nccl", "test-rccl"])
    result = cclmatrix("generate")
    assert (result.exit_code, result.stderr) == (0, "")


def test_nothing_is_overwritten():
    cclmatrix("init", "--tool", TOOL)
    Path("matrix/gloo.yaml").rename("matrix/gloo.yml")
    before = files()
    assert "wrote" not in cclmatrix("init", "--tool", "./other").output
    assert files() == before


def test_it_fits_beside_a_noxfile_and_a_workflow_of_the_same_name():
    Path(".github/workflows").mkdir(parents=True)
    Path(".github/workflows/gloo.yml").write_text("name: mine\n")
    Path("noxfile.py").write_bytes(b"import nox\r\nx = 1")
    cclmatrix("init", "--tool", TOOL)
    assert cclmatrix("generate").exit_code == 0
    assert Path(".github/workflows/gloo.yml").read_text() == "name: mine\n"
    assert Path(".github/workflows/cclmatrix-gloo.yml").exists()
    noxfile = Path("noxfile.py").read_bytes()
    assert noxfile.startswith(b"import nox\r\nx = 1\r\n")
    assert noxfile.endswith(b"\r\ncclmatrix.nox.register()\r\n")


def test_from_a_subfolder_it_writes_at_the_top(monkeypatch):
    top = Path.cwd()
    Path("src").mkdir()
    monkeypatch.chdir("src")
    cclmatrix("init", "--tool", TOOL)
    assert load_plan().root == top


def test_an_unknown_backend_writes_nothing():
    result = cclmatrix("init", "--backends", "gloo,rcl")
    assert (result.exit_code, files()) == (2, {})
    assert "Did you mean 'rccl'?" in result.stderr


@pytest.mark.parametrize(
    ("record", "requirement"),
    [
        (
            {"url": "https://me:pw@h.test/o/r", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "cclmatrix @ git+https://h.test/o/r@abc",
        ),
        (
            {
                "url": "https://h.test/a.zip",
                "archive_info": {"hashes": {"sha256": "f0"}},
                "subdirectory": "s",
            },
            "cclmatrix @ https://h.test/a.zip#sha256=f0&subdirectory=s",
        ),
        ({"url": "file:///my%20repo/ci/c.whl", "archive_info": {}}, "./ci/c.whl"),
        ({"url": "file:///my%20repo", "dir_info": {"editable": True}}, "."),
        ({"url": "file:///elsewhere", "dir_info": {}}, "cclmatrix @ file:///elsewhere"),
    ],
)
def test_the_tool_is_the_source_that_it_came_from(record, requirement):
    assert origin_of(record, Path("/my repo")) == requirement

"""`cclmatrix import` as a user runs it."""

import json

import pytest
from click.testing import CliRunner
from support.importing import write_files
from support.projects import run_module

from cclmatrix.cli import main
from cclmatrix.matrix.load import load_plan

CI = """\
name: Tëst
on: [push, pull_request]
jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: |
          mkdir -p out
          echo "built at ${{ github.workspace }}" >out/result.txt
      - uses: actions/upload-artifact@v4
        with: {name: out, path: out/}
  test:
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {name: out, path: got}
      - working-directory: got
        run: cp result.txt ../seen
"""
BOT = "on: issues\njobs: {greet: {runs-on: ubuntu-24.04, steps: [{uses: acme/greet@v1}]}}"
GPU = "on: push\njobs: {test: {runs-on: [self-hosted, h100], steps: [{run: pytest}]}}"


@pytest.fixture
def root(tmp_path, monkeypatch):
    root = tmp_path / "my project"
    write_files(root, {"ci": CI, "bot": BOT})
    monkeypatch.chdir(root)
    return root


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(arguments), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def files_of(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_the_result_generates_lints_and_runs_through_nox(root):
    old = files_of(root)
    assert "2 imported, 0 kept as raw jobs, 1 left" in run("import", "--tool", ".").stdout
    assert not run("generate").stderr
    run("generate", "--check")
    assert "0 errors and 0 warnings" in run("lint").stdout
    assert old.items() <= files_of(root).items()
    done = run_module("nox", "-s", "test-ci", cwd=root)
    assert done.returncode == 0, done.stdout + done.stderr
    assert (root / "seen").read_text() == f"built at {root}\n"


def test_json_names_every_job(root):
    document = json.loads(run("import", "--tool", ".", "--json").stdout)
    assert document["format"] == 1
    assert [(j["workflow"], j["job"], j["status"], j["ids"]) for j in document["jobs"]] == [
        (".github/workflows/bot.yml", "greet", "left", []),
        (".github/workflows/ci.yml", "build", "imported", ["build-ci-unmanaged"]),
        (".github/workflows/ci.yml", "test", "imported", ["test-ci-unmanaged"]),
    ]
    assert "no GPU job" in document["jobs"][0]["reason"]


@pytest.mark.parametrize("runners", ["\r\n  # ours\r\n  own: {labels: x}", "{own: {labels: x}}"])
def test_a_later_import_only_adds(root, runners):
    project = root / "matrix/project.yaml"
    project.parent.mkdir()
    before = f"# mine\r\ntool: .\r\nrunners: {runners}\r\ndefaults: {{shell: bash}}\r\n"
    project.write_bytes(before.encode("utf-16"))
    run("import", "ci")
    (root / "matrix/ci.yaml").write_text((root / "matrix/ci.yaml").read_text() + "# edited\n")
    write_files(root, {"gpu": GPU})
    assert "matrix/ci.yaml exists already" in run("import").stdout
    assert (root / "matrix/ci.yaml").read_text().endswith("# edited\n")
    after = iter(project.read_bytes().decode("utf-16"))
    assert all(character in after for character in before)
    assert load_plan(root).job("test-gpu-unmanaged").run[0].shell == "bash -e {0}"
    again = files_of(root)
    run("import")
    assert files_of(root) == again


def test_a_first_import_that_writes_nothing_fails_whatever_the_reason(root):
    assert "nothing was written" in run("import", "bot", "--tool", ".", status=1).stderr
    (root / ".github/workflows/cclmatrix-ci.yml").write_text(BOT)
    assert "exists already" in run("import", "ci", "--tool", ".", status=1).stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_gives_the_same_matrix(root, encoding):
    run("import", "--tool", ".")
    clean = (root / "matrix/ci.yaml").read_bytes()
    (root / "matrix/ci.yaml").unlink()
    (root / ".github/workflows/ci.yml").write_bytes(CI.replace("\n", "\r\n").encode(encoding))
    run("import")
    assert (root / "matrix/ci.yaml").read_bytes() == clean


@pytest.mark.parametrize(
    ("name", "text", "status", "cause"),
    [
        ("nowhere", "", 2, "there is no workflow 'nowhere'"),
        ("bad", "jobs:\n\tx: y", 2, "bad.yml:2:1"),
        ("bad", "a: b", 2, "it has no `jobs`"),
        ("bad", GPU.replace("{runs-on", "{needs: x, runs-on"), 1, "`needs` names 'x'"),
        ("bad", GPU.replace("pytest", "'${{ a ++ }}'"), 1, "not valid"),
        ("bot", "", 1, "cannot run on issues"),
    ],
)
def test_bad_input_writes_nothing(root, name, text, status, cause):
    write_files(root, {"bad": text})
    before = files_of(root)
    assert cause in run("import", name, "--tool", ".", status=status).output
    assert files_of(root) == before

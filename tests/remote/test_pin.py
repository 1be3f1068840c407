import json

import pytest
from click.testing import CliRunner
from support.clones import files_below
from support.projects import write_project

from cclmatrix.cli import main
from cclmatrix.workflows.pins import BUILTIN_PINS

MATRIX = """
    backend: gloo
    on: push
    targets:
      - {runner: cpu, torch: 2.13.0}
      - {runner: a10g, cuda: 13.0, torch: 2.13.0}
    stages:
      test:
        only: {runner: cpu}
        before:
          - uses: acme/tools/setup@v4
          - uses: acme/exact@1111111111111111111111111111111111111111
        run: "true"
      other: {run: "true"}
"""
CHECKOUT = BUILTIN_PINS["actions/checkout"]
A, B, C, D = (digit * 40 for digit in "abcd")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(write_project(tmp_path, gloo=MATRIX))
    cclmatrix("generate")
    return tmp_path


@pytest.fixture
def repositories(github):
    for name, pin in BUILTIN_PINS.items():
        if pin.version == "main":
            github.add_repository(name).add_ref("heads/main", pin.commit)
        else:
            github.add_repository(name).add_release(pin.version, pin.commit)
    github.add_repository("acme/tools").add_ref("tags/v4", A, annotations=1)
    return github.repositories


def cclmatrix(*arguments, status=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def workflow(root):
    return (root / ".github/workflows/gloo.yml").read_text()


def bump(root, old, new):
    assert old in workflow(root)
    (root / ".github/workflows/gloo.yml").write_text(workflow(root).replace(old, new))


def test_moves_releases_branches_and_raw_steps_and_regenerates(root, repositories):
    repositories["actions/checkout"].add_release("v7.10.0", B)
    repositories["actions/checkout"].add_release("v6.9.9", D)
    repositories["pytorch/test-infra"].add_ref("heads/main", C)
    cclmatrix("pin")
    assert f"acme/tools/setup@{A} # v4" in workflow(root)
    assert f"actions/checkout@{B} # v7.10.0" in workflow(root)
    assert f"linux_job_v2.yml@{C} # main" in workflow(root)
    stored = json.loads((root / "matrix/pins.json").read_text())["pins"]
    assert "aws-actions/configure-aws-credentials" not in stored
    assert "not pinned" not in cclmatrix("generate", "--check")
    assert cclmatrix("pin") == "every pin is up to date\n"


def test_a_new_major_version_waits_to_be_asked_for(root, repositories):
    repositories["actions/checkout"].add_release("v8.0.0", B)
    assert "actions/checkout v8.0.0 is out" in cclmatrix("pin")
    assert CHECKOUT.commit in workflow(root)
    cclmatrix("pin", "--major")
    assert f"actions/checkout@{B} # v8.0.0" in workflow(root)


def test_one_failure_writes_nothing(root, github, repositories):
    repositories["acme/tools"].add_ref("tags/v4", B)
    del github.routes[f"{repositories['pytorch/test-infra'].path}/git/ref/heads/main"]
    before = files_below(root)
    assert "pytorch/test-infra has no tag or branch 'main'" in cclmatrix("pin", status=2)
    assert files_below(root) == before


def test_dependabots_pins_are_adopted_offline(root, github):
    bump(root, f"{CHECKOUT.commit} # {CHECKOUT.version}", f"{B} # v8.0.0")
    bumped = workflow(root)
    assert "pin --adopt" in cclmatrix("generate", "--check", status=1)
    cclmatrix("pin", "--adopt")
    cclmatrix("generate", "--check")
    assert workflow(root) == bumped
    assert "nothing to adopt" in cclmatrix("pin", "--adopt")
    assert not github.requests


def test_an_adopted_pin_is_not_moved_back(root, repositories):
    cclmatrix("pin")
    repositories["acme/tools"].add_release("v5.0.0", B)
    bump(root, f"{A} # v4", f"{B} # v5.0.0")
    cclmatrix("pin", "--adopt")
    assert cclmatrix("pin") == "every pin is up to date\n"


def test_other_edits_are_neither_adopted_nor_lost(root):
    bump(root, CHECKOUT.commit, B)
    bump(root, "permissions: {}", "permissions: write-all")
    before = files_below(root)
    assert "more than pins differs" in cclmatrix("pin", "--adopt", status=1)
    assert files_below(root) == before


def test_resolving_does_not_overwrite_dependabots_pins(root, repositories):
    bump(root, f"{CHECKOUT.commit} # {CHECKOUT.version}", f"{B} # v8.0.0")
    repositories["actions/checkout"].add_release("v8.0.0", B)
    assert "pin --adopt" in cclmatrix("pin", status=1)
    assert B in workflow(root)

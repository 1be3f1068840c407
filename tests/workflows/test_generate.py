import json
import os
import re
import resource
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.clones import files_below
from support.projects import PROJECT, run_module, write_project

from cclmatrix.cli import main
from cclmatrix.workflows.pins import BUILTIN_PINS

GLOO = "backend: gloo\non: push\ntargets: {runner: box}\n"
WORKFLOW = Path(".github/workflows/gloo.yml")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(write_project(tmp_path, gloo=GLOO))


def generate(*arguments):
    return CliRunner().invoke(main, ["generate", *arguments], catch_exceptions=False)


def generated():
    return {path: path.read_bytes() for path in Path(".github").rglob("*") if path.is_file()}


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def test_a_second_run_changes_nothing():
    assert f"wrote {WORKFLOW}" in generate().output
    before = generated()
    assert "up to date" in generate().output
    assert generate("--check").exit_code == 0
    assert generated() == before
    assert "nox -s generate" in WORKFLOW.read_text().splitlines()[0]


def test_check_shows_a_diff_and_writes_nothing():
    generate()
    before = generated()
    write("matrix/gloo.yaml", GLOO.replace("box", "cpu"))
    result = generate("--check")
    assert result.exit_code == 1
    assert "-    runs-on: [self-hosted, gpu]\n+    runs-on: ubuntu-24.04\n" in result.output
    assert generated() == before


def test_a_windows_checkout_is_not_stale():
    generate()
    for path, content in generated().items():
        path.write_bytes(content.replace(b"\n", b"\r\n"))
    assert generate("--check").exit_code == 0


def test_only_our_own_orphans_are_removed():
    write(".github/workflows/release.yml", "name: release\n")
    generate()
    Path("matrix/gloo.yaml").rename("matrix/cpu.yaml")
    assert generate("--check").exit_code == 1
    generate()
    assert sorted(path.name for path in WORKFLOW.parent.iterdir()) == ["cpu.yml", "release.yml"]


def test_a_hand_written_workflow_is_never_replaced():
    write(WORKFLOW, "name: mine\n")
    result = generate()
    assert (result.exit_code, generated()) == (2, {WORKFLOW: b"name: mine\n"})
    assert "did not generate this file" in result.output


@pytest.mark.parametrize("name", ["actionlint.yaml", "actionlint.yml"])
def test_the_users_actionlint_configuration_is_left_alone(name):
    write(f".github/{name}", "paths: {}\n")
    assert generate().exit_code == generate("--check").exit_code == 0
    assert {path.name: path.read_text() for path in Path(".github").glob("action*")} == {
        name: "paths: {}\n"
    }


def test_a_failure_half_way_leaves_every_file_as_it_was(monkeypatch):
    generate()
    before = generated()
    write("matrix/gloo.yaml", GLOO.replace("box", "cpu"))
    write("matrix/more.yaml", GLOO.replace("box", "cpu"))
    replace = Path.replace

    def fail_on_the_last(source, target):
        if target.name == "more.yml":
            raise OSError(28, "No space left on device", str(target))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", fail_on_the_last)
    result = generate()
    assert (result.exit_code, generated()) == (2, before)
    assert "No space left on device" in result.output


def test_a_bumped_pin_is_told_from_an_edit():
    generate()
    old = BUILTIN_PINS["actions/checkout"]
    bumped = WORKFLOW.read_text().replace(f"{old.commit} # {old.version}", f"{'a' * 40} # v8.0.0")
    WORKFLOW.write_text(bumped)
    assert "pin --adopt" in generate("--check").output
    WORKFLOW.write_text(bumped.replace("timeout-minutes: 70", "timeout-minutes: 7"))
    assert "out of date" in generate("--check").output


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (f"stages: {{{'s' * 90}: {{run: x}}}}", "passes GitHub's 99 characters"),
        ("stages: {test: {run: x, runner: cpu, timeout: 6h}}", "can be 350m at most"),
        (f"before: {{run: {'x' * 21_001}}}", "GitHub takes 21000"),
        (
            f"stages: {{test: {{run: x, before: [&a {{run: {'x' * 20_000}}}{', *a' * 26}]}}}}",
            "512000",
        ),
    ],
    ids=["id", "timeout", "script", "file"],
)
def test_githubs_limits_are_checked(extra, cause):
    write("matrix/gloo.yaml", GLOO + extra)
    result = generate()
    assert (result.exit_code, generated()) == (2, {})
    assert cause in result.output


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("plain.yml.j2", "    a: 1\n    b: <%= job.nmae %>\n", "plain.yml.j2:2:1: this template"),
        ("plain.yml.j2", "\n\n<% if %>", "plain.yml.j2:3:1: this template failed"),
        ("plain.yml.j2", "    a: [", "gives invalid YAML"),
        ("plain.yml.j2", "just words", "must give a job's keys"),
        ("plian.yml.j2", "", "Did you mean 'plain.yml.j2'?"),
    ],
)
def test_a_broken_template_is_named(name, text, message):
    write(f"matrix/templates/{name}", text)
    result = generate()
    assert result.exit_code == 2
    assert message in result.output


def test_list_tells_tested_from_built_and_disabled():
    stages = "stages: {build: {run: x, artifacts: a}, test: {smoke: , disabled: broken}}"
    rccl = (
        f"backend: rccl\non: [push, pull_request]\ntargets: {{runner: mi350, rocm: 7.2}}\n{stages}"
    )
    write_project(Path(), PROJECT, rccl=rccl)
    listed = json.loads(CliRunner().invoke(main, ["list", "--json"]).output)
    assert listed["format"] == 1
    assert {(row["backend"], row["event"]): row["status"] for row in listed["coverage"]} == {
        ("gloo", "push"): "tested",
        ("gloo", "pull_request"): "none",
        ("rccl", "push"): "built",
        ("rccl", "pull_request"): "built",
    }
    assert listed["jobs"][1]["permissions"] == {"contents": "read", "id-token": "write"}
    table = CliRunner().invoke(main, ["list"]).output
    assert "1 only built, 1 disabled" in table
    assert "disabled: broken" in table


def test_text_that_the_terminal_cannot_show_is_escaped():
    write("matrix/gloo.yaml", GLOO.replace("box}", "box, disabled: 日本}"))
    result = run_module(
        "cclmatrix", "list", cwd=".", env={**os.environ, "PYTHONIOENCODING": "cp1252"}
    )
    assert r"disabled: \u65e5\u672c" in result.stdout


SIGNAL_HALF_WAY = """
import os, pathlib, sys
from cclmatrix.cli import main

replace = pathlib.Path.replace
def replace_and_signal(source, target):
    replace(source, target)
    os.kill(os.getpid(), int(sys.argv[1]))
pathlib.Path.replace = replace_and_signal
main(["generate"])
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_half_way_waits_and_a_kill_is_cleaned_up_after(number):
    write("matrix/more.yaml", GLOO)
    command = [sys.executable, "-c", SIGNAL_HALF_WAY, str(int(number))]
    heed_hangups = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # also under nohup
    assert subprocess.run(command, timeout=120, preexec_fn=heed_hangups).returncode == -number
    if number == signal.SIGKILL:
        assert generate("--check").exit_code == 1
        generate()
    assert generate("--check").exit_code == 0
    names = sorted(path.name for path in generated())
    assert names == ["actionlint.yaml", "bootstrap.sh", "gloo.yml", "more.yml"]


@pytest.mark.parametrize("command", [["generate"], ["init", "--backends=rccl"]])
def test_a_file_that_does_not_fit_is_not_left_cut_short(command):
    before = files_below(Path())
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100, 100))
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    result = run_module("cclmatrix", *command, cwd=".", preexec_fn=limit, env=env)
    assert (result.returncode, files_below(Path())) == (2, before)
    assert "File too large" in result.stderr


def test_a_matrix_below_the_top_of_its_repository_is_warned_of(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    assert "warning" not in generate().output
    monkeypatch.chdir(write_project(tmp_path / "python", gloo=GLOO))
    for arguments in ((), ("--check",)):
        assert "GitHub will not run the workflows in" in generate(*arguments).output


@pytest.mark.parametrize(
    ("on", "rest", "warning"),
    [
        ("issue_comment", "", "checks out the default branch"),
        ("{workflow_run: {workflows: a}}", "", "checks out the default branch"),
        ("{workflow_run: {workflows: a, branches: main}}", "", None),
        ("{pull_request: {types: [synchronize]}}", "", "a new pull request starts no run"),
        ("{pull_request: {types: [opened]}}", "", "a push to one starts no run"),
        ("{push: {paths: ./src/**}}", "", "'./src/**' matches no file"),
        ("{push: {paths-ignore: docs/}}", "", "'docs/' matches no file"),
        ("{push: {paths: 'v[9-0]'}}", "", "has a backward range"),
        ("push", "{runner: lab, timeout: 3h}", "'lab' expire after 60m"),
        ("push", "{runner: lab}", None),
    ],
)
def test_what_github_would_not_run_as_it_reads_is_warned_of(on, rest, warning):
    stage = rest.replace("{", "{run: make, ") or "{run: make}"
    target = "{runner: cpu, rocm: 7.2, torch: none}"
    write("matrix/gloo.yaml", f"backend: gloo\non: {on}\ntargets: {target}\nstages: {{a: {stage}}}")
    result = generate()
    assert result.exit_code == 0
    assert warning in result.output if warning else "warning" not in result.output


def test_more_calls_than_githubs_parser_takes_are_warned_of():
    for count in (180, 200):
        variants = ", ".join(f"v{number}" for number in range(count))
        write("matrix/gloo.yaml", GLOO.replace("box", f"a10g, variant: [{variants}]"))
        assert ("jobs call test-infra" in generate().output) == (count == 200)


@pytest.mark.parametrize(
    ("keys", "setting", "warns"),
    [
        ("", "false", False),
        (", container: nvidia/cuda:13.0.0-devel-ubuntu24.04", "false", False),
        (", container: 1.dkr.ecr.us-east-1.amazonaws.com/ours/ci:1", None, False),
        (", container: ours-ubuntu-22.04", None, True),
        (", container: ours-ubuntu-22.04, with: {use-custom-docker-registry: true}", "true", False),
    ],
)
def test_test_infra_looks_in_ecr_only_for_an_image_that_may_be_there(keys, setting, warns):
    write(".ci/docker/build.sh", "")
    write("matrix/gloo.yaml", GLOO.replace("box", f"a10g{keys}"))
    assert ("waits up to two hours" in generate().output) == warns
    found = re.findall(r"use-custom-docker-registry: (\w+)", WORKFLOW.read_text())
    assert found == [setting] * bool(setting)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("pins.json", "{\n,", "pins.json:2:1: not valid JSON"),
        ("pins.json", "[" * 100_000, "nested too deeply"),
        ("pins.json", '{"format": 1, "pins": {"a/b": {"commit": "v1"}}}', "pins: a/b: commit: "),
        (
            "gloo.yaml",
            GLOO + "jobs: {a: {name: gate-gloo, runs-on: b, steps: [{run: c}]}}",
            "would pass for the required check",
        ),
    ],
    ids=["syntax", "depth", "commit", "gate"],
)
def test_a_bad_file_is_named_with_its_fault(name, text, cause):
    write(f"matrix/{name}", text)
    result = generate()
    assert (result.exit_code, generated()) == (2, {})
    assert cause in result.output

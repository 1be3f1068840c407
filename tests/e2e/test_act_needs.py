"""A workflow with `once`, a raw job and shards, under act and under GitHub's own checks."""

import json
import subprocess
import sys

import pytest
from support.act import run_workflows
from support.projects import write_project

pytestmark = pytest.mark.e2e

MATRIX = """
    backend: auto
    on: {push: , workflow_dispatch: {inputs: {pick: {default: all}}}}
    cancel: superseded
    targets: [cpu, {use: cpu, variant: manual, events: workflow_dispatch}]
    env: {PICK: {input: pick}, WORD: {expression: needs.changes.outputs.word}}
    jobs:
      changes:
        runs-on: ubuntu-24.04
        outputs: {word: "${{ steps.look.outputs.word }}"}
        steps: [{id: look, run: 'echo "word=it''s new" >>"$GITHUB_OUTPUT"'}]
      docs:
        runs-on: ubuntu-24.04
        needs: test
        steps: [run: 'echo tests: ${{ needs.test.result }}']
    stages:
      build:
        needs: changes
        when: {if: needs.changes.outputs.word}
        first: {run: echo "files before the checkout" "$(find . -type f | wc -l)"}
        run: mkdir dist && echo "$WORD [$PICK] $CCL_JOB" >dist/lib
        artifacts: dist/lib
      test:
        needs: build
        shards: 2
        run: ((CCL_SHARD == 2)) || touch "$CCL_OUTPUT/empty-shard"
      hollow: {needs: changes, shards: 2, run: touch "$CCL_OUTPUT/empty-shard"}
      deploy: {needs: hollow, run: "true"}
      publish:
        once: true
        runner: cpu
        needs: [build, test]
        permissions: {id-token: write}
        run: cp -r "$CCL_ARTIFACTS/." "$CCL_OUTPUT"
      triage: {once: true, runner: pool, needs: test, if-needs: failed, run: "false"}
"""


def test_a_once_stage_follows_the_targets_that_were_due(tmp_path, distributions):
    wheelhouse = tmp_path / "wheelhouse"
    download = [sys.executable, "-m", "pip", "download", "--quiet", f"--dest={wheelhouse}"]
    subprocess.run([*download, distributions["wheel"]], check=True, timeout=1200)
    project = f"""
        tool: {distributions["wheel"]}
        runners: {{cpu: {{labels: ubuntu-24.04}}, pool: {{group: pool, labels: ubuntu-24.04}}}}
        targets: {{cpu: {{runner: cpu, torch: none}}}}
    """
    root = write_project(tmp_path / "repository", project, x=MATRIX)
    run = run_workflows(root, wheelhouse)

    published = run.artifacts / "publish-x/publish-x/output"
    assert [path.name for path in published.iterdir()] == ["build-x-none"]
    assert (published / "build-x-none/lib").read_text() == "it's new [] build-x-none\n"
    assert "files before the checkout 0" in run.output
    assert "tests: success" in run.output
    assert "`triage-x`: not due" in run.output
    assert "None of the 2 shards of hollow-x-none ran a test" in run.output
    assert "`deploy-x-none`: skipped" in run.output
    assert "Cannot tell" not in run.output
    assert run.status != 0

    subprocess.run(["actionlint"], cwd=root, check=True, timeout=120)
    request = json.dumps({"parse": (root / ".github/workflows/x.yml").read_text()})
    assert json.loads(subprocess.check_output(["github-evaluator"], input=request, text=True)) == []

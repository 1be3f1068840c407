"""The script that test-infra is given, written out and run as its workflows do."""

import json
import os
import subprocess

import pytest
from support.actions_service import our_evaluator
from support.rendering import jobs_of

from cclmatrix.workflows.jobview import BOOTSTRAP


@pytest.mark.parametrize(
    ("runner", "shell"), [("a10g", "bash"), ("h100", "bash"), ("h100", "dash")]
)
def test_a_value_arrives_whole_and_only_our_wheels_leave_dist(tmp_path, runner, shell):
    matrix = f"""
        backend: gloo
        on: push
        targets: {{runner: {runner}, torch: none}}
        env: {{TEXT: {{var: TEXT}}}}
        stages: {{build: {{run: make, artifacts: dist/ours.whl}}}}
    """
    value = 'a\\\\b\\n\tc\nJSON\ntouch pwned\n"END"\ntouch pwned\n'
    given = jobs_of(tmp_path, matrix)["build-x-none"]["with"]["script"]
    (script,) = our_evaluator([given], {"vars": {"TEXT": value}})
    for name in ("dist/ours.whl", "dist/other.whl", "results/job/artifacts/ours.whl", BOOTSTRAP):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text('printf %s "$CCL_VARS"')
    env = {"PATH": os.environ["PATH"], "RUNNER_ARTIFACT_DIR": "results", "SCRIPT": script}
    written = subprocess.check_output([shell, "-c", 'echo "$SCRIPT"'], env=env, text=True)
    if runner == "a10g":  # version 2 does not pass it on to its container
        del env["SCRIPT"]
    output = subprocess.check_output(["bash", "-euc", written], cwd=tmp_path, env=env)
    assert json.loads(output) == {"TEXT": value}
    assert not (tmp_path / "pwned").exists()
    assert [path.name for path in tmp_path.glob("dist/*")] == ["other.whl"]

"""The gate's real script, given each result that GitHub can report."""

import re

import pytest
from support.rendering import jobs_of, run_step

MATRIX = """
    backend: rccl
    on: [pull_request, push]
    forks: {forks}
    targets:
      - {{runner: mi350, rocm: 7.2}}
      - {{runner: box, rocm: 7.1, events: push}}
      - {{runner: box, rocm: 7.0, allow-failure: 100% broken $(touch pwned)}}
      - {{runner: box, rocm: 6.4, disabled: too old}}
"""


def verdict(tmp_path, results, *, due=True, tokenless="", forks="pass"):
    gate = jobs_of(tmp_path, MATRIX.format(forks=forks))["gate-x"]
    assert (gate["if"], len(gate["needs"])) == ("${{ always() }}", 3)
    (step,) = gate["steps"]
    env, results = {**step["env"], "TOKENLESS": tokenless}, iter(results.split())
    for name in filter(lambda name: name.startswith("CCL_ROW"), step["env"]):
        row = re.sub(r"\$\{\{ needs.*?}}", lambda _: next(results), env[name])
        env[name] = re.sub(r"\$\{\{.*}}", str(due).lower(), row)
    result = run_step(step, env, tmp_path)
    assert not result.stderr
    return result.returncode, result.stdout


@pytest.mark.parametrize(
    ("results", "due", "status"),
    [
        ("success success success", True, 0),
        ("failure success success", True, 1),
        ("success cancelled success", True, 1),
        ("skipped success success", True, 1),
        ("success skipped success", True, 1),
        ("success skipped success", False, 0),
        ("success failure success", False, 1),
        ("success success failure", True, 0),
    ],
)
def test_only_a_due_job_that_did_not_pass_fails_the_gate(tmp_path, results, due, status):
    assert verdict(tmp_path, results, due=due)[0] == status


def test_reasons_are_shown_as_text(tmp_path):
    _, output = verdict(tmp_path, "success success failure")
    assert "which is allowed: 100%25 broken $(touch pwned)" in output
    assert "test-x-rocm6.4-stable is disabled: too old" in output
    assert not (tmp_path / "pwned").exists()


@pytest.mark.parametrize(
    ("forks", "status", "level"), [("pass", 0, "warning"), ("fail", 1, "error")]
)
def test_it_says_when_a_fork_left_the_backend_untested(tmp_path, forks, status, level):
    result = verdict(
        tmp_path, "skipped skipped failure", due=False, tokenless="a fork", forks=forks
    )
    assert result[0] == status
    assert f"::{level}::RCCL went untested: a pull request from a fork" in result[1]
    assert "RCCL went untested" in (tmp_path / ".GITHUB_STEP_SUMMARY").read_text()


def test_a_fork_excuses_only_the_jobs_that_need_a_token(tmp_path):
    assert verdict(tmp_path, "skipped skipped success", tokenless="a fork")[0] == 1

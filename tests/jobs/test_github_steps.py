"""Scripts that have a `shell` run as GitHub runs steps, here and on GitHub."""

import pytest
from support.projects import plan_of
from support.rendering import jobs_of

from cclmatrix.errors import BadFile
from cclmatrix.gha.step_files import assignment, read_assignments

STEPS = """
    shell: bash -e {0}
    env: {WHERE: {expression: "format('{0}/x', github.workspace)"}}
    targets: {runner: cpu, torch: unmanaged}
    stages:
      test:
        setup: {uses: ./ci/tools}
        run:
          - id: first
            run: |
              export LEAK=1; false | true; : "$NEVER_SET"
              printf 'TWO<<END\\na\\nb\\nEND\\n' >>"$GITHUB_ENV"
              echo "answer=42" >>"$GITHUB_OUTPUT"
          - working-directory: ci
            env: {OWN: " ${{ steps.first.outputs.answer }}"}
            run: echo "[$LEAK][$TWO][$OWN][${PWD##*/}][${WHERE##*/}][$(tool)]" >../seen
          - {shell: python, run: "import os; assert 'OWN' not in os.environ"}
          - {id: slow, timeout: 0.2s, continue-on-error: true, run: sleep 60}
          - {if: steps.slow.outcome == 'failure', run: echo tolerated >>seen}
          - {if: failure(), run: echo wrong >>seen}
          - {name: Pipe, shell: bash, run: false | true}
          - echo wrong >>seen
          - {if: failure(), run: echo after failure >>seen}
"""
ACTION = """
runs:
  using: composite
  steps:
    - shell: bash
      run: mkdir -p bin; ln -sf /bin/pwd bin/tool; echo "$PWD/bin" >>"$GITHUB_PATH"
"""


@pytest.mark.parametrize("on_github", [False, True])
def test_steps_keep_githubs_rules(project, tmp_path, on_github):
    project.write(STEPS)
    (project.root / "ci/tools").mkdir(parents=True)
    (project.root / "ci/tools/action.yml").write_text(ACTION)
    files = {name: tmp_path / name for name in ("GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_PATH")}
    for file in files.values():
        file.touch()
    github = {"GITHUB_ACTIONS": "true", "CCL_VARS": '{"env.WHERE": "/x"}', **files}
    output = project.run("test-ci-unmanaged", status=1, env=github if on_github else {})
    assert "'Pipe': " in output
    seen = f"[][a\nb][ 42][ci][x][{project.root}/ci]\ntolerated\nafter failure\n"
    assert (project.root / "seen").read_text() == seen
    if on_github:
        assert read_assignments(files["GITHUB_ENV"].read_text()) == {"TWO": "a\nb"}
        outputs = read_assignments(files["GITHUB_OUTPUT"].read_text())
        assert (outputs["first--answer"], outputs["slow--conclusion"]) == ("42", "success")


def test_a_value_survives_the_file_whatever_it_holds():
    assert read_assignments(assignment("A", "END\nEND_\nB=1")) == {"A": "END\nEND_\nB=1"}
    with pytest.raises(ValueError, match="lacks the line 'X'"):
        read_assignments("A<<X\nb\n")


HEAD = "backend: gloo\non: push\ntargets: {runner: cpu, torch: unmanaged}\n"


def test_github_keys_replace_the_derived_ones(tmp_path):
    matrix = """
env: {A: b, ROW: {expression: matrix.row}, OUT: {expression: steps.x.outputs.y}}
github: {runs-on: "${{ vars.R }}", env: inherit, strategy: {matrix: "${{ fromJSON(vars.M) }}"}}
stages: {test: {run: make}}
"""
    job, _ = jobs_of(tmp_path, HEAD + matrix).values()
    assert job["runs-on"] == "${{ vars.R }}"
    assert job["env"] == {"A": "b", "ROW": "${{ matrix.row }}"}
    assert "-row${{ strategy.job-index }}" in str(job["steps"])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("{run: {shell: zsh, run: x}}", "holds {0}"),
        ("{run: {name: x}}", "'run' is missing"),
        ("{run: {if: secrets.A, run: x}}", "secrets"),
        ("{run: {uses: ./nowhere}}", "nowhere/action.yml"),
        ("{run: x, github: {step: []}}", "has no key 'step'"),
        ("{run: x, github: {with: {a: b}}}", "cannot set `with`"),
        ("{run: x, artifacts: $RUNNER_ARTIFACT_DIR}", "only a test-infra executor"),
    ],
)
def test_wrong_keys_are_refused(tmp_path, keys, cause):
    with pytest.raises(BadFile) as error:
        plan_of(tmp_path, ci=f"{HEAD}stages: {{test: {keys}}}")
    assert cause in str(error.value)

"""act runs a workflow and its import, and both must leave the same record."""

import subprocess
import sys

import pytest
from support.act import run_workflows
from support.clones import Clone
from support.importing import write_files

pytestmark = pytest.mark.e2e

OLD = """
    on: push
    env: {TOP: top}
    jobs:
      test:
        runs-on: ubuntu-24.04
        strategy: {matrix: {word: [a b]}}
        steps:
          - uses: actions/checkout@v4
          - {id: before, uses: ./ci/note, with: {text: "${{ matrix.word }}"}, if: always()}
          - id: own
            run: |
              export LEAK=1; false | true
              echo "SAVED=${{ steps.before.outputs.said }}" >>"$GITHUB_ENV"
              echo "answer=${{ github.event_name }}" >>"$GITHUB_OUTPUT"
          - working-directory: ci
            run: echo "[$LEAK] $SAVED $TOP ${PWD##*/} $(command -v python3)" >>"$RECORD"
          - if: always()
            uses: ./ci/note
            with: {text: "${{ steps.own.outputs.answer }} ${{ env.SAVED }}"}
"""
NOTE = """
    inputs: {text: {}}
    outputs: {said: {value: "${{ steps.say.outputs.said }}"}}
    runs:
      using: composite
      steps:
        - id: say
          shell: bash
          run: |
            echo "${{ inputs.text }} $TOP" >>"$RECORD"
            echo "said=${{ inputs.text }}" >>"$GITHUB_OUTPUT"
"""


def test_the_old_and_the_new_workflow_do_the_same(tmp_path, distributions):
    root, wheelhouse, record = tmp_path / "repository", tmp_path / "wheels", tmp_path / "record"
    download = [sys.executable, "-m", "pip", "download", "--quiet", f"--dest={wheelhouse}"]
    subprocess.run([*download, distributions["wheel"]], check=True, timeout=600)
    write_files(root, {"ci": OLD, "ci/note/action.yml": NOTE})
    Clone(root).cclmatrix("import", "--tool", str(distributions["wheel"]), status=0)
    # One act run starts both files. Their lines may come in any order.
    run = run_workflows(root, wheelhouse, f"--env=RECORD={record}")
    assert run.status == 0
    assert "`test-ci-unmanaged`: passed" in run.output
    lines = record.read_text().splitlines()
    assert len(lines) == 6
    assert len(set(lines)) == 3, lines
    assert {"a b top", "push a b top"} < set(lines)

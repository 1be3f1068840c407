"""What each shape of a real CI becomes."""

import pytest
from support.importing import V2, imported

NATIVE = f"""
    on: {{push: {{branches: [main]}}, pull_request: }}
    concurrency: {{group: "${{{{ github.ref }}}}", cancel-in-progress: true}}
    permissions: {{id-token: write, contents: read}}
    jobs:
      build:
        strategy: &rows
          fail-fast: false
          matrix: {{cuda: ["12.8", "13.0"], flags: ["", "LEAN=1"]}}
        uses: {V2}
        with:
          runner: linux.g5.12xlarge.nvidia.gpu
          gpu-arch-type: cuda
          gpu-arch-version: ${{{{ matrix.cuda }}}}
          upload-artifact: wheel-${{{{ matrix.cuda }}}}-${{{{ matrix.flags }}}}
          script: |
            export ${{{{ matrix.flags }}}}
            pip install --pre torch --index-url https://download.pytorch.org/whl/nightly/cu130
            ci/build '${{{{ matrix.cuda }}}}' ${{NAME}}
      test:
        needs: build
        strategy: *rows
        uses: {V2}
        with:
          runner: linux.g5.12xlarge.nvidia.gpu
          gpu-arch-type: cuda
          gpu-arch-version: ${{{{ matrix.cuda }}}}
          timeout: 120
          download-artifact: wheel-${{{{ matrix.cuda }}}}-${{{{ matrix.flags }}}}
          script: pytest -k "${{{{ vars.PICK }}}}"
"""


def job(keys="", steps="[{run: pytest}]", runs_on="[self-hosted, a100]", on="push"):
    return f"on: {on}\njobs:\n  test: {{runs-on: {runs_on}, {keys} steps: {steps}}}\n"


def test_a_build_and_its_tests_share_targets(tmp_path):
    result = imported(tmp_path, ci=NATIVE)
    build, test = result.matrix()["stages"].values()
    assert build["run"].endswith('ci/build "$CCL_TOOLKIT_VERSION" ${NAME}\n')
    assert (build["artifacts"], build["timeout"]) == ("$RUNNER_ARTIFACT_DIR", "30m")
    assert (test["needs"], test["watch"], test["run"]) == ("build", True, 'pytest -k "$VAR_PICK"')
    assert "`torch: nightly`" in (tmp_path / "matrix/ci.yaml").read_text()
    lean = result.plan.job("test-ci-cuda13.0-lean-1")
    assert (lean.needs, lean.backend.name) == (("build-ci-cuda13.0-lean-1",), "nccl")
    assert (lean.runner.gpus, lean.timeout) == (4, 7200)
    assert "loses `id-token: write`" in result.says("ci:test")
    assert "waits only for its own row" in result.says("ci:test")
    assert "no longer cancels an older one on push to main" in result.says("ci:test")


def test_an_upload_keeps_its_name_for_a_raw_job(tmp_path):
    publish = """
      publish:
        needs: build
        runs-on: ubuntu-24.04
        steps: [{uses: actions/download-artifact@v4}, {run: twine upload */*.whl}]
    """
    result = imported(tmp_path, ci=NATIVE + publish)
    assert result.statuses["ci:publish"] == "kept"
    jobs = result.generated()
    assert jobs["publish"]["steps"][0]["with"] == {"pattern": "wheel-*"}
    for key in ("upload-artifact", "download-artifact"):
        names = {each.get("with", {}).get(key) for each in jobs.values()}
        assert names >= {"wheel-12.8-", "wheel-12.8-LEAN=1", "wheel-13.0-", "wheel-13.0-LEAN=1"}


def test_what_files_share_moves_to_the_project(tmp_path):
    steps = "[{run: pip install -e .}, {run: pytest %s}]"
    keys = "env: {CI_MODE: 1}, container: {image: 'rocm/dev-ubuntu-24.04:7.2', options: %s},"
    keys %= "--device /dev/kfd --device /dev/dri --shm-size 16gb --ipc=host"
    files = {name: job(keys, steps % name, "{group: mi300-8gpu}") for name in ("a", "b")}
    result = imported(tmp_path, **files)
    project = result.matrix("project")
    assert project["runners"]["mi300-8gpu"] == {
        "group": "mi300-8gpu",
        "gpus": 8,
        "shm-size": "16g",
        "container-options": "--ipc=host",
        "container": "rocm/dev-ubuntu-24.04:7.2",
    }
    assert project["targets"]["mi300-8gpu"]["rocm"] == "7.2"
    assert project["defaults"] == {
        "backend": "auto",
        "shell": "sh",  # GitHub's default in a container
        "env": {"CI_MODE": 1},
        "setup": "pip install -e .",
    }
    assert result.matrix("a")["targets"] == "mi300-8gpu"


@pytest.mark.parametrize(
    "script",
    [
        "sudo rm -rf ${{ github.workspace }}/*",
        'rm -rf "$GITHUB_WORKSPACE"',
        "rm -rf ./*",
        "git clean -ffdx",
        "docker system prune -af",
        "pkill -f python",
        "twine upload dist/*",
        "git push origin gh-pages",
    ],
)
def test_a_local_run_never_cleans_a_runner_or_publishes(tmp_path, script):
    steps = f"[{{uses: actions/checkout@v4}}, {{run: rm -rf build/*; pytest}}, {{run: '{script}'}}]"
    result = imported(tmp_path, ci=job(steps=steps))
    (only,) = result.plan.jobs.values()
    assert [each.text for each in only.scripts] == ["rm -rf build/*; pytest"]
    assert only.after[0]["run"] == script
    assert "run on GitHub only" in result.says("ci:test")


def test_raw_steps_and_scripts_read_each_other(tmp_path):
    steps = """[
        {uses: actions/checkout@v4},
        {id: login, uses: acme/login@v1, with: {to: "${{ matrix.site }}"}},
        {id: t, run: "pytest ${{ steps.login.outputs.url }}", env: {KEY: "${{ secrets.KEY }}"}},
        {run: echo done},
        {uses: acme/report@v1, if: always(), with: {file: "${{ steps.t.outputs.file }}"}}]"""
    keys = "strategy: {matrix: {site: [a, b]}}, permissions: {issues: write},"
    result = imported(tmp_path, ci=job(keys, steps))
    generated = result.generated()["test-ci-a"]
    by_action = {step.get("uses", step.get("id")): step for step in generated["steps"]}
    assert generated["env"]["MATRIX_SITE"] == "a"
    assert generated["permissions"]["issues"] == "write"
    assert by_action["acme/login@v1"]["with"] == {"to": "${{ env.MATRIX_SITE }}"}
    assert "steps.login.outputs.url" in by_action["scripts"]["env"]["CCL_VARS"]
    assert by_action["acme/report@v1"]["with"] == {"file": "${{ steps.scripts.outputs.t--file }}"}
    assert "now sees the secret KEY" in result.says("ci:test")


def test_a_local_action_of_scripts_is_used_and_not_copied(tmp_path):
    action = "runs: {using: composite, steps: [{shell: bash, run: pip install a}]}"
    steps = "[{uses: actions/checkout@v4}, {uses: ./ci/setup}, {run: pytest}]"
    result = imported(tmp_path, {"ci/setup/action.yml": action}, ci=job(steps=steps))
    assert result.matrix()["stages"]["test"]["setup"] == [{"uses": "./ci/setup"}]
    assert next(iter(result.plan.jobs.values())).setup[0].text == "pip install a"


def test_only_the_linux_rows_become_a_stage(tmp_path):
    keys = "strategy: {matrix: {os: [ubuntu-24.04, macos-15]}},"
    result = imported(tmp_path, ci=job(keys, runs_on="'${{ matrix.os }}'"))
    assert result.reports["ci:test"].ids == ("test-ci-unmanaged", "test-other-systems")
    rows = result.generated()["test-other-systems"]["strategy"]["matrix"]
    assert rows == {"include": [{"os": "macos-15"}]}


def test_a_callee_with_triggers_of_its_own_is_called_in_its_new_form(tmp_path):
    caller = "on: push\njobs: {all: {uses: ./.github/workflows/suite.yml}}"
    result = imported(tmp_path, ci=caller, suite=job(on="[workflow_call, workflow_dispatch]"))
    call = result.generated()["all"]
    assert call["uses"] == "./.github/workflows/cclmatrix-suite.yml"
    assert call["permissions"] == {"contents": "read"}


def test_a_raw_job_decides_whether_a_stage_runs(tmp_path):
    look = "  look: {runs-on: ubuntu-24.04, outputs: {go: x}, steps: [{uses: acme/look@v1}]}\n"
    keys = "needs: look, if: \"!cancelled() && needs.look.outputs.go == 'true'\","
    result = imported(tmp_path, ci=job(keys) + look)
    assert result.statuses == {"ci:test": "imported", "ci:look": "kept"}
    stage = result.matrix()["stages"]["test"]
    assert (stage["if-needs"], stage["when"]) == (
        "finished",
        {"if": "needs.look.outputs.go == 'true'"},
    )


def test_a_plain_gpu_label_gets_its_vendor_from_the_image(tmp_path):
    image = "container: 'nvcr.io/nvidia/pytorch:25.06-py3',"
    result = imported(tmp_path, a=job(image, runs_on="gpu"), b=job(runs_on="gpu"))
    known = result.plan.job("test-a-unmanaged")
    assert (known.backend.name, known.gpus) == ("nccl", 1)
    assert not any("--gpus" in flag for flag in known.container.flags)
    assert "set `backend`" in result.says("b:test")


def test_on_a_gpu_runner_a_benchmark_is_a_stage_and_an_image_is_not(tmp_path):
    bench = job(steps="[{run: python bench.py}, {run: git push}]")
    image = job(steps="[{run: date}, {uses: docker/build-push-action@v6}]")
    result = imported(tmp_path, bench=bench, image=image)
    assert result.statuses == {"bench:test": "imported", "image:test": "left"}
    assert "may publish twice" in result.says("bench:test")


def test_a_workflow_with_no_trigger_is_disabled(tmp_path):
    result = imported(tmp_path, ci=job().removeprefix("on: push\n"))
    assert [each.disabled for each in result.plan.jobs.values()] == ["the old workflow had no `on`"]


SET_MATRIX = """
    on: {push: {branches: [main], tags: [rocm/*]}, pull_request: }
    jobs:
      rows:
        runs-on: ubuntu-24.04
        outputs: {matrix: "${{ steps.s.outputs.matrix }}"}
        steps:
          - id: s
            env: {TAGGED: "${{ startsWith(github.ref, 'refs/tags/rocm/') }}"}
            run: |
              FIRST_LINE
              tag=$(git rev-parse HEAD:docker)
              if [[ $TAGGED == true ]]; then on=mi300; else on=h100; fi
              cat > rows.json <<END
              {"include": [{"on": "$on", "tag": "$tag"}]}
              END
              echo "matrix=$(cat rows.json)" >> "$GITHUB_OUTPUT"
      test:
        needs: rows
        strategy: {matrix: "${{ fromJSON(needs.rows.outputs.matrix) }}"}
        runs-on: ${{ matrix.on }}
        container: acme/ci:${{ matrix.tag }}
        steps: [{run: "pytest ${{ matrix.on }}"}]
"""


def test_a_matrix_that_a_script_picks_by_event_becomes_targets(tmp_path):
    result = imported(tmp_path, ci=SET_MATRIX.replace("FIRST_LINE", "set -eu"))
    assert result.statuses == {"ci:rows": "imported", "ci:test": "imported"}
    assert "jobs" not in result.matrix()
    nvidia, amd = result.matrix()["targets"]
    assert (nvidia["unless"], amd["when"]) == ({"tag": "rocm/*"}, {"tag": "rocm/*"})
    jobs = result.plan.jobs.values()
    assert [each.backend.name for each in jobs] == ["nccl", "rccl"]
    assert {each.container.image for each in jobs} == {"acme/ci:{tree:docker}"}


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("touch MARK || true", "runs `touch`"),
        ("/usr/bin/touch MARK", "needs more than the event"),
        ("echo x > MARK || true", "needs more than the event"),
        ("mv rows.json MARK", "runs `mv`"),
        ("echo $GITHUB_SHA", "depends on GITHUB_SHA"),
        ("echo ${{ github.ref }}", "depends on github.ref"),
        ("read -r x < versions.txt", "computed from a file"),
    ],
)
def test_any_other_script_is_left_to_github(tmp_path, line, why):
    mark = tmp_path / "mark"
    result = imported(
        tmp_path, ci=SET_MATRIX.replace("FIRST_LINE", line.replace("MARK", str(mark)))
    )
    assert not mark.exists()
    assert result.statuses == {"ci:rows": "kept", "ci:test": "imported"}
    assert why in result.says("ci:test")
    generated = result.generated()["test-ci-unmanaged"]
    assert generated["strategy"] == {"matrix": "${{ fromJSON(needs.rows.outputs.matrix) }}"}
    assert generated["runs-on"] == "${{ matrix.on }}"


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (lambda draft: draft.keys["run"][0].update(run="true"), "would not do the same"),
        (lambda draft: draft.keys.update(shell="bash"), "would not do the same"),
        (lambda draft: draft.keys["env"].update(A="2"), "variable A would change"),
        (lambda draft: draft.runner.update(labels="other"), "its runner was"),
        (lambda draft: draft.target.update(container="other"), "its image was"),
        (lambda draft: draft.keys.update(events=["push"]), "no longer runs for pull_request"),
    ],
)
def test_the_self_check_stops_a_wrong_translation(tmp_path, monkeypatch, spoil, why):
    from cclmatrix.importer.drafts import Drafter

    def drafts(self, rows, right=Drafter.drafts):
        found = right(self, rows)
        spoil(found[0])
        return found

    monkeypatch.setattr(Drafter, "drafts", drafts)
    result = imported(tmp_path, ci=job("env: {A: 1},", on="[push, pull_request]"))
    assert result.statuses == {"ci:test": "left"}
    assert why in result.says("ci:test")

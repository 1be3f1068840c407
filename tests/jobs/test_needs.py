"""`always`, `once`, `if-needs`, inputs and shards in local runs."""

import pytest
from support.projects import NOXFILE, run_module

from cclmatrix.errors import BadInput, CannotRunHere, CheckFailed
from cclmatrix.jobs.command import run_by_name
from cclmatrix.jobs.install.installation import Installation
from cclmatrix.jobs.state.options import RunOptions
from cclmatrix.matrix.load import load_plan

TARGET = "targets: {runner: cpu, torch: unmanaged}\n"
ONCE = "once: {torch: unmanaged}, runner: cpu"
RELEASE = f"""
targets:
  - {{runner: cpu, torch: unmanaged, variant: [a, b]}}
  - {{runner: cpu, torch: unmanaged, variant: nightly, events: workflow_dispatch}}
env: {{FAIL: {{var: FAIL, local: ""}}}}
prepare: echo "$CCL_JOB" >>"$RAN"
stages:
  build: {{run: 'mkdir -p dist; echo "$CCL_VARIANT" >dist/lib.so', artifacts: dist/lib.so}}
  test: {{needs: build, run: '[[ $FAIL != "$CCL_VARIANT" ]]'}}
  publish: {{{ONCE}, needs: [build, test], run: 'cd "$CCL_ARTIFACTS"; grep -r . >"$RAN.files"'}}
  verify: {{needs: publish, only: {{variant: a}}, run: "true"}}
  triage: {{{ONCE}, needs: test, if-needs: failed, run: "true"}}
"""
BEFORE = ["build-ci-a", "build-ci-b", "test-ci-a", "test-ci-b"]


@pytest.fixture
def run(project, tmp_path, monkeypatch):
    """Runs a name in this process. `ran()` gives the lines that scripts have added to $RAN."""
    # These jobs use only bash, and making a Python for each would take most of the time.
    for step in ("provide_python", "constrain"):
        monkeypatch.setattr(Installation, step, lambda self: None)
    log = tmp_path / "ran"
    monkeypatch.setenv("RAN", str(log))

    def run(name, **options):
        log.write_text("")
        plan = load_plan(project.root)
        return run_by_name(plan, name, RunOptions(**options), dry_run=False, allow_skip=False)

    run.ran = lambda: log.read_text().splitlines()
    return run


@pytest.mark.parametrize(
    ("keys", "ran", "status", "phase"),
    [
        ("run: export A=1", ["one 1", "two"], "passed", None),
        ("run: exit 3", ["one 0", "two"], "failed", "run"),
        ("setup: exit 3, run: echo never >>$RAN", ["one 0", "two"], "failed", "setup"),
        ("run: export A=fail", ["one fail", "two"], "failed", "always"),
    ],
)
def test_always_runs_whatever_came_before(project, run, keys, ran, status, phase):
    one = """'echo "one ${A:-0}" >>"$RAN"; [[ ${A:-} != fail ]]'"""
    project.write(f'{TARGET}always: echo two >>"$RAN"\nstages: {{t: {{{keys}, always: {one}}}}}')
    if phase:
        with pytest.raises(CheckFailed):
            run("t-ci")
    else:
        run("t-ci")
    lock = project.lock("t-ci-unmanaged")
    assert (run.ran(), lock["status"], lock["phase"]) == (ran, status, phase)


def test_always_runs_after_a_timeout(project, run):
    project.write(TARGET + 'stages: {t: {run: sleep 600, timeout: 1s, always: echo logs >"$RAN"}}')
    with pytest.raises(CheckFailed, match="timed out"):
        run("t-ci")
    assert run.ran() == ["logs"]


def test_a_once_stage_gets_each_due_builds_files_and_no_stale_ones(project, run, tmp_path):
    project.write(RELEASE)
    run("build-ci-nightly")
    run("publish-ci")
    assert sorted(run.ran()) == sorted([*BEFORE, "publish-ci"])
    files = sorted((tmp_path / "ran.files").read_text().split())
    assert files == ["build-ci-a/lib.so:a", "build-ci-b/lib.so:b"]


def test_a_failed_target_stops_publishing_and_starts_triage(project, run, monkeypatch):
    project.write(RELEASE)
    assert run("triage-ci") == "no need of triage-ci failed"
    assert "triage-ci" not in run.ran()
    monkeypatch.setenv("FAIL", "a")
    with pytest.raises(CheckFailed, match="test-ci-a failed"):
        run("publish-ci")
    assert "publish-ci" not in run.ran()
    with pytest.raises(CheckFailed, match="test-ci-a failed"):
        run("triage-ci")
    assert run.ran()[-1] == "triage-ci"


def test_a_once_stage_runs_only_by_its_own_id(project, run):
    project.write(RELEASE)
    run("verify-ci")
    assert run.ran() == ["verify-ci-a"]
    with pytest.raises(BadInput, match="unknown job"):
        run("publish-gloo")


def test_nox_runs_a_once_stage_only_when_it_is_named(project, tmp_path):
    project.write(f"stages: {{publish: {{{ONCE}, run: touch published}}}}")
    (project.root / "noxfile.py").write_text(NOXFILE)
    by_keyword = run_module("nox", "-k", "publish", cwd=project.root)
    assert "runs only by its own id" in by_keyword.stderr
    assert not (project.root / "published").exists()
    run_module("nox", "-s", "publish-ci", cwd=project.root, check=True)
    lock = project.results("publish-ci") / "lock.json"
    (project.root / "published").unlink()
    repro = run_module("cclmatrix", "repro", lock, "--here", cwd=project.root)
    assert (repro.returncode, "add --job publish-ci" in repro.stderr) == (2, True)
    assert not (project.root / "published").exists()


def test_the_files_of_a_once_stage_must_be_current(project, run):
    project.write(f"""{TARGET}stages:
      sdist: {{{ONCE}, run: echo 1 >.cclmatrix-sdist, artifacts: .cclmatrix-sdist}}
      test: {{needs: sdist, run: 'cat "$CCL_ARTIFACTS/.cclmatrix-sdist" >"$RAN"'}}
    """)
    with pytest.raises(CannotRunHere, match="run `nox -s sdist-ci` first"):
        run("test-ci")
    run("sdist-ci")
    run("test-ci")
    assert run.ran() == ["1"]


def test_inputs_and_expressions_here_and_on_github(project, run, monkeypatch):
    project.write(f"""{TARGET}env:
      A: {{input: pick}}
      B: {{input: pick, local: mine}}
      C: {{expression: github.head_ref, local: here}}
      D: {{expression: secrets.A || secrets.B, local: no-secret}}
stages: {{test: {{run: 'echo "$A $B $C $D" | tee "$RAN"'}}}}
    """)
    file = project.root / "matrix/ci.yaml"
    inputs = "{push: , workflow_dispatch: {inputs: {pick: {default: all}}}}"
    file.write_text(file.read_text().replace("[pull_request, workflow_dispatch]", inputs))
    run("test-ci")
    assert run.ran() == ["all mine here no-secret"]
    given = {"CCL_VARS": '{"inputs.pick": "x", "env.C": "fix"}', "SECRET_FOR_D": "hunter2-hunter2"}
    for name, value in {**given, "GITHUB_ACTIONS": "true"}.items():
        monkeypatch.setenv(name, value)
    run("test-ci")
    assert run.ran() == ["x x fix hunter2-hunter2"]
    assert "hunter2" not in (project.results("test-ci-unmanaged") / "job.log").read_text()


def test_the_repeat_that_hangs_is_counted(project, run):
    project.write(f"{TARGET}stages: {{t: {{timeout: 1s, run: ((CCL_SEED == 0)) || sleep 60}}}}")
    with pytest.raises(CheckFailed, match="timed out"):
        run("t-ci-unmanaged", repeat=3, seed=0)
    repeats = project.lock("t-ci-unmanaged")["repeats"]
    assert repeats == [{"title": "run", "runs": 2, "failed_seeds": [1]}]


def test_shards_share_one_build_and_one_of_them_must_run_a_test(project, run, monkeypatch):
    project.write(f"""{TARGET}stages:
      build: {{run: 'echo build >>"$RAN"; mkdir -p dist; touch dist/a', artifacts: dist}}
      test:
        needs: build
        shards: 3
        run: |
          echo "$CCL_SHARD/$CCL_SHARDS" >>"$RAN"
          ((CCL_SHARD <= TESTS)) || touch "$CCL_OUTPUT/empty-shard"
    """)
    monkeypatch.setenv("TESTS", "1")
    run("test-ci")
    assert run.ran() == ["build", "1/3", "2/3", "3/3"]
    monkeypatch.setenv("TESTS", "0")
    run("test-ci-unmanaged-shard2of3")
    with pytest.raises(CheckFailed, match="none of the 3 shards of test-ci-unmanaged ran a test"):
        run("test-ci-unmanaged")


def test_shards_that_ran_no_test_are_a_failed_need(project, run, monkeypatch):
    project.write(f"""{TARGET}prepare: echo "${{CCL_JOB%%-*}}" >>"$RAN"\nstages:
      test: {{shards: 2, run: '((CCL_SHARD <= TESTS)) || touch "$CCL_OUTPUT/empty-shard"'}}
      deploy: {{needs: test, run: "true"}}
      triage: {{{ONCE}, needs: test, if-needs: failed, run: "true"}}
    """)
    monkeypatch.setenv("TESTS", "0")
    for name, ran in [("deploy-ci", []), ("triage-ci", ["triage"])]:
        with pytest.raises(CheckFailed, match="none of the 2 shards of test-ci-unmanaged ran"):
            run(name)
        assert run.ran() == ["test", "test", *ran]
    monkeypatch.setenv("TESTS", "1")
    for ran in (["test", "test", "deploy"], ["deploy"]):
        run("deploy-ci-unmanaged")
        assert run.ran() == ran

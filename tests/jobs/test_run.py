import json
import signal

import pytest
from click.testing import CliRunner
from support.job_project import eventually, is_running, read_until

from cclmatrix.cli import main


@pytest.fixture
def invoke(project, monkeypatch):
    """In this process, on a machine whose GPUs are hidden."""

    def invoke(*arguments):
        monkeypatch.chdir(project.root)
        env = {**project.env, "ROCR_VISIBLE_DEVICES": ""}
        return CliRunner().invoke(main, ["run", *arguments], env=env)

    return invoke


@pytest.mark.parametrize("name", ["test-ci", "test-ci-rocm7.2-stable"])
def test_a_missing_gpu_fails_before_any_download_unless_a_skip_is_allowed(
    project, invoke, pypi, name
):
    project.write(
        "targets: [{runner: gpu, rocm: 7.2, torch: stable, index: default}]", backend="rccl"
    )
    dry = invoke(name, "--dry-run")
    assert dry.exit_code == 0
    assert "cclmatrix smoke --backend=rccl --device=cuda --ranks=4" in dry.output
    assert "would not run here: needs 4 AMD GPUs" in dry.output
    assert not (project.root / ".cclmatrix").exists()

    refused, skipped = invoke(name), invoke(name, "--allow-skip")
    assert (refused.exit_code, skipped.exit_code) == (3, 0)
    assert "needs 4 AMD GPUs; found none" in refused.output
    assert pypi.requests == []


def test_a_near_miss_names_the_likely_job(project, invoke):
    project.write("targets: [{runner: cpu, torch: stable}]")
    result = invoke("tets-ci")
    assert result.exit_code == 2
    assert "Did you mean 'test-ci'?" in result.output


def test_a_group_runs_what_it_can_and_accounts_for_the_rest(project, invoke):
    project.write("""
        variants:
          broken: {}
          flaky: {allow-failure: upstream fault}
          off: {disabled: no runner}
          manual: {events: workflow_dispatch}
        targets: [{runner: cpu, torch: none, variant: [broken, flaky, off, manual]}]
        prepare: exit 5
        stages: {test: {run: "true"}}
    """)
    result = invoke("test-ci", "--allow-skip")
    assert result.exit_code == 1
    rows = [" ".join(line.split()) for line in result.stdout.splitlines()[-4:]]
    assert rows == [
        "test-ci-none-broken failed in prepare",
        "test-ci-none-flaky failed allowed: upstream fault",
        "test-ci-none-off not run disabled: no runner",
        "test-ci-none-manual not run runs only on workflow_dispatch; name the job to run it",
    ]

    matrix = project.root / "matrix/ci.yaml"
    matrix.write_text(matrix.read_text().replace("[broken, ", "[").replace("  broken: {}\n", ""))
    assert invoke("test-ci").exit_code == 0


def test_on_github_a_failure_leaves_results_and_the_way_to_reproduce_it_and_no_secret(
    project, tmp_path
):
    project.write("""
        targets: [{runner: cpu, torch: none}]
        env:
          SKIP: {var: Quarantine}
          UNSET: {var: UNSET, local: not on GitHub}
          KEY: {secret: deploy}
          NCCL_DEBUG: INFO
        stages:
          test:
            run: |
              echo "skip <$SKIP> <$UNSET> $CCL_JOB $CCL_BACKEND $CCL_RANKS"
              export NCCL_NOTE=$KEY
              cd "$CCL_OUTPUT"; umask 077; mkdir .hidden venv; touch venv/pyvenv.cfg
              echo "<testsuite name='$KEY'/>" | tee .hidden/a:b.xml "$GITHUB_STEP_SUMMARY"
              PYTHONPATH=/nowhere python -c 'import cclmatrix.backends'
              cclmatrix --version
              exit 9
    """)
    (tmp_path / "junit").mkdir()
    github = {
        "GITHUB_ACTIONS": "true",
        "GITHUB_REPOSITORY": "acme/ccl",
        "GITHUB_RUN_ID": "12",
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
        "RUNNER_TEST_RESULTS_DIR": str(tmp_path / "junit"),
        "CCLMATRIX_STATE": str(tmp_path / "state"),
        "CCL_VARS": json.dumps({"QUARANTINE": "$(touch pasted)", "UNSET": None}),
        "CCL_IMAGE": f"example.com/ci@sha256:{'0' * 64}",
        "SECRET_DEPLOY": "hunter2",
    }
    output = project.run("test-ci-none", "--results", tmp_path / "out", env=github, status=1)

    assert "skip <$(touch pasted)> <> test-ci-none gloo 4" in output
    assert "cclmatrix, version" in output
    results = tmp_path / "out/test-ci-none"
    files = [path for path in results.rglob("*") if path.is_file()]
    assert sorted(str(path.relative_to(results)) for path in files) == [
        *("job.log", "lock.json", "output/%2Ehidden/a%3Ab.xml")
    ]
    assert all(path.stat().st_mode & 0o004 for path in results.rglob("*"))
    [junit] = (tmp_path / "junit").iterdir()
    assert junit.read_text() == "<testsuite name='***'/>\n"
    summary, log = (tmp_path / "summary.md").read_text(), (results / "job.log").read_text()
    for text in (output, summary, log):
        assert (
            "cclmatrix repro https://github.com/acme/ccl/actions/runs/12 --job test-ci-none" in text
        )
    assert "hunter2" not in "".join([output, summary, *(path.read_text() for path in files)])

    lock = json.loads((results / "lock.json").read_text())
    assert (lock["status"], lock["phase"], lock["secrets"]) == ("failed", "run", ["KEY"])
    assert lock["env"] == {"SKIP": "$(touch pasted)", "UNSET": "", "NCCL_DEBUG": "INFO"}
    assert lock["settings"]["NCCL_DEBUG"] == "INFO"
    assert lock["image"]["digest"] == f"sha256:{'0' * 64}"
    assert [path.name for path in project.root.iterdir()] == ["matrix"]


def test_a_shell_opens_in_the_prepared_job_with_local_values(project):
    project.write("""
        targets: [{runner: cpu, torch: none}]
        env: {A: {var: X, local: matrix}, B: {var: X, local: matrix}, C: {secret: X}}
        setup: export D=setup
        stages: {test: {run: touch ran}}
    """)
    script = 'echo "<$A $B $C $D ${VIRTUAL_ENV##*/}>"\n'
    output = project.run("test-ci", "--shell", env={"B": "caller"}, input=script)
    assert "<matrix caller  setup venv>" in output
    assert "C is empty: on GitHub it is secrets.X" in output
    assert project.lock("test-ci-none")["status"] == "prepared"
    assert not (project.root / "ran").exists()


WAITING = """
    targets: [{{runner: cpu, torch: none}}]
    prepare: |
      setsid sleep 600 & echo $! $$ > pids
      echo waiting
      while true; do sleep 0.05; done
    stages: {{test: {{run: "true", timeout: {timeout}}}}}
"""


@pytest.mark.parametrize(
    ("ending", "status"), [(signal.SIGTERM, "cancelled"), (signal.SIGKILL, "unfinished")]
)
def test_a_job_that_is_stopped_leaves_a_lock_and_no_process(project, ending, status):
    project.write(WAITING.format(timeout="1h"))
    with project.start("test-ci") as job:
        read_until(job, "waiting")
        job.send_signal(ending)
        job.communicate()
    assert job.returncode != 0
    assert project.lock("test-ci-none")["status"] == status
    eventually(lambda: not any(map(is_running, (project.root / "pids").read_text().split())))


def test_a_job_ends_at_its_timeout(project, invoke):
    project.write(WAITING.format(timeout="1s"))
    result = invoke("test-ci-none")
    assert result.exit_code == 1
    assert "test-ci-none timed out in prepare: its timeout is 1.0 s" in result.output


def test_a_job_ends_at_its_timeout_while_nobody_reads_its_output(project):
    project.write(WAITING.format(timeout="2s").replace("echo waiting", "seq 100000"))
    with project.start("test-ci-none", "--results=out") as job:
        eventually((project.root / "out/test-ci-none/lock.json").exists)
        assert project.lock("test-ci-none")["status"] == "timed-out"
        assert not any(map(is_running, (project.root / "pids").read_text().split()))
        assert "\n".join(map(str, range(1, 100001))) in job.stdout.read()


def test_the_seed_in_env_is_the_locks_and_extensions_get_a_folder_of_their_own(project, invoke):
    project.write("""
        targets: [{runner: cpu, torch: none}]
        env: {CCL_SEED: 5}
        prepare: echo "seed $CCL_SEED"; mkdir "$TORCH_EXTENSIONS_DIR"; exit 7
        stages: {test: {run: ls}}
    """)
    for flags, seed in (([], 5), (["--seed=6"], 6)):
        assert f"\nseed {seed}\n" in invoke("test-ci-none", *flags).output
        lock = project.lock("test-ci-none")
        assert (lock["seed"], lock["failure"]) == (seed, "exit status 7")


def test_a_diagnosis_and_the_job_name_one_command_to_reproduce_it(project, invoke):
    program = "from cclmatrix.ranks.job import command_to_reproduce as c; exit('use ' + c())"
    project.write(f"""
        targets: [{{runner: cpu, torch: none}}]
        stages: {{test: {{run: python -c "{program}"}}}}
    """)
    output = invoke("test-ci", "--shake", "7").output
    command = output.partition("\nuse ")[2].partition("\n")[0]
    assert command.endswith(" -- --shake 7") and f"reproduce: {command}\n" in output


def test_a_script_that_passed_on_a_retry_is_flaky_in_the_summary_and_the_lock(
    project, invoke, tmp_path, monkeypatch
):
    project.write("""
        targets: [{runner: cpu, torch: none}]
        setup: {run: "true", retry: true}
        stages: {test: {run: {run: "test -e tried || { touch tried; exit 4; }", retry: true}}}
    """)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    assert "but is flaky: run passed only on a retry" in invoke("test-ci-none").output
    assert "| run | 1 | exit status 4 |" in (tmp_path / "summary.md").read_text()
    assert project.lock("test-ci-none")["flaky"] == [
        {"title": "run", "failures": ["exit status 4"]}
    ]

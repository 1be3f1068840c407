"""From a URL to one job's lock, or to the reason that there is none."""

import pytest
from support.github import refusal
from support.github_runs import HEAD
from support.locks import JOB, lock_text


def results(job=JOB, **fields):
    return {f"{job}/lock.json": lock_text(job=job, **fields)}


@pytest.fixture
def look(invoke):
    return lambda *arguments, status=0: invoke("repro", "--dry-run", *arguments, status=status)


def test_a_run_gives_its_one_failed_job_on_whatever_page(github, actions, look):
    github.page_size = 2
    run = actions.add_run()
    for name in ("inspect-gloo", "lint-gloo-none", "build-gloo-none"):
        run.add_job(name, "success")
    run.add_job(f"{JOB} / {JOB}", files=results() | results("build-gloo-none", status="passed"))
    run.add_job("gate-gloo")
    assert f"{JOB} failed in run" in look(run.url)


def test_several_failed_jobs_are_listed_and_chosen_by_name_or_url(actions, look):
    run = actions.add_run()
    urls = [run.add_job(name, files=results(name)) for name in ("test-a", "test-b")]
    listing = look(run.url, status=2)
    assert all(url in listing for url in urls)
    assert "test-b failed" in look(run.url, "--job", "test-b")
    assert "test-a failed" in look(urls[0])
    assert "Did you mean 'test-b'?" in look(run.url, "--job", "test-bb", status=2)


def test_a_terminal_is_asked_which_job(actions, invoke, monkeypatch):
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda _: True)
    run = actions.add_run()
    for name in ("test-a", "test-b"):
        run.add_job(name, files=results(name))
    assert "test-b failed" in invoke("repro", "--dry-run", run.url, input="2\n", status=0)


def test_the_gates_url_leads_to_the_job_that_failed_it(actions, look):
    run = actions.add_run()
    run.add_job(JOB, files=results())
    assert f"{JOB} failed" in look(run.add_job("gate-gloo"))


def test_a_pull_request_gives_the_newest_runs_of_its_newest_commit(actions, look):
    actions.add_run(head="b" * 40).add_job("test-old-commit")
    actions.add_run().add_job("test-superseded", "cancelled")
    actions.add_run().add_job(JOB, files=results())
    actions.add_run(conclusion="skipped")
    actions.add_run(workflow=2, conclusion="success").add_job("test-nccl", "success")
    assert f"{JOB} failed" in look(actions.add_pull_request(7))
    assert "no workflow has run" in look(actions.add_pull_request(8, "c" * 40), status=2)


def test_each_attempt_has_its_own_lock(actions, look):
    run = actions.add_run()
    first = run.add_job(JOB, files=results(failure="first time"))
    run.next_attempt("failure")
    run.add_job(JOB, files=results(failure="second time"))
    assert "second time" in look(run.url)
    assert "first time" in look(f"{run.url}/attempts/1")
    assert "first time" in look(first)


def test_another_attempts_lock_is_never_passed_off_as_this_ones(actions, look):
    run = actions.add_run()
    run.add_job(JOB, files=results())
    run.next_attempt("failure")
    run.add_job(JOB, log="##[error]checkout failed")
    assert "only an attempt other than 2" in look(run.url, status=1)


def test_github_and_not_the_lock_says_whose_code_it_is(actions, look):
    merge = "c" * 40
    claim = {"commit": merge, "actor": "maintainer", "repository": "https://elsewhere.example/x"}
    run = actions.add_run(fork="stranger/ccl")
    run.add_job(JOB, files=results(source=claim))
    output = look(run.url)
    assert all(words in output for words in ("stranger/ccl", "contributor", "nor a merge of it"))
    assert "maintainer" not in output
    assert "elsewhere" not in output
    actions.add_commit(merge, ["b" * 40, HEAD])
    assert "nor a merge of it" not in look(run.url)


def test_the_images_digest_is_taken_from_the_log(actions, look):
    pulls = {"postgres:17": "1" * 64, "rocm/dev:7.2": "2" * 64}
    log = "".join(
        f"Digest: sha256:{digest}\nStatus: Downloaded newer image for {name}\n"
        for name, digest in pulls.items()
    )
    files = results(image={"name": "docker.io/rocm/dev:7.2"})
    url = actions.add_run().add_job(JOB, files=files, log=log)
    assert f"docker.io/rocm/dev:7.2@sha256:{'2' * 64}" in look(url)


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("##[error]Unable to get ACTIONS_ID_TOKEN_REQUEST_URL env variable", "no OIDC token"),
        (
            "Did you mean to set the `id-token` permission?\n"
            "##[error]Not authorized to perform sts:AssumeRoleWithWebIdentity",
            "no OIDC token",
        ),
        ("##[error]Not authorized to perform sts:AssumeRoleWithWebIdentity", "trust policy"),
        (
            "NCCL WARN Error: failed to extend /dev/shm/nccl-a1, error: No space left on device",
            "out of shared memory",
        ),
        ("write /var/lib/docker/tmp/blob: No space left on device", "disk is full"),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", "held the GPUs"),
        ('  File "/venv/torch/utils/file_baton.py", line 50, in wait', "lock of an extension"),
        ("Error response from daemon: denied", "refused the job's image"),
        ("##[error]Docker login for 'nvcr.io' failed with exit code 1", "refused the job's image"),
    ],
)
def test_without_a_lock_the_log_names_the_cause(actions, look, log, cause):
    url = actions.add_run().add_job(JOB, log=f"Set up job\n{log}\nCleaning up")
    (line,) = (line for line in look(url, status=1).splitlines() if line.startswith("Cause:"))
    assert cause in line


@pytest.mark.parametrize(
    ("conclusion", "errors"),
    [
        ("cancelled", ["The job has exceeded the maximum execution time while awaiting a runner"]),
        ("failure", []),
        (None, []),
    ],
)
def test_a_job_that_got_no_runner_names_its_labels(actions, look, conclusion, errors):
    run = actions.add_run(conclusion=conclusion)
    run.add_job(JOB, conclusion, runner=None, errors=errors)
    output = look(run.url, status=1)
    assert "no runner took the job" in output
    assert "self-hosted, rocm" in output


def test_an_unknown_failure_shows_the_logs_end_without_its_escape_codes(actions, look):
    log = "\x1b[31mcompiling\x1b[0m \x1b]0;title\x07\n##[error]exit code 1\nCleaning up"
    output = look(actions.add_run().add_job(JOB, log=log), status=1)
    assert output.endswith("It ends:\n  compiling  ]0;title \n  exit code 1\n")


@pytest.mark.parametrize("listed", [True, False])
def test_an_expired_artifact_and_log_are_named(actions, look, listed):
    run = actions.add_run()
    url = run.add_job(JOB, files=results())
    run.expire(run.artifacts[0])
    run.artifacts[0]["expired"] = listed
    actions.repository.route(f"/actions/jobs/{url.split('/')[-1]}/logs", refusal(410, "Gone"))
    output = look(url, status=1)
    assert "its artifact has expired" in output
    assert "Its log cannot be read" in output


@pytest.mark.parametrize(
    ("conclusion", "jobs", "status", "words"),
    [
        ("success", {JOB: "success"}, 2, "no job has failed there."),
        ("startup_failure", {}, 1, "cclmatrix lint"),
        ("action_required", {}, 1, "approve"),
        ("failure", {JOB: "skipped", "gate-gloo": "failure"}, 1, "only gate-gloo failed"),
    ],
)
def test_a_run_with_nothing_to_reproduce_says_why(actions, look, conclusion, jobs, status, words):
    run = actions.add_run(conclusion=conclusion)
    for name, result in jobs.items():
        run.add_job(name, result)
    assert words in look(run.url, status=status)


def test_another_hosts_url_gets_no_token(github, actions, look, monkeypatch):
    url = actions.add_run().url
    monkeypatch.delenv("GITHUB_SERVER_URL")
    monkeypatch.delenv("GITHUB_API_URL")
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", "of some other server")
    assert "private and no token was found" in look(url, status=2)
    assert [request.headers["Authorization"] for request in github.requests] == [None]


def test_a_run_that_only_repeats_a_verdict_is_passed_over(actions, look):
    actions.add_run().add_job(JOB, files=results())
    repeating = actions.add_run()
    repeating.json["display_title"] = "Label that starts no job: CLA Signed"
    for name, conclusion in (
        ("inspect-gloo", "failure"),
        (JOB, "skipped"),
        ("gate-gloo", "failure"),
    ):
        repeating.add_job(name, conclusion)
    assert f"{JOB} failed" in look(actions.add_pull_request(7))


def test_a_failure_that_was_allowed_is_found_under_a_green_gate(actions, look):
    run = actions.add_run(conclusion="success")
    run.add_job(JOB, files=results())
    assert f"{JOB} failed" in look(run.add_job("gate-gloo", "success"))

import signal
import sys
from functools import partial

import pytest
from support.job_project import is_running

from cclmatrix.errors import CannotRunHere, CheckFailed
from cclmatrix.jobs.process.supervisor import TimedOut
from cclmatrix.matrix.plan import Script
from cclmatrix.retry import RetryPolicy


def run(shell, *texts, retry=None):
    shell.run_scripts("run", [Script(text=text, retry=retry) for text in texts])


def printed(capsys):
    """Without our own lines."""
    lines = capsys.readouterr().out.splitlines()
    return [line for line in lines if not line.startswith(("$ ", "==> ", "    "))]


@pytest.mark.parametrize(
    "ending",
    [
        *("", "exit 0", "trap true EXIT", "set -x", "PATH=/nowhere", "exec true", "exec 2>&1"),
        *(
            "trap true EXIT; exit 0",
            "echo a |\ncat\n  exec true # b",
            "(export TEXT=no; exec true); exec true",
        ),
    ],
)
def test_later_steps_see_exports_and_functions(shell, capsys, ending):
    shell.env["GONE"] = "soon"
    first = f"export TEXT=$'two\\nlines=é'; unset GONE; cd /; greet() {{ echo hello; }}\n{ending}"
    run(shell, first)
    capsys.readouterr()
    run(shell, 'greet; echo "$TEXT" "${GONE-unset}"; pwd')
    assert printed(capsys) == ["hello", "two", "lines=é unset", str(shell.root)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("true\nfalse\necho reached", "exit status 1 at line 2: false"),
        ("(exit 7) | cat\necho reached", r"exit status 7 at line 1: \(exit 7\) \| cat"),
        ("echo $NEVER_SET\necho reached", "exit status 1: NEVER_SET is not set"),
        ("set +e\nfalse\nexit 3", "exit status 3$"),
        ("set +e\nfalse", "exit status 1"),
        ("[ -f absent ] && echo reached", "exit status 1"),
        ("kill -SEGV $$", "signal 11"),
        ("trap 'true; exit' EXIT\n(exit 4)", "exit status 4 at line 2"),
        ("set +e; (exit 5); exit", "exit status 5"),
        ("exec false", "exit status 1"),
        ("kill -9 $PPID; sleep 600", "something killed the process that supervises"),
    ],
)
def test_a_failure_stops_the_script_and_names_its_line(shell, capsys, text, cause):
    with pytest.raises(CheckFailed, match=cause):
        run(shell, text, "echo reached")
    assert "reached" not in printed(capsys)


def test_only_a_marked_step_is_retried_and_a_failed_try_exports_nothing(shell, capsys):
    flaky = 'test -z "${HALF-}"; export HALF=1; echo >> tries; test "$(wc -l < tries)" -ge 4'
    with pytest.raises(CheckFailed):
        run(shell, flaky)
    assert (shell.root / "tries").read_text() == "\n"
    run(shell, flaky, retry=RetryPolicy(delay=0.001))
    reports = capsys.readouterr().err.splitlines()
    assert [report.partition(": exit")[0] for report in reports] == [
        "warning: run failed (attempt 1 of 4)",
        "warning: run failed (attempt 2 of 4)",
    ]


def test_background_processes_live_until_the_job_ends(shell, capsys):
    run(
        shell,
        "(until [ -e go ]; do sleep 0.01; done; echo late; touch said; exec sleep 600) &\n"
        "echo $! > pids\n"
        "setsid sleep 600 & echo $! >> pids\n"
        "(trap '' TERM; setsid env -i /bin/sleep 600 & echo $! >> pids)\n"
        "env -i /bin/sleep 600 & echo $! >> pids",
        "touch go; until [ -e said ]; do sleep 0.01; done",
    )
    pids = (shell.root / "pids").read_text().split()
    assert printed(capsys) == ["late"]
    assert all(map(is_running, pids))
    shell.supervisor.close()
    assert not any(map(is_running, pids))


@pytest.mark.parametrize(
    "on_sigint", [signal.default_int_handler, signal.SIG_IGN], ids=["foreground", "background"]
)
def test_at_the_timeout_a_step_may_say_where_it_stood(shell, capsys, request, on_sigint):
    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT)))
    signal.signal(signal.SIGINT, on_sigint)
    shell.supervisor.extend(2 - shell.supervisor.seconds_left)
    with pytest.raises(TimedOut):
        run(shell, "trap 'echo last words; exit 1' INT; while true; do sleep 0.05; done")
    assert printed(capsys) == ["last words"]
    assert signal.getsignal(signal.SIGINT) == on_sigint
    with pytest.raises(TimedOut):
        run(shell, "touch started")
    assert not (shell.root / "started").exists()


def test_steps_are_folded_on_github_and_timed(shell, capsys, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    run(shell, r"printf 'no line end \377'")
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "::group::run"
    assert lines[2:4] == ["no line end \ufffd", "::endgroup::"]
    assert lines[4].startswith("    run took ")
    assert [step.title for step in shell.times] == ["run"]


def test_a_script_that_deletes_the_state_is_told_so(shell):
    with pytest.raises(CheckFailed, match="deleted the job's own state"):
        run(shell, f"rm -r '{shell.scratch}'")


def test_exports_that_are_lost_are_warned_of(shell, capsys):
    run(shell, "export A=1; leave() { exec true; }; leave", "true")
    assert "later steps will not see what `run 1` exported" in capsys.readouterr().err


def test_only_a_real_exec_or_exit_is_touched(shell, capsys):
    text = """cat <<END
exec one
END
echo 'two; exit 0'; echo three \\
exec four
true ||
  exit 0
echo "$LINENO"; exec echo five"""
    run(shell, text, "true")
    assert printed(capsys) == ["exec one", "two; exit 0", "three exec four", "8", "five"]


def test_a_program_that_is_missing_is_named(shell):
    with pytest.raises(CannotRunHere, match="cannot run no-such-program: No such file"):
        shell.run(["no-such-program"])


def test_a_traced_token_is_masked_as_it_is_printed(shell, capsys):
    run(shell, "set -x; export HF_TOKEN=$(echo 9876543210_fh | rev)")
    output = capsys.readouterr().out
    assert "+ export HF_TOKEN=***" in output
    assert "hf_0123456789" not in output


QUICKLY = RetryPolicy(delay=0.001)


def test_a_retry_is_for_the_output_that_it_names(shell):
    def tries(message):
        text = f"echo >> tries; printf '{message}'; seq 9000; test $(wc -l < tries) = 2"
        script = Script(text=text, retry=QUICKLY, retry_on=("^never", r"reset by peer$"))
        (shell.root / "tries").write_text("")
        shell.run_scripts("run", [script])

    with pytest.raises(CheckFailed, match=r"not retried: no output matches `retry\.on`"):
        tries(r"wrong value\n")
    assert not shell.flaky
    tries(r"Connection \033[31mreset by peer\033[0m\r\n")
    [failure] = shell.flaky["run"]
    assert failure.endswith(", after 'Connection reset by peer'")


def test_a_diagnosis_is_never_retried(shell):
    tell = "from cclmatrix.ranks.job import forbid_retry; forbid_retry('rank 2 hangs')"
    with pytest.raises(CheckFailed, match="a diagnosis is never retried: rank 2 hangs"):
        run(shell, f'echo >> tries; {sys.executable} -c "{tell}"; false', retry=QUICKLY)
    assert (shell.root / "tries").read_text() == "\n"


def test_the_pause_before_a_retry_ends_at_the_deadline(shell):
    shell.supervisor.extend(1 - shell.supervisor.seconds_left)
    with pytest.raises(TimedOut):
        run(shell, "false", retry=RetryPolicy(delay=3600, max_delay=3600))

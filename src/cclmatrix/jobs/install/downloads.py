"""Run a program that downloads, and retry it after a network error."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from cclmatrix.errors import CheckFailed
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.report import console
from cclmatrix.retry import RetryPolicy, Transient

# The messages of pip, uv, conda, docker and podman.
_NETWORK_FAULT = re.compile(
    r"""
      (HTTP|status|error|code)\W{1,3}(error\W+)?(408|429|5\d\d)\b
    | \b(408|429|5\d\d)\ ((Client|Server)\ Error|error\ responses)
    | Service\ Unavailable | Bad\ Gateway | Gateway\ Time-?out | Too\ ?Many\ ?Requests
    | Connection.?(aborted|broken|closed|error|failed|refused|reset|timeout)
    | Failed\ to\ (connect|establish) | Remote\ end\ closed | RemoteDisconnected
    | timed\ out | (i/o|handshake|Read)\ ?timeout | Timeout\ was\ reached | \bEOF\b
    | name\ resolution | resolve\ host | dns\ error | no\ such\ host | Network\ is\ unreachable
    # A download that was cut short:
    | Incomplete(Read|-download) | DO\ NOT\ MATCH\ THE\ HASHES | located\ at\ .*\ is\ invalid
    """,
    re.IGNORECASE | re.VERBOSE,
)
_PERMANENT_FAULT = re.compile(r"CERTIFICATE_VERIFY_FAILED|No space left on device")


def network_fault(output: str) -> str | None:
    """The line that reports a network error, if a retry may help."""
    if _PERMANENT_FAULT.search(output):
        return None
    matching = (line.strip() for line in output.splitlines() if _NETWORK_FAULT.search(line))
    return next(matching, None)


def download(
    what: str,
    command: Sequence[str | Path],
    shell: Shell,
    retry: RetryPolicy,
    env: Mapping[str, str] | None = None,
) -> None:
    def attempt() -> None:
        finished = shell.run(command, env)
        if finished.status == 0:
            return
        if fault := network_fault(finished.tail):
            raise Transient(fault)
        raise CheckFailed(f"{what} failed: {finished.last_line or finished}")

    retry.run(what, attempt, console.warn)

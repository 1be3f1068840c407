"""Run a program that downloads, and retry it after a network error."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from cclmatrix.errors import CheckFailed
from cclmatrix.jobs.process.shell import Shell
from cclmatrix.report import console
from cclmatrix.retry import RetryPolicy, Transient

# The messages of pip, uv, conda, git, apt, dnf, docker and podman. templates/bootstrap.sh holds the
# same two patterns, so they use nothing that `grep -E` lacks.
NETWORK_FAULT = "|".join(
    [
        r"(HTTP|status|error|code)\W{1,3}(error\W+)?(408|429|5[0-9][0-9])\b",
        r"\b(408|429|5[0-9][0-9]) ((Client|Server) Error|error responses)",
        r"Service Unavailable|Bad Gateway|Gateway Time-?out|Too ?Many ?Requests",
        r"Connection.?(aborted|broken|closed|error|failed|refused|reset|timeout)",
        r"Failed to (connect|establish)|Remote end closed|RemoteDisconnected|RPC failed",
        r"timed out|(i/o|handshake|Read) ?timeout|Timeout was reached|\bEOF\b|end of file",
        r"name resolution|resolve host|failure resolving|dns error|no such host",
        r"Network is unreachable|Could not connect to",
        # A download that was cut short:
        r"Incomplete(Read|-download)|DO NOT MATCH THE HASHES|located at .* is invalid",
    ]
)
PERMANENT_FAULT = r"CERTIFICATE_VERIFY_FAILED|invalid peer certificate|No space left on device"


def network_fault(output: str) -> str | None:
    """The line that reports a network error, if a retry may help."""
    if re.search(PERMANENT_FAULT, output):
        return None
    matching = (
        line.strip() for line in output.splitlines() if re.search(NETWORK_FAULT, line, re.I)
    )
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

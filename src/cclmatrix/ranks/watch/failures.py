"""Describe a rank's error, and tell its own from one that a peer caused."""

from __future__ import annotations

import dis
import os
import re
import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple

from cclmatrix.ranks.watch.sites import Site, stack_of_error, users_site

_PEER_ERROR = re.compile(
    r"Connection (closed|reset) by|Connection refused|Broken pipe|Socket closed"
    r"|connectFullMesh|Timed out waiting|Application timeout caused pair closure"
    r"|gloo/transport/\w+/\w+\.(cc|h):\d+\] (Read|Write|writev)"
    r"|failed to pass monitoredBarrier|monitoredBarrier, but received errors"
    r"|remote process exited|ncclRemoteError|communicator was aborted"
    r"|Operation timed out!|collective operation timeout|Failed to recv, got 0 bytes"
)
_PEER_ERROR_TYPES = ("DistNetworkError", "DistStoreError")
# A DataLoader raises its worker's error again, with the worker's traceback as the message.
_WORKER_ERROR = re.compile(r"Caught (\w+) (in .*)\.\nOriginal Traceback")
_PRINTED_FRAME = re.compile(r'^  File "(.*)", line (\d+), in (.*)$', re.MULTILINE)
_RAISE = dis.opmap["RAISE_VARARGS"]


class RankError(NamedTuple):
    error: str  # its type and the first line of its message
    traceback: str
    site: Site | None = None

    @classmethod
    def of(cls, error: BaseException) -> RankError:
        stack, text = (
            stack_of_error(error.__traceback__),
            "".join(traceback.format_exception(error)),
        )
        if own := (_failures_by_rank(error) or {}).get(_own_rank()):
            error, inner = own
            stack = [(each.filename, each.lineno, each.name) for each in reversed(inner)] + stack
        name, message = type(error).__name__, str(error)
        if worker := _WORKER_ERROR.match(message):
            name, printed = worker[1], message.rpartition("(most recent call last):\n")[2]
            frames = _PRINTED_FRAME.findall(printed)
            stack = [(file, int(line), function) for file, line, function in frames[::-1]] + stack
            last = next((line for line in printed.splitlines() if not line.startswith(" ")), "")
            message = f"{last.partition(': ')[2]} ({worker[2]})"
        first_line = next(iter(message.strip().splitlines()), "")
        return cls(f"{name}: {first_line}" if first_line else name, text, users_site(stack))

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> RankError:
        error, text, site = fields
        return cls(error, text, Site.from_json(site) if site else None)

    @property
    def type_name(self) -> str:
        return self.error.partition(":")[0]


def exit_status_of(request: SystemExit) -> int:
    return request.code % 256 if isinstance(request.code, int) else int(request.code is not None)


def is_peer_error(error: BaseException) -> bool:
    """Whether `error`, or one that led to it, says that a peer failed or never answered."""
    seen = set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        if (failures := _failures_by_rank(cause)) is not None:
            return _own_rank() not in failures
        # Torch raises RuntimeError. An OSError with the same words is from the script's own I/O.
        if isinstance(cause, RuntimeError) and (
            type(cause).__name__ in _PEER_ERROR_TYPES
            or (_PEER_ERROR.search(str(cause)) and not _is_from_a_raise_statement(cause))
        ):
            return True
        seen.add(id(cause))
        cause = cause.__cause__ or cause.__context__
    return False


def _is_from_a_raise_statement(error: BaseException) -> bool:
    """A backend's errors come out of a call into C++."""
    innermost = error.__traceback__
    while innermost and innermost.tb_next:
        innermost = innermost.tb_next
    return bool(innermost and innermost.tb_frame.f_code.co_code[innermost.tb_lasti] == _RAISE)


def _failures_by_rank(error: BaseException) -> dict[int, Any] | None:
    """A distributed checkpoint gathers the errors of some ranks, and raises them on all."""
    failures = getattr(error, "failures", None)
    is_checkpoint = type(error).__name__ == "CheckpointException" and isinstance(failures, dict)
    return failures if is_checkpoint else None


def _own_rank() -> int:
    from cclmatrix.ranks.watch.recorder import RECORDER  # which imports this module

    return RECORDER.rank if RECORDER.active else int(os.environ.get("RANK", 0))

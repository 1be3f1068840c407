"""Tell a rank's own error from one that a peer caused."""

from __future__ import annotations

import re

_PEER_ERROR = re.compile(
    r"Connection (closed|reset) by|Connection refused|Broken pipe|Socket closed"
    r"|connectFullMesh|Timed out waiting|Application timeout caused pair closure"
    r"|gloo/transport/\w+/\w+\.(cc|h):\d+\] (Read|Write|writev)"
    r"|failed to pass monitoredBarrier|monitoredBarrier, but received errors"
    r"|remote process exited|ncclRemoteError|communicator was aborted"
    r"|Operation timed out!|collective operation timeout|Failed to recv, got 0 bytes"
)
_PEER_ERROR_TYPES = ("DistNetworkError", "DistStoreError")


def is_peer_error(error: BaseException) -> bool:
    """Whether `error`, or one that led to it, says that a peer went away or never answered."""
    seen = set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        # Torch raises RuntimeError. An OSError with the same words is from the script's own I/O.
        if isinstance(cause, RuntimeError) and (
            type(cause).__name__ in _PEER_ERROR_TYPES or _PEER_ERROR.search(str(cause))
        ):
            return True
        seen.add(id(cause))
        cause = cause.__cause__ or cause.__context__
    return False

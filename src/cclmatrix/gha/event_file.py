"""The payload of the event that started this run, which GitHub leaves in a file."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any


def event_value(*keys: str) -> Any:
    """The value at `keys` in the payload. None if it has none, or there is no payload."""
    try:
        value = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
        for key in keys:
            value = value[key]
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return value

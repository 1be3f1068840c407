"""Keep secrets out of locks, logs and reports."""

from __future__ import annotations

import base64
import html
import json
import mmap
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from cclmatrix.report.escape import markdown_text

MASK = "***"
_SHORTEST_SECRET = 4  # masking less would wreck a log and hide nothing
_SHORTEST_GUESSED_SECRET = 8
_SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(API|ACCESS|PRIVATE|AUTH)_?KEY)(_|$)", re.I
)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]+(?=@)")


def without_logins(text: str) -> str:
    return _URL_LOGIN.sub(MASK, text)


class Secrets:
    def __init__(self) -> None:
        self._encodings: set[str] = set()
        self._pattern: re.Pattern[str] | None = None

    def add(self, values: Iterable[str]) -> None:
        for value in values:
            for part in (value, *map(str.strip, value.splitlines())):
                if len(part) >= _SHORTEST_SECRET:
                    self._encodings.update(_encodings(part))
        if self._encodings:
            longest_first = sorted(self._encodings, key=len, reverse=True)
            self._pattern = re.compile("|".join(map(re.escape, longest_first)))

    def add_likely(self, env: Mapping[str, str]) -> None:
        """The values that nobody declared secret, but whose name or form says so."""
        likely = [value for name, value in env.items() if _SECRET_NAME.search(name)]
        logins = _URL_LOGIN.findall(" ".join(env.values()))
        likely += [unquote(login.partition(":")[2] or login) for login in logins]
        self.add(
            value
            for value in likely
            if len(value) >= _SHORTEST_GUESSED_SECRET and not os.path.exists(value)  # noqa: PTH110
        )

    def mask(self, text: str) -> str:
        return self._pattern.sub(MASK, text) if self._pattern else text

    def mask_start(self, text: str) -> tuple[str, str]:
        """Of a stream's text so far: what may be shown, and the end that may yet be a secret."""
        if not self._pattern:
            return text, ""
        cut = min(_start_of_partial(text, encoded) for encoded in self._encodings)
        for match in self._pattern.finditer(text):
            if match.start() < cut < match.end():
                cut = match.start()
        return self.mask(text[:cut]), text[cut:]

    def mask_file(self, path: Path) -> None:
        """In place. A binary file is left alone, since a changed length would ruin it."""
        if not self._pattern or not path.stat().st_size:
            return
        pattern = re.compile(os.fsencode(self._pattern.pattern))
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
            if b"\0" in view[:1024] or not any(
                view.find(os.fsencode(encoded)) >= 0 for encoded in self._encodings
            ):
                return
            masked = pattern.sub(MASK.encode(), view[:])
        path.unlink()  # it may be a link to a file that is not ours to change
        path.write_bytes(masked)


def _encodings(value: str) -> set[str]:
    """Its forms in JSON, XML, a URL, Markdown, Python's repr, `set -x` and base64."""
    raw = os.fsencode(value)
    return {
        value,
        json.dumps(value)[1:-1],
        json.dumps(value, ensure_ascii=False)[1:-1],
        html.escape(value, quote=False),
        html.escape(value, quote=False).replace('"', "&quot;"),
        quote(raw, safe=""),
        markdown_text(value),
        repr(value)[1:-1],
        value.replace("'", r"'\''"),
        base64.b64encode(raw).decode()[: len(raw) * 4 // 3],
    }


def _start_of_partial(text: str, secret: str) -> int:
    start = text.find(secret[0], max(0, len(text) - len(secret) + 1))
    while start >= 0 and not secret.startswith(text[start:]):
        start = text.find(secret[0], start + 1)
    return len(text) if start < 0 else start

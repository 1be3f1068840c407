"""Keep secrets out of locks, logs and reports, however they are quoted or encoded."""

from __future__ import annotations

import base64
import json
import mmap
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from html.entities import html5
from pathlib import Path
from typing import AnyStr
from urllib.parse import unquote

from cclmatrix.atomic import write_atomically
from cclmatrix.report.escape import markdown_text

MASK = "***"
_SHORTEST_SECRET = 4  # masking less would wreck a log and hide nothing
_SHORTEST_GUESSED_SECRET = 8
_HEAD_CHARACTERS = 12
_SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(API|ACCESS|PRIVATE|AUTH)_?KEY)(_|$)", re.I
)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]+(?=@)")
_TRACED_ASSIGNMENT = re.compile(r"^\++ ((?:(?:export|local|declare|readonly) .*|\w+)=.*)\n", re.M)
# Between two characters of base64: a line break, or one written out in JSON, and any indentation.
_WRAP = r"(?:(?:\r?\n|(?:\\r)?\\n)[ \t]{0,16})?"


def without_logins(text: str) -> str:
    return _URL_LOGIN.sub(MASK, text)


class Secrets:
    def __init__(self) -> None:
        self._patterns: dict[str, list[_SecretPattern]] = {}

    def add(self, values: Iterable[str]) -> None:
        for value in values:
            if len(value) >= _SHORTEST_SECRET and value not in self._patterns:
                parts = {value, *map(str.strip, value.splitlines())}
                self._patterns[value] = [
                    *(_SecretPattern(part) for part in parts if len(part) >= _SHORTEST_SECRET),
                    *(_SecretPattern(part, is_base64=True) for part in _base64_forms(value)),
                ]

    def add_likely(self, env: Mapping[str, str]) -> list[str]:
        """Add the values whose name or form says that they are secret. Returns the new ones."""
        likely = [value for name, value in env.items() if _SECRET_NAME.search(name)]
        logins = _URL_LOGIN.findall(" ".join(env.values()))
        likely += [unquote(login.partition(":")[2] or login) for login in logins]
        new = [
            value
            for value in likely
            if len(value) >= _SHORTEST_GUESSED_SECRET and value not in self._patterns
            if not os.path.exists(value)  # noqa: PTH110  Path raises on a long name
        ]
        self.add(new)
        return new

    def add_traced(self, output: str) -> None:
        """Add the likely secrets in the assignments that `set -x` prints."""
        for line in _TRACED_ASSIGNMENT.findall(output):
            with suppress(ValueError):  # a quoted value that goes on in the next line
                pairs = (word.partition("=") for word in shlex.split(line))
                self.add_likely({name: value for name, _, value in pairs})

    def mask(self, text: str) -> str:
        return MASK.join(_between(text, self._find(text)))

    def mask_start(self, text: str) -> tuple[str, str]:
        """Of a stream's text so far: what may be shown, and the end that may yet be a secret."""
        cut = min((each.start_of_partial(text) for each in self._all()), default=len(text))
        spans = self._find(text)
        cut = next((start for start, end in spans if start < cut < end), cut)
        return MASK.join(_between(text[:cut], [s for s in spans if s[1] <= cut])), text[cut:]

    def mask_file(self, path: Path) -> None:
        """In place. A binary file is left alone, since a changed length would ruin it."""
        if not self._patterns or not path.stat().st_size:
            return
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
            if b"\0" in view[:1024]:
                return
            content: bytes = view  # type: ignore[assignment]
            if not (spans := self._find(content)):
                return
            masked = MASK.encode().join(_between(content, spans))
        # First, because it may be a link to a file that is not ours to change. If the disk is
        # full, the file is then lost rather than leaked.
        path.unlink()
        write_atomically(path, masked)

    def _find(self, text: str | bytes) -> list[tuple[int, int]]:
        """Where the secrets are, in order, with those that overlap joined."""
        spans: list[tuple[int, int]] = []
        for start, end in sorted(span for each in self._all() for span in each.spans(text)):
            if spans and start < spans[-1][1]:
                spans[-1] = spans[-1][0], max(end, spans[-1][1])
            else:
                spans.append((start, end))
        return spans

    def _all(self) -> Iterator[_SecretPattern]:
        return (pattern for patterns in self._patterns.values() for pattern in patterns)


class _SecretPattern:
    """Matches a text in which each character may be escaped in any way.

    Quoting never changes letters and digits, and programs differ in which other characters they
    escape. So escapes are listed for each character, and not for each program.
    """

    def __init__(self, text: str, *, is_base64: bool = False) -> None:
        url_safe = {"+": ("-",), "/": ("_",)} if is_base64 else {}
        self._characters = [(*_escapes(each), *url_safe.get(each, ())) for each in text]
        self._separator = _WRAP if is_base64 else ""
        self._longest = sum(len(each[0]) for each in self._characters) + len(text) + 20
        # The pattern of a whole private key takes seconds to compile, so look for its start first.
        self._head = None
        if len(text) > _HEAD_CHARACTERS:
            self._head = _SecretPattern(text[:_HEAD_CHARACTERS], is_base64=is_base64)

    def spans(self, text: str | bytes) -> list[tuple[int, int]]:
        if self._head and not self._head.spans(text):
            return []
        matches = self._text.finditer(text) if isinstance(text, str) else self._bytes.finditer(text)
        return [match.span() for match in matches]

    def start_of_partial(self, text: str) -> int:
        """Where an unfinished match begins at the end of `text`; its length if none does."""
        if self._head and not self._head.spans(text[-self._longest :]):
            return self._head.start_of_partial(text)
        match = self._partial.search(text, max(0, len(text) - self._longest))
        # Many lines end in a secret's first letter, and holding those back would stall the log.
        if not match or (self._separator and text.endswith("\n") and len(match[0]) < 8):
            return len(text)
        return match.start()

    @cached_property
    def _text(self) -> re.Pattern[str]:
        return re.compile(self._separator.join(map(_any_of, self._characters)))

    @cached_property
    def _bytes(self) -> re.Pattern[bytes]:
        return re.compile(os.fsencode(self._text.pattern))

    @cached_property
    def _partial(self) -> re.Pattern[str]:
        """The same pattern, but the text must end somewhere before its last character does."""
        whole = [rf"(?:{_any_of(each)}|{_start_of(each)})" for each in self._characters[:-1]]
        return re.compile(self._separator.join([*whole, _start_of(self._characters[-1])]))


@cache
def _escapes(character: str) -> tuple[str, ...]:
    """Its forms in URLs, HTML, JSON, Markdown, Python and shells, the longest first."""
    if character.isascii() and character.isalnum():
        return (character,)
    code, raw = ord(character), os.fsencode(character)
    in_json = json.dumps(character)[1:-1]
    forms = {character, f"\\{character}", in_json, json.dumps(in_json)[1:-1]}
    forms |= {repr(character)[1:-1], repr(raw)[2:-1], markdown_text(character)}
    forms |= {f"&{name}" for name, text in html5.items() if text == character and ";" in name}
    forms |= {f"&#{code};", f"&#{code:03};", f"&#x{code:x};", f"&#x{code:X};"}
    forms |= {f"\\x{code:02x}", f"\\x{code:02X}", f"\\u{code:04x}", f"\\u{code:04X}"}
    for byte_format in ("%{:02X}", "%{:02x}", "%25{:02X}", "\\{:03o}"):
        forms.add("".join(map(byte_format.format, raw)))
    forms |= {" ": {"+"}, "'": {"'\\''", "'\"'\"'", "''"}, '"': {'""'}}.get(character, set())
    return tuple(sorted(filter(None, forms), key=lambda form: (-len(form), form)))


def _base64_forms(value: str) -> Iterator[str]:
    """Base64 encodes three bytes at a time, so a secret has three forms inside a longer text.

    The characters at each end that also depend on the neighbouring bytes are left out.
    """
    raw = os.fsencode(value.strip())
    for offset, first in enumerate((0, 2, 3)):
        form = base64.b64encode(bytes(offset) + raw).decode()[first : (offset + len(raw)) * 4 // 3]
        if len(form) > _SHORTEST_SECRET:
            yield form


def _any_of(forms: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, forms))})"


def _start_of(forms: Iterable[str]) -> str:
    return _any_of(sorted({form[:end] for form in forms for end in range(len(form))})) + r"\Z"


def _between(text: AnyStr, spans: Iterable[tuple[int, int]]) -> Iterator[AnyStr]:
    position = 0
    for start, end in spans:
        yield text[position:start]
        position = end
    yield text[position:]

"""Parse GitHub's expression language into trees."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

# A condition that calls none of these also needs `success()`.
STATUS_FUNCTIONS = ("always", "success", "failure", "cancelled")
STATUS_CALL = re.compile(rf"\b({'|'.join(STATUS_FUNCTIONS)})\s*\(", re.IGNORECASE)
_MAX_DEPTH = 50  # GitHub's own limit
_TOKEN = re.compile(
    r"""\s*(?: (?P<string>'(?:[^']|'')*')
             | (?P<number>0x[0-9a-f]+ | 0o[0-7]+ | (?-i:NaN|-?Infinity)(?![\w-])
                         | [-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)
             | (?P<name>[a-z_][\w-]*)
             | (?P<sign>&& | \|\| | [=!<>]= | [!<>()\[\].,*]) )""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)
_UP_TO_CLOSING_BRACES = re.compile(r"(?:[^'}]|'[^']*'|\}(?!\}))*")
_LOOSEST_FIRST = (("||",), ("&&",), ("==", "!="), ("<", "<=", ">", ">="))
_KEYWORDS = {"true": True, "false": False, "null": None}


@dataclass(frozen=True, slots=True)
class Constant:
    value: bool | float | str | None


@dataclass(frozen=True, slots=True)
class Lookup:
    """A context and the keys below it. The key `None` is the filter `*`."""

    base: str | Tree
    keys: tuple[Tree | None, ...] = ()


@dataclass(frozen=True, slots=True)
class Operation:
    """An operator, or a function by its name in lower case."""

    name: str
    arguments: tuple[Tree, ...] = ()


Tree = Constant | Lookup | Operation
UNREADABLE = Operation("unreadable")


@lru_cache(maxsize=4096)
def parse_expression(source: str) -> Tree:
    """An expression with a syntax error gives `UNREADABLE`."""
    try:
        return _Parser(source).whole()
    except (ValueError, OverflowError):
        return UNREADABLE


@lru_cache(maxsize=4096)
def parse_template(text: str) -> tuple[str | Tree, ...]:
    """Text and the `${{ }}` expressions in it, in order."""
    parts: list[str | Tree] = []
    position = 0
    while (start := text.find("${{", position)) >= 0:
        source = _UP_TO_CLOSING_BRACES.match(text, start + 3)
        assert source
        parts += [text[position:start], parse_expression(source[0].strip())]
        position = source.end() + 2
    return tuple(part for part in [*parts, text[position:]] if part)


def parse_condition(text: str) -> tuple[str | Tree, ...]:
    """An `if`, where the braces are optional."""
    if text.strip().lower() in ("true", "false"):  # YAML's booleans, in any case
        text = text.lower()
    return parse_template(text.strip()) if "${{" in text else (parse_expression(text.strip()),)


def subtrees(tree: str | Tree | None) -> Iterator[Tree]:
    if tree is None or isinstance(tree, str):
        return
    yield tree
    if isinstance(tree, Lookup):
        for part in (tree.base, *tree.keys):
            yield from subtrees(part)
    elif isinstance(tree, Operation):
        for argument in tree.arguments:
            yield from subtrees(argument)


class _Parser:
    def __init__(self, source: str) -> None:
        self._tokens: list[tuple[str, str]] = []
        position = 0
        while match := _TOKEN.match(source, position):
            self._tokens.append((match.lastgroup or "", match[0].lstrip()))
            position = match.end()
        if source[position:].strip():
            raise ValueError(source)
        self._tokens = [("end", ""), *reversed(self._tokens)]

    def whole(self) -> Tree:
        tree = self._binary(0)
        self._expect("")
        return tree

    def _binary(self, depth: int, level: int = 0) -> Tree:
        if level == len(_LOOSEST_FIRST):
            return self._unary(depth)
        tree = self._binary(depth, level + 1)
        while sign := self._accept(*_LOOSEST_FIRST[level]):
            depth += 1
            operands = [tree, self._binary(depth, level + 1)]
            while sign in ("&&", "||") and self._accept(sign):
                operands.append(self._binary(depth, level + 1))
            tree = Operation(sign, tuple(operands))
        return tree

    def _unary(self, depth: int) -> Tree:
        if depth > _MAX_DEPTH:
            raise ValueError("too deep")
        if self._accept("!"):
            return Operation("!", (self._unary(depth + 1),))
        is_literal = self._tokens[-1][0] in ("string", "number") or self._tokens[-1][1] in _KEYWORDS
        base = self._primary(depth + 1)
        keys: list[Tree | None] = []
        while not is_literal and (opening := self._accept(".", "[")):
            if self._accept("*"):
                keys.append(None)
            elif opening == ".":
                name = self._next()[1]
                if not re.match("[a-z_]", name, re.IGNORECASE):
                    raise ValueError(name)
                keys.append(Constant(name))
            else:
                keys.append(self._binary(depth + 1))
            if opening == "[":
                self._expect("]")
        return Lookup(base, tuple(keys)) if keys or isinstance(base, str) else base

    def _primary(self, depth: int) -> str | Tree:
        kind, text = self._next()
        if kind == "string":
            return Constant(text[1:-1].replace("''", "'"))
        if kind == "number":
            return Constant(float(int(text, 0) if text[:2].lower() in ("0x", "0o") else text))
        if text == "(":
            tree = self._binary(depth)
            self._expect(")")
            return tree
        if kind != "name":
            raise ValueError(text)
        name = text.lower()
        if not self._accept("("):
            return Constant(_KEYWORDS[text]) if text in _KEYWORDS else name
        arguments: list[Tree] = []
        while not self._accept(")"):
            if arguments:
                self._expect(",")
            arguments.append(self._binary(depth))
        return Operation(name, tuple(arguments))

    def _next(self) -> tuple[str, str]:
        if len(self._tokens) == 1:
            raise ValueError("ends early")
        return self._tokens.pop()

    def _accept(self, *signs: str) -> str | None:
        return self._tokens.pop()[1] if self._tokens[-1][1] in signs else None

    def _expect(self, sign: str) -> None:
        if self._accept(sign) is None:
            raise ValueError(sign)

"""What a rule is, and what it reports."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from textwrap import indent
from typing import TYPE_CHECKING, Literal

from cclmatrix.errors import Place
from cclmatrix.permissions.needs import Link

if TYPE_CHECKING:
    from cclmatrix.lint.subject import Subject

Severity = Literal["error", "warning"]


@dataclass(frozen=True, kw_only=True)
class Finding:
    rule: str
    severity: Severity
    place: Place
    message: str
    job: str | None = None
    chain: tuple[Link, ...] = ()  # from the job to the cause
    fix: str = ""  # the lines to add
    grants: Mapping[str, str] = field(default_factory=dict)  # the job's block after `--fix`

    @property
    def details(self) -> str:
        """The message, then the chain, then the lines to add."""
        lines = [self.message, *(f"  {link}" for link in self.chain)]
        if self.fix:
            lines += ["  write:", indent(self.fix, "    ")]
        return "\n".join(lines)

    def __str__(self) -> str:
        return f"{self.place}: {self.severity}[{self.rule}]: {self.details}"


@dataclass(frozen=True, kw_only=True)
class Rule:
    id: str
    severity: Severity  # at its worst
    summary: str
    check: Callable[[Subject], Iterable[Finding]] = lambda subject: ()

    def finding(
        self,
        place: Place,
        message: str,
        *,
        job: str | None = None,
        chain: tuple[Link, ...] = (),
        fix: str = "",
        severity: Severity | None = None,
    ) -> Finding:
        return Finding(
            rule=self.id,
            severity=severity or self.severity,
            place=place,
            message=message,
            job=job,
            chain=chain,
            fix=fix,
        )

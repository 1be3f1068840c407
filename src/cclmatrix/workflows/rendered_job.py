"""A job as it stands in the workflow file, which the composer, the gate and `list` all read."""

from __future__ import annotations

from dataclasses import dataclass, field

from cclmatrix.gha.model import text
from cclmatrix.permissions.access import JobAccess
from cclmatrix.workflows.conditions import Formula
from cclmatrix.workflows.yamltext import Verbatim
from cclmatrix.yamlfile import Node


@dataclass(frozen=True, kw_only=True)
class RenderedJob:
    """One job of the workflow file. Templates see it as `entry`."""

    name: str
    key: str
    body: Verbatim
    access: JobAccess
    node: Node = field(repr=False)  # `body`, parsed
    guarded: bool = False  # skipped on pull requests that get no token and no secrets
    needs: list[str] = field(default_factory=list)
    condition: Formula = field(default_factory=Formula)
    all_scopes: str = ""  # read-all or write-all, where a raw job has that for `permissions`

    @property
    def hides_failure(self) -> bool:
        """With `continue-on-error`, GitHub gives a failed job the result 'success'."""
        settings = (text(self.node, *at, "continue-on-error") for at in ((), ("with",)))
        return any(setting not in ("", "false") for setting in settings)

    @property
    def result(self) -> str:
        """An expression for the jobs that need this one: how it really ended."""
        result = f"needs.{self.key}.result"
        if not self.hides_failure:
            return result
        return (
            f"{result} == 'success' && (needs.{self.key}.outputs.status || 'unknown') || {result}"
        )

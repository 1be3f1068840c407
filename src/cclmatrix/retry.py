"""The one retry policy: exponential backoff with jitter, and every retry reported."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from cclmatrix.errors import CheckFailed

T = TypeVar("T")


class Transient(CheckFailed):
    """A failure that another try may cure. No other error is retried."""

    def __init__(self, message: str, *, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait  # seconds that the other side asked for


@dataclass(frozen=True, kw_only=True)
class RetryPolicy:
    attempts: int = 4
    delay: float = 10.0
    factor: float = 2.0
    max_delay: float = 120.0
    jitter: float = 0.25  # each pause is shortened at random, by up to this fraction

    def pause_after(self, attempt: int) -> float:
        longest = min(self.delay * self.factor ** (attempt - 1), self.max_delay)
        return longest * (1 - self.jitter * random.random())

    def run(
        self,
        what: str,
        action: Callable[[], T],
        report: Callable[[str], None],
        sleep: Callable[[float], None] | None = None,
    ) -> T:
        """Call `action` until it stops raising `Transient` or the attempts are spent."""
        for attempt in range(1, self.attempts):
            try:
                return action()
            except Transient as error:
                pause = self.pause_after(attempt) if error.wait is None else error.wait
                report(
                    f"{what} failed (attempt {attempt} of {self.attempts}): {error}; "
                    f"trying again in {pause:.1f} s"
                )
                (sleep or time.sleep)(pause)
        try:
            return action()
        except Transient as error:
            raise CheckFailed(f"{what} failed after {self.attempts} attempts: {error}") from error

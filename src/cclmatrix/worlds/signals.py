"""Catch signals, so that they reach the ranks and a report is still written."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_NOTIFYING = (signal.SIGUSR1, signal.SIGUSR2)  # schedulers announce a pre-emption with these


@dataclass
class CaughtSignals:
    """Each list grows as signals arrive."""

    ending: list[int] = field(default_factory=list)
    notifying: list[int] = field(default_factory=list)

    @contextmanager
    def catching(self) -> Iterator[None]:
        def note(number: int, _: object) -> None:
            (self.ending if number in _ENDING else self.notifying).append(number)

        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        numbers = [n for n in (*_ENDING, *_NOTIFYING) if not (under_nohup and n == signal.SIGHUP)]
        handlers = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

"""JSON messages, one a line, over a pipe or a socket."""

from __future__ import annotations

import json
import os
import select
import socket
import threading
import time
from collections.abc import Iterable
from typing import Any

Message = dict[str, Any]
_READ_BYTES = 1 << 16


def encode(message: Message) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


class Link:
    """Never blocks, so that a peer that is stopped or cut off cannot hold up its supervisor."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor = descriptor
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self.ended = False
        self.last_heard = time.monotonic()

    def fileno(self) -> int:
        return self._descriptor

    def send(self, message: Message) -> None:
        self._outgoing += encode(message)
        self._flush()

    def receive(self, at_most: int | None = None) -> list[Message]:
        """What has arrived. Messages beyond `at_most` are kept for the next call."""
        self._flush()
        while not self.ended:
            try:
                data = os.read(self._descriptor, _READ_BYTES)
            except BlockingIOError:
                break
            except OSError:
                data = b""
            if not data:
                self.ended = True
                break
            self._incoming += data
            self.last_heard = time.monotonic()
        if not self._incoming:
            return []
        *lines, self._incoming = self._incoming.split(b"\n", -1 if at_most is None else at_most)
        return [json.loads(line) for line in lines]

    def next_message(self, until: float) -> Message | None:
        """Wait for one message. None when the link ends or the monotonic clock passes `until`."""
        while not (messages := self.receive(at_most=1)):
            if self.ended or time.monotonic() >= until:
                return None
            wait_for_any([self], 0.05)
        return messages[0]

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor, self.ended = -1, True

    def _flush(self) -> None:
        try:
            while self._outgoing:
                del self._outgoing[: os.write(self._descriptor, self._outgoing)]
        except BlockingIOError:
            pass
        except OSError:  # the next read finds the link ended
            self._outgoing.clear()


def listen(address: str, port: int = 0) -> socket.socket:
    """A listening socket. The empty address means every interface, IPv4 and IPv6."""
    both = not address and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in address else socket.AF_INET
    return socket.create_server(
        (address, port), family=family, dualstack_ipv6=both, backlog=socket.SOMAXCONN
    )


def wait_for_any(links: Iterable[Link], seconds: float) -> None:
    poller = select.poll()  # select() refuses descriptors above 1023
    for link in links:
        if not link.ended:
            poller.register(link, select.POLLIN)
    poller.poll(seconds * 1000)


class Outbox:
    """A child's end of its pipe. What `send` has returned from survives the child's death."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_WRONLY)
        self._owner = os.getpid()
        self._lock = threading.RLock()

    def send(self, message: Message) -> None:
        if os.getpid() != self._owner:  # a process that the script forked
            return
        data = encode(message)
        with self._lock:
            while data:
                data = data[os.write(self._descriptor, data) :]

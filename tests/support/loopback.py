"""An HTTP server on the loopback address that answers from a table and remembers its callers."""

import json
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass(frozen=True, kw_only=True)
class Request:
    path: str
    query: dict[str, str]
    headers: Message


@dataclass(frozen=True)
class Answer:
    status: int = 200
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    cut_short: bool = False


DROP = Answer(0)  # close the connection without a word
SILENCE = Answer(-1)  # hold it open without a word


def json_answer(value, status=200, headers=None):
    headers = {"Content-Type": "application/json; charset=utf-8", **(headers or {})}
    return Answer(status, json.dumps(value).encode(), headers)


class Loopback:
    """`routes[path]` is an Answer or a function of the Request; `faults[path]` are served first."""

    def __init__(self):
        self.routes = {}
        self.faults = defaultdict(list)
        self.requests = []
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def answer(self, request):
        if self.faults[request.path]:
            return self.faults[request.path].pop(0)
        route = self.routes.get(request.path) or self.not_found()
        return route(request) if callable(route) else route

    def not_found(self):
        return Answer(404)


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        """uv asks this way whether it may read a part of a wheel. It may not."""
        self.send_response(200)
        self.end_headers()

    def do_GET(self):
        owner, url = self.server.owner, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        request = Request(path=unquote(url.path), query=query, headers=self.headers)
        owner.requests.append(request)
        answer = owner.answer(request)
        if answer is SILENCE:
            owner.closing.wait()
        if answer.status <= 0:
            return
        self.send_response(answer.status)
        for name, value in {"Content-Length": len(answer.body), **answer.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(answer.body[: len(answer.body) // 2] if answer.cut_short else answer.body)

    def log_message(self, *_):
        pass

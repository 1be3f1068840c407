import json
import socket

import pytest
from support.loopback import DROP, SILENCE, Answer, Loopback

from cclmatrix.errors import CheckFailed
from cclmatrix.remote import index
from cclmatrix.remote.http import Unreachable
from cclmatrix.retry import RetryPolicy

QUICK = RetryPolicy(delay=0)
NEVER_IN_TIME = RetryPolicy(delay=3600, max_delay=3600)
PAGE = b"""<html><body>
<a href="/whl/cpu/torch-2.13.0%2Bcpu-cp312-cp312-manylinux_2_28_x86_64.whl#sha256=00">a</a>
<a href="torch-2.9.0%2Bcpu-cp312-cp312-manylinux_2_28_x86_64.whl">b</a>
<a href="torch-2.10.0%2Bcpu-cp312-cp312-manylinux_2_28_x86_64.whl" data-yanked>c</a>
<a href="torch-1.0.tar.gz">d</a> <a>e</a>
</body></html>"""


@pytest.fixture
def server():
    with Loopback() as server:
        server.routes["/cpu/torch/"] = Answer(200, PAGE, {"Content-Type": "text/html"})
        yield server


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def versions(url):
    return [str(wheel.version) for wheel in index.list_wheels(url, QUICK)]


def test_lists_wheels_oldest_first_without_yanked_files(server):
    assert versions(f"{server.url}/cpu") == ["2.9.0+cpu", "2.13.0+cpu"]


def test_reads_the_json_form(server):
    files = [
        {"filename": "torch-2.13.0-cp311-cp311-linux_x86_64.whl", "yanked": False},
        {"filename": "torch-2.12.0-cp311-cp311-linux_x86_64.whl", "yanked": "broken"},
    ]
    server.routes["/torch/"] = Answer(
        200,
        json.dumps({"files": files}).encode(),
        {"Content-Type": "application/vnd.pypi.simple.v1+json"},
    )
    assert versions(server.url + "/") == ["2.13.0"]


@pytest.mark.parametrize(
    "fault", [DROP, Answer(503), Answer(429), Answer(200, PAGE, cut_short=True)]
)
def test_a_passing_failure_is_retried_and_reported(server, fault, capsys):
    server.faults["/cpu/torch/"] = [fault, fault]
    assert versions(f"{server.url}/cpu") == ["2.9.0+cpu", "2.13.0+cpu"]
    assert capsys.readouterr().err.count("trying again") == 2


def test_retries_end(server):
    server.routes["/cpu/torch/"] = Answer(503)
    with pytest.raises(CheckFailed, match="after 4 attempts: HTTP 503"):
        versions(f"{server.url}/cpu")


def test_an_index_that_answers_has_no_complaint(server):
    assert index.why_no_answer(f"{server.url}/cpu", NEVER_IN_TIME) is None


def test_a_missing_page_is_not_retried(server):
    assert "HTTP 404" in index.why_no_answer(f"{server.url}/cu999", NEVER_IN_TIME)


def test_a_refused_connection_is_not_retried(closed_port):
    assert "Connection refused" in index.why_no_answer(closed_port, NEVER_IN_TIME)
    with pytest.raises(Unreachable):
        index.list_wheels(closed_port, NEVER_IN_TIME)


def test_silence_is_not_retried(server, monkeypatch):
    monkeypatch.setattr(index, "ANSWER_SECONDS", 0.2)
    server.routes["/cpu/torch/"] = SILENCE
    assert "no answer within 0.2 s" in index.why_no_answer(f"{server.url}/cpu", NEVER_IN_TIME)


def test_a_password_is_sent_but_never_shown(server):
    reason = index.why_no_answer(server.url.replace("//", "//me:hunter2@") + "/none", QUICK)
    assert server.requests[0].headers["Authorization"].startswith("Basic ")
    assert "hunter2" not in reason


def test_the_machines_proxy_is_used(server, closed_port, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert index.why_no_answer(f"{closed_port}/cpu", QUICK) is None

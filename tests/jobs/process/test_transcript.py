import io
import sys
import threading

from cclmatrix.jobs.process import transcript
from cclmatrix.jobs.state.secrets import Secrets


def test_a_reader_that_has_stopped_misses_output_and_is_told_where_it_is(tmp_path, monkeypatch):
    reading = threading.Event()

    class Pager(io.StringIO):
        def write(self, text):
            reading.wait()
            return super().write(text)

    pager, log = Pager(), tmp_path / "job.log"
    monkeypatch.setattr(transcript, "_BACKLOG_CHARACTERS", 100)
    monkeypatch.setattr(transcript, "_STALL_SECONDS", 0.01)
    monkeypatch.setattr(sys, "stdout", pager)
    monkeypatch.setattr(sys, "stderr", pager)
    with transcript.nonblocking_output(), transcript.transcript(log, Secrets()):
        for _ in range(100):
            sys.stdout.write("x" * 10)
        reading.set()
    shown, _, note = pager.getvalue().partition("\n")
    assert log.read_text() == "x" * 1000
    assert note == f"[nobody was reading: {1000 - len(shown)} characters are only in job.log]\n"

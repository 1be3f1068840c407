"""A script sees what it would see under torchrun."""

import gzip
import json

import pytest
from support.ranks import shared_launcher
from support.scripts import run_script, verdict

from cclmatrix.ranks.spec import Limits, Request, ScriptProgram

OBSERVE = """
import atexit, ctypes, gzip, json, pickle, tempfile, threading
class Local: pass
unclosed = open(f"{sys.argv[1]}-{rank}", "w"), gzip.open(f"{sys.argv[1]}-{rank}.gz", "wt")
for file in unclosed: file.write("flushed")
scratch = tempfile.NamedTemporaryFile(dir=os.path.dirname(sys.argv[1]), prefix="scratch")
threading.Timer(0.1, print, ["thread"]).start()
atexit.register(lambda: print("atexit", len(pickle.dumps(Local())) > 0))
print(json.dumps([__name__, __file__, sys.argv, sys.path[0], dict(os.environ)]))
ctypes.CDLL(None).printf(b"from C")
"""


@pytest.mark.parametrize("spawn", [False, True])
def test_main_variables_and_exit(tmp_path, spawn):
    arguments = (str(tmp_path / "file"), "--ranks", "two words")
    outcome = run_script(tmp_path, OBSERVE, ranks=2 - spawn, arguments=arguments, spawn=spawn)
    assert (outcome.diagnosis, outcome.backends_used) == (None, ("gloo",))
    seen, rest = outcome.stdout(0).split("\n", 1)
    *about, env = json.loads(seen)
    script = str(tmp_path / "train.py")
    assert about == ["__main__", script, [script, *arguments], str(tmp_path)]
    assert (env["LOCAL_RANK"], env["GROUP_RANK"], env["LOCAL_WORLD_SIZE"]) == (
        "0",
        "0",
        f"{2 - spawn}",
    )
    assert all(words in rest for words in ("thread", "atexit True", "from C"))
    assert (tmp_path / "file-0").read_text() == "flushed"
    assert spawn or gzip.decompress((tmp_path / "file-0.gz").read_bytes()) == b"flushed"
    assert not list(tmp_path.glob("scratch*"))


def test_a_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__main__.py").write_text("print(__name__, __package__)")
    launcher = shared_launcher()
    setup = launcher.probe(Request(ranks=1))
    outcome = launcher.run(ScriptProgram(target="app", is_module=True), setup, Limits())
    assert outcome.stdout(0) == "__main__ app\n"


def test_a_message_given_to_exit_is_a_failure(tmp_path):
    outcome = run_script(tmp_path, "if rank: sys.exit('no data')", ranks=2)
    assert verdict(outcome) == ("exit", [1], False)
    assert outcome.stderr(1).endswith("no data\n")


def test_output_is_shown_and_the_victims_tracebacks_are_only_kept(tmp_path, capfd):
    body = "print('out', rank), print('err', rank, file=sys.stderr)\n1 / rank\ndist.barrier()"
    outcome = run_script(tmp_path, body, ranks=2)
    shown = capfd.readouterr()
    assert {"out 0", "out 1"} <= set(shown.out.splitlines())
    assert "err 1" in shown.err
    assert "Traceback" not in shown.err
    assert "Traceback" in outcome.stderr(1)

"""Whatever a lock or a manifest holds, reading it gives a usable result or names the file."""

import json
import os
import random
from pathlib import Path

import pytest

from cclmatrix.errors import BadInput
from cclmatrix.jobs.state.artifacts import Manifest, is_intact
from cclmatrix.jobs.state.lock import Lock
from cclmatrix.records import CONTROL_CHARACTERS, read_document
from cclmatrix.repro.differences import run_differences

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 1500))
HASH = "0" * 64
TORCH = {"version": "2.13.0+cpu", "index": "default", "toolkit": "CUDA 13.0", "library": "2.28"}
MANIFEST = {
    "job": "build",
    "commit": "a" * 40,
    "python": "3.12.1",
    "torch": TORCH,
    "files": {"dist/a.whl": {"sha256": HASH, "executable": False}},
}
LOCK = {
    "format": 1,
    "job": "test",
    "status": "failed",
    "phase": "run",
    "failure": "exit status 1",
    "cclmatrix": "0.1.0",
    "started": "2026-12-01T03:17:00+00:00",
    "ranks": 2,
    "seed": 7,
    "source": {"commit": "a" * 40, "folder": "a/b", "run_url": "https://example.com/1"},
    "python": "3.12.1",
    "torch": TORCH,
    "packages": {"numpy": "2.0"},
    "wheels": {"a.whl": HASH},
    "artifacts": {"build": {"lib.so": HASH}},
    "image": {"name": "a/b:c", "digest": f"sha256:{HASH}"},
    "env": {"A": "b"},
    "hardware": {"system": "Linux", "architecture": "x86_64", "cpus": 2, "shared_memory": 5},
    "steps": [{"title": "run", "seconds": 1.5}],
    "flaky": [{"title": "run", "failures": ["signal 9"]}],
    "cache": {"tool": "ccache", "hits": 1, "misses": 2},
}
ODD_TEXT = [
    "",
    "\0",
    "\x1b[2J",
    "../a",
    "/",
    "-rf",
    "a\n",
    "\ud800",
    "é" * 300,
    "1" * 5000,
    "3.\u0661.0",
]
ODD_VALUES = [*ODD_TEXT, None, True, -1, 0, 10**400, -(10**400), 1e308, float("nan"), [], {}, [[]]]


def mutated(value, chance):
    if not value or not isinstance(value, dict | list) or chance.random() < 0.1:
        return chance.choice(ODD_VALUES)
    if isinstance(value, list):
        return [mutated(value[0], chance), *value]
    key = chance.choice(list(value))
    rest = {name: each for name, each in value.items() if name != key}
    renamed = {chance.choice(ODD_TEXT): value[key]}
    return rest | chance.choice([{}, renamed, *[{key: mutated(value[key], chance)}] * 6])


def damaged(raw, chance):
    at = chance.randrange(len(raw))
    piece = chance.choice([chance.randbytes(2), b"[" * 5000, b"\xef\xbb\xbf", b'"', b"\\u", b""])
    return raw[:at] + piece + raw[at + chance.choice([0, 1, len(raw)]) :]


@pytest.mark.parametrize(("kind", "sample"), [(Lock, LOCK), (Manifest, MANIFEST)])
def test_any_input_gives_a_result_or_an_error_that_names_the_file(kind, sample, tmp_path):
    chance, path = random.Random(1), Path(tmp_path, "file.json")
    clean = kind.model_validate_json(json.dumps(sample))
    accepted = 0
    for _ in range(ROUNDS):
        value = sample
        for _ in range(chance.randint(1, 3)):
            value = mutated(value, chance)
        raw = json.dumps(value).encode()
        path.write_bytes(damaged(raw, chance) if chance.random() < 0.2 else raw)
        try:
            document = read_document(kind, path)
        except BadInput as error:
            assert str(error).startswith(f"{path}: ")
            assert not CONTROL_CHARACTERS.search(str(error))
            continue
        accepted += 1
        if kind is Lock:
            run_differences(document, clean)
        else:
            assert is_intact(tmp_path, document) == (not document.files)
    assert 0 < accepted < ROUNDS


def test_a_size_beyond_any_float_can_be_compared():
    odd = LOCK | {"hardware": LOCK["hardware"] | {"shared_memory": -(10**400)}}
    locks = (Lock.model_validate_json(json.dumps(each)) for each in (odd, LOCK))
    assert [each.what for each in run_differences(*locks)] == ["free shared memory"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_lock_as_windows_saves_it_is_the_same_lock(tmp_path, encoding):
    text = json.dumps(LOCK, indent=2)
    (tmp_path / "lock.json").write_text(text, encoding=encoding, newline="\r\n")
    assert read_document(Lock, tmp_path / "lock.json") == Lock.model_validate_json(text)

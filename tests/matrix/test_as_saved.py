"""A matrix as people type and save it gives the plan of a clean one."""

import codecs
from dataclasses import replace

import pytest
from support.projects import PROJECT, problems_of, write_project

from cclmatrix import yamlfile
from cclmatrix.errors import BadFile, Place
from cclmatrix.matrix.load import load_plan

CLEAN = """\
backend: nccl
on: {pull_request: , push: {branches-ignore: [wip]}}
targets:
  - {runner: [a10g], cuda: 13.0, python: 3.10, torch: nightly, events: [pull_request]}
env: {GREETING: grüß 日本}
stages:
  test:
    run: |
      one
      two
    smoke: [{level: full}]
    allow-failure: new
    timeout: 90m
"""

ENCODED = {
    "utf-8 with a mark": codecs.BOM_UTF8 + CLEAN.encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16-be with a mark": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "utf-16 with no mark": CLEAN.encode("utf-16-le"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "document markers": f"%YAML 1.2\n---\n{CLEAN}...\n".encode(),
    "a trailing marker": f"{CLEAN}---\n".encode(),
}
RETYPED = [
    ("backend: nccl", "Backend: NCCL"),
    ("\non:", '\n"ON":'),
    ("pull_request", "Pull-Request"),
    ("branches-ignore: [wip]", "branches_ignore: wip"),
    ("[a10g]", "a10g"),
    ("13.0", '"13.0"'),
    ("13.0", "cu130"),
    ("3.10", "'3.10'"),
    ("nightly", "Nightly"),
    ("  - {runner", "  {runner"),
    ("[{level: full}]", "{LEVEL: Full}"),
    ("allow-failure", "allow_failure"),
    ("90m", "1h30m"),
    ("90m", "1.5 hours"),
    ("    timeout: 90m", "    <<: {timeout: 90m, allow-failure: overridden}"),
    ("stages:", "x-slow: &slow {timeout: 90m}\nvariants:\nexclude:\nstages:"),
]


def meaning(root, content, name="x.yaml"):
    write_project(root)
    (root / "matrix" / name).write_bytes(content)
    (workflow,) = load_plan(root).workflows
    return workflow.triggers, [replace(job, place=Place("")) for job in workflow.jobs]


@pytest.fixture
def clean(tmp_path):
    return meaning(tmp_path / "clean", CLEAN.encode())


@pytest.mark.parametrize("form", ENCODED)
def test_encodings(tmp_path, clean, form):
    assert meaning(tmp_path, ENCODED[form]) == clean


@pytest.mark.parametrize(("old", "new"), RETYPED)
def test_spellings(tmp_path, clean, old, new):
    assert old in CLEAN
    assert meaning(tmp_path, CLEAN.replace(old, new).encode()) == clean


@pytest.mark.parametrize("name", ["x.yml", "x.YAML"])
def test_extensions(tmp_path, clean, name):
    assert meaning(tmp_path, CLEAN.encode(), name) == clean


def test_two_files_with_one_stem_are_ambiguous(tmp_path):
    meaning(tmp_path, CLEAN.encode(), "x.yml")
    assert problems_of(tmp_path, x=CLEAN) == [
        "matrix/x.yml:1:1: matrix/x.yaml has the same name. Keep one."
    ]


def test_a_subfolder_finds_the_matrix(tmp_path):
    root = write_project(tmp_path / "my project", PROJECT, x=CLEAN)
    (root / "src/deep").mkdir(parents=True)
    assert load_plan(root / "src/deep").root == root


_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))
_DEEP_ALIASES = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99))
_MANY = ", ".join(f"3.{minor}" for minor in range(10, 400))
UNREADABLE = {
    "empty": (b"", 1, "the file is empty"),
    "only a comment": (b"# soon\n", 1, "the file is empty"),
    "a list": (b"- a\n", 1, "expected a mapping"),
    "a tab": (b"stages:\n\ttest: x\n", 2, "indented with a tab"),
    "a repeated key": (CLEAN.encode() + b"backend: gloo\n", 14, "line 1 has it too"),
    "a key in two spellings": (CLEAN.encode() + b"BACKEND: gloo\n", 14, "repeated, as 'BACKEND'"),
    "a no-break space": ("a:\xa0b\nc: d\n".encode(), 1, "a no-break space"),
    "a code fence": (b"```yaml\na: b\n", 1, "cannot start with '`'"),
    "two documents": (b"a: 1\n---\nb: 2\n", 3, "a second YAML document"),
    "latin-1": ("a: 1\nb: grüß\n".encode("latin-1"), 2, "not UTF-8"),
    "a control character": (b"a: 1\nb: \x07\n", 2, "is not allowed"),
    "an open quote": (b'a: 1\nb: "x\n', 3, "starts on line 2"),
    "an unquoted glob": (b"a: *.whl\n", 1, "not valid YAML"),
    "an unquoted negation": (CLEAN.replace("[wip]", "[!wip x]").encode(), 2, "as a tag"),
    "a recursive alias": (b"a: &a [*a]\n", 1, "names no earlier anchor"),
    "too large": (b"#" * (yamlfile.MAX_FILE_BYTES + 1), 1, "larger than the limit"),
    "too deep": (b"[" * 900, 1, "nested deeper"),
    "too deep through aliases": (_DEEP_ALIASES.encode(), 64, "nested deeper"),
    "an alias bomb": (_BOMB.encode(), 7, "aliases expanded"),
    "a long text aliased often": (
        b"a: &a " + b"x" * 400_000 + b"\nb: [" + b"*a," * 99 + b"]",
        2,
        "aliases",
    ),
    "too many jobs": (
        CLEAN.replace("3.10", f"[{_MANY}]").replace("13.0", f"[{_MANY}]").encode(),
        4,
        "multiply to 152100 jobs",
    ),
}


@pytest.mark.parametrize("fault", UNREADABLE)
def test_what_is_wrong_is_named_with_its_line(tmp_path, fault):
    content, line, cause = UNREADABLE[fault]
    with pytest.raises(BadFile) as refusal:
        meaning(tmp_path, content)
    (problem,) = refusal.value.problems
    assert (problem.place.path, problem.place.line) == ("matrix/x.yaml", line)
    assert cause in problem.message

import codecs
from textwrap import dedent
from unittest.mock import Mock

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support.linting import AWS, CI, READ, V2, errors, lint, steps, workflow, write

from cclmatrix import yamlfile
from cclmatrix.generated import header
from cclmatrix.gha.model import read_workflow
from cclmatrix.lint.edits import with_grants
from cclmatrix.lint.engine import Linter
from cclmatrix.lint.fix import fix_files
from cclmatrix.yamlfile import parse_yaml

CALLEE = ".github/workflows/callee.yml"
HAS_BOTH = "\n      contents: read\n      id-token: write"


def fix(root, files, only=None):
    write(root, files)
    said = []
    fix_files(root, [root / name for name in only or files], None, said.append)
    return "\n".join(said)


def job_with(permissions, top=""):
    return f"on: push  # é\n{top}\njobs:\n  test:{permissions}\n    # why\n    steps: [{AWS}]"


@pytest.mark.parametrize(
    ("top", "before", "after"),
    [
        ("", "", f"\n    permissions:{HAS_BOTH}"),
        (READ, "", f"\n    permissions:{HAS_BOTH}"),
        (
            f"env: {{}}\n{READ.replace('{', '&p {')}",
            "\n    permissions: *p",
            f"\n    permissions:{HAS_BOTH}",
        ),
        ("", "\n    permissions: {}  # none", "\n    permissions:  # none\n      id-token: write"),
        ("", "\n    permissions:", "\n    permissions:\n      id-token: write"),
        (
            "",
            "\n    permissions: {issues: 'read' }",
            "\n    permissions: {issues: 'read', id-token: write }",
        ),
        ("", '\n    permissions: {id-token: "read"}', '\n    permissions: {id-token: "write"}'),
        (
            "",
            "\n    permissions:\n        issues: write # for us",
            "\n    permissions:\n        issues: write # for us\n        id-token: write",
        ),
    ],
)
def test_only_the_grant_is_added_and_only_once(tmp_path, top, before, after):
    fix(tmp_path, {CI: job_with(before, top)})
    assert (tmp_path / CI).read_bytes() == job_with(after, top).encode()
    assert fix(tmp_path, {}, only=[CI]) == ""
    assert (tmp_path / CI).read_bytes() == job_with(after, top).encode()


@pytest.mark.parametrize(
    ("mark", "encoding", "newline"),
    [
        (codecs.BOM_UTF8, "utf-8", "\r\n"),
        (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
        (b"", "utf-8", "\r"),
    ],
)
def test_a_file_keeps_its_encoding_line_ends_and_mode(tmp_path, mark, encoding, newline):
    def saved(text):
        return mark + text.replace("\n", newline).encode(encoding)

    write(tmp_path, {"real.yml": saved(job_with("")), ".github/workflows/other.txt": ""})
    (tmp_path / "real.yml").chmod(0o640)
    (tmp_path / CI).symlink_to(tmp_path / "real.yml")
    fix(tmp_path, {}, only=[CI])
    assert (tmp_path / "real.yml").read_bytes() == saved(job_with(f"\n    permissions:{HAS_BOTH}"))
    assert (tmp_path / "real.yml").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (workflow(steps(AWS), top="permissions: read-all"), {"actions", "contents", "statuses"}),
        (workflow(steps(AWS, "run: docker pull ghcr.io/a/b")), {"contents", "packages"}),
        (workflow(f"uses: {V2}\nwith: {{gpu-arch-type: rocm}}", "permissions: {}"), {"contents"}),
        (f"{{on: push, jobs: {{test: {{steps: [{AWS}]}}}}}}", {"contents"}),
    ],
)
def test_the_job_keeps_what_it_had(tmp_path, text, kept):
    fix(tmp_path, {CI: text})
    job = read_workflow(parse_yaml((tmp_path / CI).read_text(), CI)).jobs["test"]
    assert all(job.own_block.levels[scope] == "read" for scope in kept)
    assert Linter(tmp_path).lint_files([tmp_path / CI]) == []


def caller_and_callee(on):
    return {
        CI: workflow(f"uses: ./{CALLEE}", READ, on=on),
        CALLEE: workflow(steps(AWS), READ, on="workflow_call"),
    }


def test_a_wider_callee_widens_its_caller(tmp_path):
    fix(tmp_path, caller_and_callee("push"))
    assert Linter(tmp_path).lint_files([tmp_path / CI, tmp_path / CALLEE]) == []


@pytest.mark.parametrize(
    ("files", "only", "reason"),
    [
        ({CI: workflow(steps(AWS), on="[push, pull_request_target]")}, None, "pull_request_target"),
        (caller_and_callee("pull_request_target"), None, "pull_request_target"),
        (caller_and_callee("push"), [CALLEE], "would have to grant more"),
        (caller_and_callee("push"), [CI], "not among the files"),
        ({CI: header("matrix/ci.yaml") + workflow(steps(AWS))}, None, "it is generated"),
    ],
)
def test_what_is_left_alone_and_why(tmp_path, files, only, reason):
    assert reason in fix(tmp_path, files, only)
    assert {name: (tmp_path / name).read_text() for name in files} == files


def test_a_block_that_other_jobs_share_is_left_alone(tmp_path):
    text = f"""
        on: push
        jobs:
          a: {{permissions: &shared {{contents: read}}, steps: [{AWS}]}}
          b: {{permissions: *shared, steps: [run: make]}}
          c: {{permissions: {{}}, steps: [{AWS}]}}
    """
    assert "through an anchor" in fix(tmp_path, {CI: text})
    assert (tmp_path / CI).read_text() == dedent(text).replace("{}", "{id-token: write}")
    assert [error.job for error in errors(Linter(tmp_path).lint_files([tmp_path / CI]))] == ["a"]


@given(
    step=st.integers(1, 6),
    newline=st.sampled_from(["\n", "\r\n"]),
    comment=st.sampled_from(["", " # note", "  # 😀 permissions: {}"]),
    block=st.sampled_from(
        [[], ["permissions:", "\tchecks: write"], ["permissions: {checks: write}"]]
    ),
    first=st.booleans(),
    end=st.booleans(),
)
def test_any_layout_only_gains_text(step, newline, comment, block, first, end):
    rest = ["name: |", "\t# text", "steps:", "- run: make"]
    lines = [
        "jobs:",
        "\ttest:",
        *(f"\t\t{line}" for line in (block + rest if first else rest + block)),
    ]
    source = (
        newline.join(line.replace("\t", " " * step) + comment for line in lines) + newline * end
    )
    grants = {"checks": "write", "id-token": "write"}
    fixed, _ = with_grants(source, {"test": grants})
    assert read_workflow(parse_yaml(fixed, CI)).jobs["test"].block.levels == grants
    remaining = iter(fixed)
    assert all(character in remaining for character in source)


@pytest.mark.parametrize("value", ["read-all", "{}", "# why\n      'read-all'"])
def test_a_value_on_the_next_line_is_replaced(tmp_path, value):
    said = fix(tmp_path, {CI: job_with(f"\n    permissions:\n      {value}")})
    assert "not fixed" not in said
    assert Linter(tmp_path).lint_files([tmp_path / CI]) == []


def test_a_layout_that_cannot_be_edited_is_not_blamed_on_an_anchor(tmp_path):
    text = job_with("\n    permissions: >-\n      read-all")
    assert "job 'test' not fixed: its YAML is laid out" in fix(tmp_path, {CI: text})
    assert (tmp_path / CI).read_text() == text


@pytest.mark.parametrize(
    "job",
    [
        steps("uses: actions/deploy-pages@v4"),
        steps(AWS, "uses: softprops/action-gh-release@v2"),
        "permissions: {}\nuses: rapidsai/shared-workflows/.github/workflows/wheels-test.yaml@main",
    ],
)
def test_the_block_that_is_printed_is_the_one_that_is_written(tmp_path, job):
    (printed,) = {finding.fix for finding in lint(tmp_path, workflow(job))}
    fix(tmp_path, {}, only=[CI])
    written = read_workflow(parse_yaml((tmp_path / CI).read_text(), CI)).jobs["test"].block.levels
    assert yaml.safe_load(printed) == {"permissions": written}
    assert len(written) > 1
    assert Linter(tmp_path).lint_files([tmp_path / CI]) == []


def test_the_file_is_parsed_no_more_often_for_more_jobs(monkeypatch):
    jobs = "".join(
        f"  a{n}: &a{n}\n    steps: []\n  b{n}: *a{n}\n  c{n}:\n    steps: []\n" for n in range(50)
    )
    parses = Mock(wraps=parse_yaml)
    monkeypatch.setattr(yamlfile, "parse_yaml", parses)
    grants = {f"{kind}{n}": {"id-token": "write"} for kind in "ac" for n in range(50)}
    fixed, refused = with_grants(f"jobs:\n{jobs}", grants)
    assert set(refused) == {f"a{n}" for n in range(50)}
    assert fixed.count("id-token") == 50
    assert parses.call_count == 3

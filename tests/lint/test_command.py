import json
import re
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from support.github import FakeGitHub
from support.linting import AWS, CI, READ, SETTINGS, TOKEN, composite, steps, workflow, write

from cclmatrix.cli import main
from cclmatrix.lint.engine import Linter
from cclmatrix.lint.rules import RULES

BROKEN = workflow(steps(AWS), READ)
PROJECT = Path(__file__).parents[2]


@pytest.fixture
def root(tmp_path, monkeypatch):
    root = tmp_path / "my project"
    (root / "src").mkdir(parents=True)
    write(root, {CI: BROKEN})
    monkeypatch.chdir(root)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return root


def run(*arguments):
    return CliRunner().invoke(main, ["lint", *arguments], catch_exceptions=False)


def found(*arguments):
    findings = json.loads(run("--format", "json", *arguments).stdout)["findings"]
    return [(finding["rule"], finding["path"], finding["line"]) for finding in findings]


def test_text(root):
    result = run()
    assert result.exit_code == 1
    assert result.stdout.splitlines() == [
        f"{CI}:6:10: error[missing-permission]: job 'test' needs `id-token: write`, but it is "
        "never granted: its `permissions` (line 7) lacks it.",
        f"  {CI}:6: aws-actions/configure-aws-credentials assumes an AWS role by OIDC",
        "  write:",
        "    permissions:",
        "      contents: read",
        "      id-token: write",
        "",
        "1 error and 0 warnings in 1 workflow",
    ]


def test_warnings_alone_pass(root):
    write(root, {CI: workflow(steps("run: pytest"), TOKEN)})
    assert (run().exit_code, found()) == (0, [("unused-id-token", CI, 7)])


@pytest.mark.parametrize("path", [None, "..", "../.github", "../.github/workflows", f"../{CI}"])
def test_paths_start_where_the_user_stands(root, monkeypatch, path):
    monkeypatch.chdir(root / "src")
    assert found(*filter(None, [path])) == [("missing-permission", f"../{CI}", 6)]


@pytest.mark.parametrize("path", ["absent.yml", "src"])
def test_nothing_to_lint_is_bad_usage(root, path):
    assert run(path).exit_code == 2


def test_annotations_and_sarif_start_at_the_top(root, monkeypatch):
    (root / CI).rename(root / ".github/workflows/a, b.yml")
    monkeypatch.chdir(root / "src")
    annotation, _ = run("--format", "github").stdout.splitlines()
    assert annotation.startswith(
        "::error file=.github/workflows/a%2C b.yml,line=6,col=10,title=missing-permission::job"
    )
    [sarif_run] = json.loads(run("--format", "sarif").stdout)["runs"]
    [result] = sarif_run["results"]
    assert sarif_run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": ".github/workflows/a%2C%20b.yml"},
        "region": {"startLine": 6, "startColumn": 10},
    }


def test_fix_keeps_json_on_its_own(root):
    assert found("--fix") == found() == []


@pytest.mark.parametrize(
    "saved",
    [
        BROKEN.replace("\n", "\r\n").encode("utf-8-sig"),
        BROKEN.encode("utf-16"),
        BROKEN.replace("push\n\n", "push\n").join(["---\n", "...\n"]),
        BROKEN.replace("on:", "'on':").replace("aws-actions", "AWS-Actions"),
    ],
)
def test_a_file_as_people_save_it(root, saved):
    write(root, {CI: saved})
    assert found() == [("missing-permission", CI, 6)]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    "content",
    [
        "",
        "a:\n\tb: 1",
        "a: 1\na: 2\njobs: {a: {}}",
        "- a",
        "a: 1",
        b"\xff\xfd",
        BOMB,
        "[" * 9999,
        b"#" * 2**21,
    ],
    ids=["empty", "tab", "repeated", "list", "no jobs", "binary", "aliases", "deep", "large"],
)
def test_an_unreadable_file_does_not_stop_the_rest(root, content):
    write(root, {".github/workflows/bad.yaml": content})
    assert [rule for rule, *_ in found()] == ["unreadable-file", "missing-permission"]


def test_a_file_that_is_commented_out_is_only_a_warning(root):
    write(root, {CI: "# on: push\n"})
    assert (run().exit_code, found()) == (0, [("unreadable-file", CI, 1)])


KEYS = "uses run with steps if env needs strategy matrix include exclude permissions container"
VALUES = [
    "${{ matrix.env }}",
    "${{",
    "actions/checkout@v7",
    "pull_request_target",
    "./",
    "test",
    "",
]
WORDS = st.sampled_from([*KEYS.split(), *VALUES])
SHAPES = st.recursive(
    WORDS | st.none(), lambda s: st.lists(s) | st.dictionaries(WORDS, s), max_leaves=12
)


@settings(max_examples=60)
@given(on=SHAPES, job=st.dictionaries(WORDS, SHAPES))
def test_no_shape_is_a_traceback(on, job):
    text = json.dumps({"on": on or "push", "jobs": {"test": job}})
    assert all(f.rule in RULES for f in Linter(PROJECT / "tests").lint_text(CI, text))


@pytest.mark.parametrize(
    ("old", "new", "silenced"),
    [
        ("}}\n", "}}  # cclmatrix: ignore[missing-permission] it has a profile\n", True),
        ("steps:\n", "steps:\n      # cclmatrix: ignore[missing-read, missing-permission]\n", True),
        ("test:", "test:  # cclmatrix: ignore[missing-permission]", True),
        ("on:", "# cclmatrix: ignore-file[missing-permission]\non:", True),
        ("on:", "# cclmatrix: ignore[missing-permission]\non:", False),
        ("test:", "test:  # cclmatrix: ignore[missing-read]", False),
    ],
)
def test_a_comment_silences_a_rule(root, old, new, silenced):
    write(root, {CI: BROKEN.replace(old, new, 1)})
    assert len(found()) == (not silenced)


@pytest.mark.parametrize(
    ("ignore", "silenced"),
    [
        ("missing-permission", True),
        ("[{rule: Missing_Permission, path: ci.yml, job: 'te*'}]", True),
        ("[{rule: missing-permission, path: other.yml}]", False),
        ("[{rule: missing-permission, job: other}]", False),
    ],
)
def test_a_setting_silences_a_rule(root, ignore, silenced):
    write(root, {SETTINGS: f"ignore: {ignore}"})
    assert len(found()) == (not silenced)


def test_a_misspelt_rule_is_named(root):
    write(root, {CI: f"{BROKEN}# cclmatrix: ignore[missing-permissions]"})
    assert "Did you mean 'missing-permission'?" in run().stdout
    write(root, {SETTINGS: "\nignore: [unguarded-forks]"})
    result = run()
    assert result.exit_code == 2
    assert f"{SETTINGS}:2:10: unknown rule 'unguarded-forks'. Did you mean" in result.stderr


def test_online_follows_remote_callees_and_remembers_them(root, monkeypatch):
    write(root, {CI: workflow("uses: acme/ci/.github/workflows/outer.yml@v1", READ)})
    with FakeGitHub() as github:
        github.sign_in(monkeypatch)
        remote = github.add_repository("acme/ci")
        for path, text in {
            ".github/workflows/outer.yml": workflow("uses: ./.github/workflows/inner.yml"),
            ".github/workflows/inner.yml": workflow(steps("uses: acme/ci/login@v1")),
            "login/action.yaml": composite(AWS),
        }.items():
            remote.add_file("v1", path, text.replace("on: push", "on: workflow_call"))
        assert (found(), github.requests) == ([], [])
        assert found("--online") == [("missing-permission", CI, 5)]
        github.requests.clear()
        assert "acme/ci/login/action.yaml@v1:5:" in run("--online").stdout
        assert github.requests == []

        write(root, {CI: workflow("uses: acme/absent/.github/workflows/a.yml@v1")})
        result = run("--online")
        assert result.exit_code == 0 and "its needs stay unknown" in result.stderr


def test_the_manual_lists_every_rule_and_its_settings_are_valid(root):
    manual = (PROJECT / "docs/lint.md").read_text()
    assert re.findall(r"^\| `([a-z3-]+)` \| (error|warning) \|", manual, re.MULTILINE) == [
        (rule.id, rule.severity) for rule in RULES.values()
    ]
    write(root, {SETTINGS: manual.split(f"```yaml\n# {SETTINGS}\n")[1].split("```")[0]})
    assert run().exit_code == 1


def test_the_pre_commit_hook_runs_when_a_workflow_changes(root):
    lint_hook, check_hook = yaml.safe_load((PROJECT / ".pre-commit-hooks.yaml").read_text())
    assert re.search(lint_hook["files"], CI) and re.search(check_hook["files"], "matrix/gloo.yaml")
    assert CliRunner().invoke(main, lint_hook["entry"].split()[1:]).exit_code == 1

"""The inspecting job's real scripts, in a real repository."""

import pytest
from support.actions_service import our_evaluator
from support.clones import Clone
from support.projects import PROJECT
from support.rendering import jobs_of, run_step


def commit(root, name):
    clone = Clone(root)
    clone.commit("Before")
    clone.commit("After", {name: "changed"})
    return clone


def changed(root, paths, file, **env):
    matrix = f"backend: gloo\non: {{push: {{{paths}}}, merge_group: }}\ntargets: {{runner: cpu}}"
    step = jobs_of(root, matrix)["inspect-x"]["steps"][1]
    commit(root, file)
    github = {"BASE": "HEAD^1", "GITHUB_EVENT_NAME": "push", "GITHUB_REF": "refs/heads/main"}
    github["LANG"] = "C.UTF-8"
    assert run_step(step, {**step["env"], **github, **env}, root).returncode == 0
    return {"changed=true\n": True, "changed=false\n": False}[(root / ".GITHUB_OUTPUT").read_text()]


@pytest.mark.parametrize(
    ("paths", "file", "expected"),
    [
        ("paths: '*.py'", "setup.py", True),
        ("paths: '*.py'", "src/a.py", False),
        ("paths: '*.py'", "setup_py", False),
        ("paths: '**.py'", "src/a.py", True),
        ("paths: 'docs/**/*.md'", "docs/a.md", True),
        ("paths: '**/README.md'", "README.md", True),
        ("paths: '*.jsx?'", "page.js", True),
        ("paths: 'v[0-9]+/*'", "v12/a", True),
        (r"paths: 'c\+\+/*'", "c++/a", True),
        ("paths: 'a (b)/$x ü'", "a (b)/$x ü", True),
        ("paths: ['**', '!docs/**']", "docs/a", False),
        ("paths: ['**', '!docs/**', docs/conf.py]", "docs/conf.py", True),
        ("paths-ignore: '**.md'", "docs/a.md", False),
        ("paths-ignore: '**.md'", "a.py", True),
        ("paths: 'src/**'", "src/caf\udce9.c", True),
        ("paths: 'src/*.c'", 'src/two\nlines "quoted".c', True),
        ("paths: 'café?.c'", "caf.c", True),
        ("paths: 'é+'", "éé", True),
        ("paths: '[a-z]'", "B", False),
        ("paths: '[z-a]'", "any", True),
        ("paths: 'app/[id].js'", "app/d.js", True),
    ],
)
def test_patterns_mean_what_they_do_on_github(tmp_path, paths, file, expected):
    assert changed(tmp_path, paths, file) == expected


@pytest.mark.parametrize(
    "env",
    [{"BASE": "0" * 40}, {"GITHUB_REF": "refs/tags/v1"}, {"GITHUB_EVENT_NAME": "merge_group"}],
)
def test_everything_runs_where_no_filter_applies(tmp_path, env):
    assert changed(tmp_path, "paths: src/**", "README.md", **env)


@pytest.mark.parametrize("paths", ["paths: src/**", "paths-ignore: ['**.y*ml', '.github/**']"])
@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("matrix/x.yaml", True),
        ("matrix/project.yaml", True),
        (".github/workflows/x.yml", True),
        (".github/cclmatrix/bootstrap.sh", True),
        (".github/workflows/another.yml", False),
    ],
)
def test_a_change_to_the_workflows_own_files_always_runs_it(tmp_path, paths, file, expected):
    assert changed(tmp_path, paths, file) == expected


def test_a_submodule_that_git_is_told_to_ignore_still_counts(tmp_path):
    matrix = "backend: gloo\non: {push: {paths: nccl}}\ntargets: {runner: cpu}"
    step = jobs_of(tmp_path, matrix)["inspect-x"]["steps"][1]
    clone = Clone(tmp_path)
    clone.commit("Start", {".gitmodules": '[submodule "a"]\npath = nccl\nurl = x\nignore = all\n'})
    for digit in "12":
        clone.git("update-index", "--add", "--cacheinfo", f"160000,{digit * 40},nccl")
        clone.git("commit", "--allow-empty", "--message=Move the submodule")
    env = {**step["env"], "BASE": "HEAD^1", "GITHUB_EVENT_NAME": "push", "GITHUB_REF": "main"}
    assert run_step(step, env, tmp_path).stdout == "changed=true\n"


def test_an_image_is_tagged_with_a_folders_tree_hash(tmp_path):
    project = PROJECT + "  own: {labels: x, container: 'ghcr.io/o/ci:{tree:my docker}'}"
    jobs = jobs_of(tmp_path, "backend: gloo\non: push\ntargets: {runner: own}", project)
    step = jobs["inspect-x"]["steps"][1]
    tree = commit(tmp_path, "my docker/Dockerfile").git("rev-parse", "HEAD:my docker")
    assert run_step(step, step["env"], tmp_path).stdout == f"tree-1={tree}\n"
    image = jobs["test-x-stable"]["container"]["image"]
    assert image == "ghcr.io/o/ci:${{ needs.inspect-x.outputs.tree-1 }}"


@pytest.mark.parametrize(("entry", "expected"), [("x.yml", "false"), ("release.yml", "true")])
def test_a_called_run_is_not_filtered(tmp_path, entry, expected):
    matrix = "backend: gloo\non: {push: {paths: src/**}, workflow_call: }\ntargets: {runner: cpu}"
    step = jobs_of(tmp_path, matrix)["inspect-x"]["steps"][1]
    commit(tmp_path, "README.md")
    github = {"workflow_ref": f"us/repo/.github/workflows/{entry}@refs/heads/main"}
    (called,) = our_evaluator([step["env"]["CALLED"]], {"github": github})
    env = {"BASE": "HEAD^1", "CALLED": called, "GITHUB_EVENT_NAME": "push", "GITHUB_REF": "main"}
    assert run_step(step, step["env"] | env, tmp_path).stdout == f"changed={expected}\n"

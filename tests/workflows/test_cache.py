"""The `cache` key, from the matrix to the workflow's steps."""

import pytest
from support.projects import plan_of, problems_of
from support.rendering import jobs_of

from cclmatrix.errors import BadFile

RUN = "${{ github.run_id }}-${{ github.run_attempt }}"


def matrix(cache, runner="cpu", more=""):
    head = f"backend: gloo\non: push\ntargets: {{runner: {runner}, torch: none}}\n{more}\n"
    return f"{head}stages:\n  build:\n    run: make\n    cache: {cache}\n"


def cache_steps(tmp_path, *arguments, **options):
    steps = jobs_of(tmp_path, matrix(*arguments, **options))["build-x-none"]["steps"]
    return [step for step in steps if "actions/cache/" in step.get("uses", "")]


def test_a_compiler_cache_takes_the_newest_entry_and_is_saved_after_a_failure_too(tmp_path):
    restore, save = cache_steps(tmp_path, "ccache")
    assert restore["with"] == {
        "path": ".cclmatrix/compiler_cache",
        "key": f"ccache:build-x-none:{RUN}",
        "restore-keys": "ccache:build-x-none:",
    }
    assert save["with"]["path"] == restore["with"]["path"]
    assert "!cancelled()" in save["if"]


def test_a_folder_is_restored_only_for_the_same_key_files_and_saved_only_by_a_pass(tmp_path):
    deps, models, save, _ = cache_steps(
        tmp_path, """[{path: ./deps/, key-files: ["it's.txt", "**/*.lock"]}, {path: ~/models}]"""
    )
    assert deps["with"].keys() == {"path", "key"}
    assert deps["with"]["key"].endswith(":${{ hashFiles('./it''s.txt', './**/*.lock') }}")
    assert (deps["with"]["path"], models["with"]["path"]) == ("deps", "~/models")
    assert models["with"]["key"] == models["with"]["restore-keys"] + RUN
    assert save["if"] == f"steps.{deps['id']}.outputs.cache-hit != 'true'"


def test_layers_add_folders_and_the_innermost_compiler_cache_wins(tmp_path):
    [job] = plan_of(tmp_path, x=matrix("sccache", more="cache: [ccache, {path: a}]")).jobs.values()
    assert (job.compiler_cache, [each.path for each in job.folder_caches]) == ("sccache", ["a"])


@pytest.mark.parametrize(
    "storage", ["env: {SCCACHE_BUCKET: ci}", "prepare: export SCCACHE_REDIS_ENDPOINT=r"]
)
def test_with_storage_of_its_own_it_needs_no_steps_and_so_works_on_test_infra(tmp_path, storage):
    assert cache_steps(tmp_path, "sccache", more=storage) == []
    assert plan_of(tmp_path, x=matrix("sccache", "h100", storage)).jobs


@pytest.mark.parametrize(
    ("cache", "runner", "cause"),
    [
        ("ccahe", "cpu", "Did you mean 'ccache'?"),
        ("{key-files: a}", "cpu", "a cache is ccache, sccache, or a `path`"),
        ("{compiler: ccache, path: a}", "cpu", "takes no `path`"),
        ("{path: .}", "cpu", "cannot be cached"),
        ("{path: a/../..}", "cpu", "cannot be cached"),
        ("{path: $HOME/a}", "cpu", "no pattern and no variable"),
        ("{path: a, key-files: 'a}} b'}", "cpu", "not an expression"),
        ("ccache", "h100", "with CCACHE_REMOTE_STORAGE in `env`"),
        ("{path: a}", "a10g", "has no step that could keep a between runs"),
    ],
)
def test_what_cannot_be_cached_is_refused_with_the_reason(tmp_path, cache, runner, cause):
    [problem] = problems_of(tmp_path, x=matrix(cache, runner))
    assert cause in problem


@pytest.mark.parametrize(("pattern", "cause"), [("(", "not a regular"), ("a|", "an empty line")])
def test_a_retrys_pattern_is_checked(tmp_path, pattern, cause):
    text = matrix("ccache", more=f"setup: {{run: ls, retry: {{on: '{pattern}'}}}}")
    [problem] = problems_of(tmp_path, x=text)
    assert cause in problem


def test_a_copied_template_cannot_drop_the_cache_in_silence(tmp_path):
    (tmp_path / "matrix/templates").mkdir(parents=True)
    copy = "    runs-on: x\n    steps:\n      - run: make\n"
    (tmp_path / "matrix/templates/plain.yml.j2").write_text(copy)
    with pytest.raises(BadFile, match="leaves out `cache`"):
        cache_steps(tmp_path, "ccache")

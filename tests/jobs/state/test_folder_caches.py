import pytest

from cclmatrix.jobs.state.context import make_context
from cclmatrix.jobs.state.folder_caches import check_folder_caches
from cclmatrix.jobs.state.lock import Source
from cclmatrix.jobs.state.options import RunOptions
from cclmatrix.jobs.state.paths import make_state_folder
from cclmatrix.matrix.load import load_plan


@pytest.mark.parametrize("ignored", [True, False])
def test_new_key_files_empty_a_folder_that_git_ignores_and_no_other(project, capsys, ignored):
    project.write("""
        targets: [{runner: cpu, torch: none}]
        stages: {test: {run: ls, cache: {path: deps, key-files: [pins, absent]}}}
    """)
    (project.root / ".gitignore").write_text("deps" * ignored)
    project.commit()
    context = make_context(load_plan(project.root), "test-ci-none", RunOptions(), Source())
    make_state_folder(context.paths.state)
    (project.root / "deps").mkdir()
    (project.root / "deps/built").touch()
    for pins, is_kept in (("1", True), ("1", True), ("2", not ignored)):
        (project.root / "pins").write_text(pins)
        check_folder_caches(context)
        assert (project.root / "deps/built").exists() == is_kept
    warnings = capsys.readouterr().err
    assert "'absent' matches no file" in warnings
    assert ("CI starts without it" in warnings) != ignored

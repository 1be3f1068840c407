"""A test job sees a build of the present sources, whatever happened before it."""

import os
import random
import shutil
import subprocess
from contextlib import suppress
from types import SimpleNamespace

import pytest
from support.job_project import JobProject

from cclmatrix.errors import CheckFailed
from cclmatrix.jobs import runner
from cclmatrix.jobs.state import artifacts
from cclmatrix.jobs.state.lock import Hardware, Source
from cclmatrix.jobs.state.options import RunOptions
from cclmatrix.matrix.load import load_plan

BUILD, TEST = "build-ci-none", "test-ci-none"
# In the project, beside it, in a submodule, in a linked folder, and with names that git quotes.
SOURCES = [
    *("repo/project/a.c", "repo/project/new/b.c", "repo/common/c.c", "repo/sub/d.c"),
    *("repo/sub/e.c", "outside/f.c", os.fsdecode(b"repo/project/caf\xe9\r.c")),
]


class Tree:
    """Real git and the real runner. Only the scripts are Python, to start no process for them."""

    def __init__(self, folder, monkeypatch, *, pattern="out/*", ignored=True):
        self.folder, self.root = folder, folder / "repo/project"
        JobProject(self.root, {}).write(f"""
            targets: [{{runner: cpu, torch: none}}]
            stages:
              build: {{run: make, artifacts: {pattern}}}
              test: {{needs: build, run: pytest}}
        """)
        self.write("repo/.gitignore", "objects\n" + "out/\n" * ignored)
        self.write("repo/sub/d.c", "0")
        self.write("outside/f.c", "0")
        (self.root / "linked").symlink_to(folder / "outside")
        self.commit("repo/sub")
        self.commit("repo")
        self.plan = load_plan(self.root)
        self.makes, self.compiled = "lib", 0
        self.before_compiling = self.after_compiling = self.during_test = lambda: None
        monkeypatch.setattr(runner.JobRunner, "_dispatch", self.dispatch)
        monkeypatch.setattr(runner.JobRunner, "_source", Source())
        monkeypatch.setattr(runner.JobRunner, "why_cannot_run", lambda *_: None)
        hardware = Hardware(system="Linux", architecture="x86_64", cpus=1)
        monkeypatch.setattr(runner, "LocalMachine", lambda: SimpleNamespace(hardware=hardware))

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def commit(self, name):
        script = "git init -q; git add -A; git -c user.name=a -c user.email=a@b commit -qm x"
        subprocess.run(script, shell=True, cwd=self.folder / name, capture_output=True)

    def present(self):
        paths = (self.folder / name for name in SOURCES)
        return repr([path.exists() and path.read_text() for path in paths])

    def dispatch(self, context, lock_writer, secrets):
        if context.job.id == BUILD:
            self.before_compiling()
            objects, product = self.root / "objects", self.root / "out" / self.makes
            if is_outdated := not objects.exists() or objects.read_text() != self.present():
                objects.write_text(self.present())
                self.compiled += 1
            if is_outdated or not product.exists():
                product.parent.mkdir(exist_ok=True)
                shutil.copyfile(objects, product)
            self.after_compiling()
            artifacts.collect(context, {}, "3.12.1", None)
        else:
            artifacts.receive(context)
            self.seen = {path.name: path.read_text() for path in context.paths.received.iterdir()}
            self.during_test()
        lock_writer.update(status="passed", phase=None)

    def run(self, job, **hooks):
        self.seen = None
        earlier = {name: getattr(self, name) for name in hooks}
        vars(self).update(hooks)
        try:
            return runner.run_job(self.plan, job, RunOptions())
        finally:
            vars(self).update(earlier)


def raising(error):
    def hook():
        raise error

    return hook


@pytest.mark.parametrize("seed", range(int(os.environ.get("FRESHNESS_SEEDS", 4))))
def test_after_any_history_a_test_sees_a_build_of_the_present_sources(seed, tmp_path, monkeypatch):
    chance = random.Random(seed)
    tree = Tree(tmp_path, monkeypatch, pattern=["out/*", "out/lib"][seed % 2], ignored=seed % 3 > 0)

    def edit():
        tree.write(chance.choice(SOURCES), chance.choice("012"))

    def delete():
        (tmp_path / chance.choice(SOURCES)).unlink(missing_ok=True)

    def edit_and_undo_during_a_build():
        (tmp_path / SOURCES[3]).touch()
        old = (tmp_path / SOURCES[3]).read_text()
        tree.run(
            BUILD,
            before_compiling=lambda: tree.write(SOURCES[3], "for a moment"),
            after_compiling=lambda: (tmp_path / SOURCES[3]).unlink() or tree.write(SOURCES[3], old),
        )

    def disturb_a_build():
        moment = chance.choice(["before_compiling", "after_compiling"])
        hook = chance.choice([edit, delete, raising(KeyboardInterrupt), raising(CheckFailed("no"))])
        with suppress(KeyboardInterrupt):
            tree.run(BUILD, **{moment: hook})

    def kill_a_build():
        moment = chance.choice(["before_compiling", "after_compiling"])
        if not (child := os.fork()):
            try:
                tree.run(BUILD, **{moment: lambda: os._exit(0)})
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0

    def test():
        expected = tree.present()
        outcome = tree.run(TEST, during_test=chance.choice([edit, lambda: None]))
        assert outcome.ok, outcome
        assert tree.seen == {"lib": expected}

    actions = [edit, delete, edit_and_undo_during_a_build, disturb_a_build, kill_a_build, test]
    actions += [lambda: tree.commit(chance.choice(["repo", "repo/sub"])), lambda: tree.run(BUILD)]
    for _ in range(8):
        for action in chance.choices(actions, k=chance.randint(1, 2)):
            action()
        test()


def test_a_rebuild_names_its_cause_and_an_unchanged_tree_costs_none(tmp_path, monkeypatch, capsys):
    tree = Tree(tmp_path, monkeypatch)

    def said():
        capsys.readouterr()
        tree.run(TEST)
        return capsys.readouterr().out.splitlines()[0].removeprefix(BUILD)

    assert said() == " runs first: it has no finished build"
    assert said() == " is up to date"
    tree.write("repo/sub/d.c", "1")
    assert said() == " runs first: sub/d.c changed"
    tree.write("repo/report.xml", "")
    assert said() == " runs first: report.xml is new (if a job writes it, add it to .gitignore)"
    assert tree.compiled == 2  # the last build was incremental, and still handed over its file
    assert tree.seen == {"lib": tree.present()}
    monkeypatch.setenv("CXXFLAGS", "-O0")
    assert said() == " runs first: $CXXFLAGS changed"


@pytest.mark.parametrize("history", ["by us", "by hand", "killed"])
def test_what_a_build_no_longer_makes_is_not_handed_over_nor_lost(tmp_path, monkeypatch, history):
    tree = Tree(tmp_path, monkeypatch, pattern="out/lib")
    tree.run(BUILD)
    if history == "by hand":
        shutil.rmtree(tree.root / ".cclmatrix")
    elif history == "killed":
        aside = tree.root / ".cclmatrix/work" / BUILD / "set-aside"
        aside.mkdir()
        (tree.root / "out").rename(aside / "out")
    tree.makes = "renamed"
    tree.write(SOURCES[0], "1")
    for _ in range(2):
        failure = tree.run(TEST).failure
        assert "'out/lib' matches no file but files from before this build" in failure
    assert (tree.root / "out/lib").exists()


@pytest.mark.parametrize("ignored", [True, False])
def test_a_leftover_beside_new_files_is_left_out_or_asked_about(tmp_path, monkeypatch, ignored):
    tree = Tree(tmp_path, monkeypatch, ignored=ignored)
    tree.run(BUILD)
    tree.makes = "renamed"
    tree.write(SOURCES[0], "1")
    outcome = tree.run(TEST)
    if ignored:
        assert list(tree.seen) == ["renamed"]
    else:
        assert "out/lib appeared during an earlier build" in outcome.failure
        assert tree.seen is None


def test_a_source_that_is_an_artifact_travels_as_it_is_now(tmp_path, monkeypatch, capsys):
    tree = Tree(tmp_path, monkeypatch, pattern="new/*.c")
    for text in "12":
        tree.write("repo/project/new/b.c", text)
        tree.run(TEST)
        assert tree.seen == {"b.c": text}
    assert "new/b.c is handed over, though this build did not write it" in capsys.readouterr().err

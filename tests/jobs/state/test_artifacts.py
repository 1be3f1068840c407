import json
import shutil
from dataclasses import replace

import pytest
from support.wheel_index import days_ago, make_wheel

from cclmatrix.errors import BadInput, CheckFailed
from cclmatrix.jobs.host.machine import LocalMachine
from cclmatrix.jobs.lock_writer import LockWriter
from cclmatrix.jobs.runner import JobRunner
from cclmatrix.jobs.state import artifacts
from cclmatrix.jobs.state.context import make_context
from cclmatrix.jobs.state.freshness import stamping
from cclmatrix.jobs.state.leftovers import without_leftovers
from cclmatrix.jobs.state.lock import Source
from cclmatrix.jobs.state.options import RunOptions
from cclmatrix.jobs.state.paths import make_state_folder
from cclmatrix.jobs.state.results import stage_results
from cclmatrix.jobs.state.secrets import Secrets
from cclmatrix.matrix.load import load_plan

YESTERDAY, TODAY = (f"2.17.0.dev{days_ago(days)}+cpu" for days in (1, 0))
BUILD, TEST = "build-ci-none", "test-ci-none"


class Stages:
    """A build and its test, with the test itself standing in for their scripts."""

    def __init__(self, project, patterns="dist/*.whl"):
        project.write(f"""
            targets: [{{runner: cpu, torch: none}}]
            stages:
              build: {{run: make, artifacts: {patterns}}}
              test: {{needs: build, run: pytest}}
        """)
        self.root = project.root
        self.plan = load_plan(project.root)

    def context(self, job, commit="a" * 40, **options):
        context = make_context(self.plan, job, RunOptions(**options), Source(commit=commit))
        make_state_folder(context.paths.state)
        context.paths.private.mkdir(exist_ok=True)
        context.paths.clear()
        return context

    def run(self, job, writing):
        context = self.context(job)
        with stamping(self.plan, context), without_leftovers(self.plan, context):
            before = artifacts.wheels_before(context)
            self.write(writing)
            if context.job.artifacts:
                artifacts.collect(context, before, "3.12.1", None)
            LockWriter(context, LocalMachine().hardware, Secrets()).update(status="passed")
        return context

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def due(self, **options):
        return [each.job.id for each in JobRunner(self.plan, RunOptions(**options)).schedule(TEST)]


def test_files_arrive_below_their_patterns_fixed_part_as_they_were_built(project, tmp_path):
    stages = Stages(project, "[build/tool, build/lib, 'include/**/*.h']")
    stages.write({"build/tool": "1", "build/lib/.libs/a:b.so": "2", "include/ccl/api.h": "3"})
    (project.root / "build/tool").chmod(0o755)
    stage_results(stages.run(BUILD, {}).paths, tmp_path / "uploaded", Secrets())
    assert not list((tmp_path / "uploaded").rglob(".*"))

    test = stages.context(TEST, artifacts=tmp_path / "uploaded")
    artifacts.receive(test)
    received = test.paths.received
    files = {
        str(p.relative_to(received)): p.read_text() for p in received.rglob("*") if p.is_file()
    }
    assert files == {"tool": "1", "lib/.libs/a:b.so": "2", "ccl/api.h": "3"}
    assert (received / "tool").stat().st_mode & 0o100


def test_a_pattern_must_match_and_an_earlier_builds_wheel_does_not_count(project):
    stages = Stages(project)
    with pytest.raises(CheckFailed, match=r"'dist/\*\.whl' matches no file$"):
        stages.run(BUILD, {})
    stages.write({"dist/ccl-1.0-cp310-cp310-linux_x86_64.whl": ""})
    with pytest.raises(CheckFailed, match="but wheels from before this build"):
        stages.run(BUILD, {})
    stages.run(BUILD, {"dist/ccl-1.0-cp312-cp312-linux_x86_64.whl": ""})
    received = artifacts.receive(stages.context(TEST))
    assert [path.name for path in received.wheels] == ["ccl-1.0-cp312-cp312-linux_x86_64.whl"]
    assert (received.python, received.binds_python) == ("3.12.1", True)


def test_what_was_downloaded_is_verified(project, tmp_path, monkeypatch):
    stages, downloads = Stages(project, "out.bin"), tmp_path / "downloads"
    stage_results(stages.run(BUILD, {"out.bin": "built"}).paths, downloads, Secrets())
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    test = stages.context(TEST, artifacts=downloads)
    with pytest.raises(CheckFailed, match=f"built commit {'a' * 40}, and this is b"):
        artifacts.receive(replace(test, source=Source(commit="b" * 40)))

    (downloads / BUILD / "artifacts/out.bin").write_text("changed")
    with pytest.raises(CheckFailed, match="but was built with"):
        artifacts.receive(test)

    manifest = downloads / BUILD / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"out.bin"', '"../out.bin"'))
    with pytest.raises(BadInput, match="stays in its folder"):
        artifacts.receive(test)

    shutil.rmtree(downloads)
    with pytest.raises(CheckFailed, match=f"what {BUILD} built is not here"):
        artifacts.receive(test)


@pytest.mark.parametrize("with_git", [True, False])
def test_a_need_is_due_when_a_source_changes_and_not_for_its_own_artifact(project, with_git):
    stages = Stages(project, "dist/out")
    stages.write({"src/ccl.cpp": "1", ".gitignore": "build/\nreport.xml\n"})
    if with_git:
        project.commit()
    assert stages.due() == [BUILD, TEST]
    stages.run(BUILD, {"dist/out": ""} | ({"build/ccl.o": "1"} if with_git else {}))
    stages.run(TEST, {"report.xml": "first"} if with_git else {})
    assert stages.due() == [TEST]
    assert stages.due(refresh=True) == [BUILD, TEST]

    stages.write({"src/ccl.cpp": "2"})
    assert stages.due() == [BUILD, TEST]
    assert stages.due(artifacts=project.root) == [TEST]
    stages.write({"src/ccl.cpp": "1"})
    assert stages.due() == [TEST]
    stages.write({"src/new.cpp": ""})
    assert stages.due() == [BUILD, TEST]

    stages.run(BUILD, {"dist/out": "", "src/ccl.cpp": "edited while it builds"})
    assert stages.due() == [BUILD, TEST]


def test_the_test_job_gets_the_builds_wheel_and_nightly_though_the_nightly_has_moved(
    project, pypi, torch_index, tmp_path
):
    torch_index.add_torch(YESTERDAY)
    pypi.add("helper", "1.0")
    project.write(f"""
        targets: [{{runner: cpu, torch: nightly, index: "{torch_index.url}"}}]
        stages:
          build: {{run: mkdir dist; cp *.whl dist, artifacts: dist/*.whl}}
          test:
            needs: build
            extras: dev
            run: python -c "import ccl, helper"; ls "$CCL_ARTIFACTS"/ccl-*.whl
    """)
    name, wheel = make_wheel(
        "ccl", "1.0", requires=["torch", "helper; extra == 'dev'"], extras=["dev"]
    )
    (project.root / name).write_bytes(wheel)
    folder = tmp_path / "artifacts"
    as_on_test_infra = ["--no-container", "--artifacts", folder, "--results", folder]
    github = {"GITHUB_ACTIONS": "true"}
    project.run("build-ci-nightly", *as_on_test_infra, env=github)
    shutil.rmtree(project.root / ".cclmatrix")
    torch_index.add_torch(TODAY)
    project.run("test-ci-nightly", *as_on_test_infra, env=github)

    assert [path.name for path in folder.iterdir()] == ["test-ci-nightly"]
    lock = json.loads((folder / "test-ci-nightly/lock.json").read_text())
    assert lock["torch"]["version"] == YESTERDAY
    assert (list(lock["wheels"]), lock["unindexed"]) == ([name], ["ccl"])


def test_a_results_folder_that_cannot_be_written_stops_a_build_early_and_spares_a_test(project):
    project.write("""
        targets: [{runner: cpu, torch: none}]
        stages: {build: {run: touch built, artifacts: built}, test: {run: "true"}}
    """)
    (project.root / "a file").touch()
    assert "builds would be lost" in project.run(BUILD, "--results=a file/in", status=3)
    assert not (project.root / "built").exists()
    assert "will not be uploaded" in project.run(TEST, "--results=a file/in")

"""Jobs in a real podman container."""

import os
import subprocess

import pytest
from support.job_project import PROJECT, JobProject, eventually, read_until, write_program
from support.podman import IMAGE, podman_env, toolkit_index

pytestmark = pytest.mark.e2e

RUNNER = "  boxed: {{labels: self-hosted, container: '{image}', shm-size: 192m}}\n"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """One for all, whose job installs the toolkit in the image only once."""
    with toolkit_index() as index:
        index.add_torch("2.13.0+cpu")
        yield JobProject(tmp_path_factory.mktemp("my project"), podman_env() | index.pip_env)


def write_job(project, run, image=IMAGE):
    project.write(
        f"""
        targets: [{{runner: boxed, torch: 2.13.0, index: default}}]
        env: {{KEY: {{secret: KEY}}}}
        prepare: touch /usr/local/prepared
        stages: {{test: {{run: '{run}'}}}}
        """,
        project=PROJECT + RUNNER.format(image=image),
    )


def containers(project):
    listing = ["podman", "ps", "--all", "--quiet", f"--filter=volume={project.root}"]
    return subprocess.check_output(listing, env=os.environ | project.env).split()


def test_a_job_runs_in_its_image_with_cis_flags_and_leaves_files_that_the_user_owns(project):
    write_job(
        project,
        'ls /usr/local/prepared; python -c "import torch"; df -m --output=size /dev/shm; '
        'echo "<$KEY> <${HOST_ONLY-}>"; touch made; chown 1234:1234 made',
    )
    commit = project.commit()
    output = project.run("test-ci", env={"KEY": "hunter2", "HOST_ONLY": "1"})
    assert " 192\n" in output and "<***> <>" in output
    assert (project.root / "made").stat().st_uid == os.getuid()
    assert not os.access("/usr/local/prepared", os.F_OK)
    lock = project.lock("test-ci-2.13.0")
    assert (lock["image"]["name"], lock["source"]["commit"]) == (IMAGE, commit)
    assert lock["image"]["digest"].startswith("sha256:")
    assert "<***> <>" in (project.results("test-ci-2.13.0") / "job.log").read_text()


def test_a_cached_folder_outside_the_project_is_kept_as_in_ci(project):
    project.write(
        """
        targets: [{runner: boxed, torch: 2.13.0, index: default}]
        stages:
          test:
            cache: {path: ~/deps, key-files: pins}
            run: |
              test -d ~/deps || { mkdir ~/deps; cp now ~/deps/made; }
              echo "made in <$(cat ~/deps/made)>"; test "$(cat now)" != failure
        """,
        project=PROJECT + RUNNER.format(image=IMAGE),
    )
    for now, pins, made_in in (
        ("first", "1", "first"),
        ("failure", "2", "failure"),
        ("third", "1", "first"),
    ):
        (project.root / "now").write_text(now)
        (project.root / "pins").write_text(pins)
        assert f"made in <{made_in}>" in project.run("test-ci", status=int(now == "failure"))


def test_a_failure_inside_is_reported_outside(project):
    write_job(project, "exit 9")
    assert "failed in run: exit status 9" in project.run("test-ci", status=1)


def test_a_shell_opens_inside(project):
    write_job(project, "exit 9")
    output = project.run("test-ci", "--shell", input='echo "<$(ls /usr/local/prepared)>"\n')
    assert "</usr/local/prepared>" in output


@pytest.mark.parametrize(("stop", "status"), [("terminate", "cancelled"), ("kill", "unfinished")])
def test_no_container_outlives_its_job(project, stop, status):
    write_job(project, "echo waiting; sleep 600")
    with project.start("test-ci") as job:
        read_until(job, "waiting")
        assert containers(project)
        getattr(job, stop)()
        job.communicate()
    eventually(lambda: not containers(project))
    assert project.lock("test-ci-2.13.0")["status"] == status


def test_a_pull_is_retried_and_a_tag_may_be_a_folders_tree_hash(tmp_path):
    engine = tmp_path / "engine"
    write_program(
        engine,
        f"""\
        [ "$1" = info ] && echo 1.0 && exit
        [ "$1" = pull ] || exit 1
        echo "$2" >> '{tmp_path}/pulls'
        [ "$(wc -l < '{tmp_path}/pulls')" = 1 ] && echo 'TLS handshake timeout' && exit 1
        echo 'manifest unknown'; exit 1
        """,
    )
    project = JobProject(tmp_path / "project", {"CCLMATRIX_ENGINE": str(engine)})
    write_job(project, "true", image="example.com/ci:{tree:docker}")
    write_program(project.root / "docker/build.sh", "")
    project.commit()
    tree = subprocess.check_output(["git", "rev-parse", "HEAD:docker"], cwd=project.root, text=True)
    assert "manifest unknown" in project.run("test-ci", status=1)
    assert (tmp_path / "pulls").read_text() == f"example.com/ci:{tree}" * 2

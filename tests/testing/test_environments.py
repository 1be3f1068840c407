"""The plugin under xdist, in a job, on a machine without GPUs, and where it is not used."""

import os

import pytest
from support.pytest_runs import run_pytest
from support.suite_runs import BROKEN, TESTS

from cclmatrix.payload import with_payload

SMALL = """
    import os, pytest

    @pytest.mark.ranks(2)
    @pytest.mark.parametrize("bad_rank", [None, 1])
    def test_small(world, bad_rank):
        assert world.rank != bad_rank
"""
TOO_MANY_GPUS = """
    import pytest

    @pytest.mark.ranks(999)
    def test_gpus(world): ...
"""


def test_under_xdist(tmp_path):
    run = run_pytest(tmp_path, {"test_it.py": SMALL}, "-n", "2", "--ranks-backend=gloo")
    assert run.outcomes == {"test_small[None]": "passed", "test_small[1]": "failure"}
    assert run.tests["test_small[1]"].message.startswith("rank 1: assert 1 != 1")


@pytest.mark.parametrize("autoload_off", ["", "1"], ids=["also installed", "not installed"])
def test_inside_a_job(tmp_path, autoload_off):
    source = """
        import pytest

        @pytest.mark.ranks
        def test_job(world):
            assert (world.size, world.backend) == (3, "gloo")
    """
    env = with_payload(os.environ, tmp_path / "payload") | {
        "PYTEST_PLUGINS": "cclmatrix.pytest_plugin",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": autoload_off,
        "CCL_JOB": "test-gloo-stable",
        "CCL_BACKEND": "gloo",
        "CCL_RANKS": "3",
    }
    run = run_pytest(tmp_path, {"test_it.py": source}, "test_it.py", "-W", "error", env=env)
    assert run.outcomes == {"test_job": "passed"}, run.output


@pytest.mark.parametrize(("job", "outcome"), [("", "skip"), ("test-nccl-stable", "failure")])
def test_too_few_gpus_is_a_skip_except_in_a_job(tmp_path, job, outcome):
    env = {"CCL_BACKEND": "nccl", "CCL_JOB": job}
    run = run_pytest(tmp_path, {"test_it.py": TOO_MANY_GPUS}, env=env)
    assert run.outcomes == {"test_gpus": outcome}, run.output
    assert "NCCL" in run.tests["test_gpus"].message
    assert run.status == (1 if job else 0)


def test_a_users_own_backend_and_preloaded_modules(tmp_path):
    settings = f"""
        [pytest]
        pythonpath = "{TESTS}" lib
        ranks_import = {BROKEN}
        ranks_preload = slow
    """
    source = """
        import os, pytest, slow

        @pytest.mark.ranks(2, backends="faithful")
        def test_own(world):
            assert (world.backend, slow.IMPORTED_BY) == ("faithful", os.getppid())
    """
    slow = "import os; IMPORTED_BY = os.getpid()"
    files = {"pytest.ini": settings, "lib/slow.py": slow, "test_it.py": source}
    run = run_pytest(tmp_path, files, "--ranks-backend=faithful")
    assert run.outcomes == {"test_own": "passed"}, run.output


def test_a_project_without_the_marker_pays_nothing(tmp_path):
    source = """
        import sys

        def test_plain(pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("cclmatrix.pytest_plugin")
            assert not {"torch", "cclmatrix.ranks"}.intersection(sys.modules)
    """
    assert run_pytest(tmp_path, {"test_it.py": source}).outcomes == {"test_plain": "passed"}


def test_the_fork_server_starts_before_the_test_module_is_imported(tmp_path):
    source = """
        import os, pathlib, pytest

        def commands_of_children():
            for stat in pathlib.Path("/proc").glob("[0-9]*/stat"):
                try:
                    if stat.read_text().rpartition(")")[2].split()[1] == str(os.getpid()):
                        yield stat.with_name("cmdline").read_text()
                except OSError:
                    pass

        AT_IMPORT = list(commands_of_children())

        @pytest.mark.ranks(2)
        def test_deselected(): ...

        def test_server():
            assert len(AT_IMPORT) == 2  # one for each hash seed
            assert not list(commands_of_children())  # no test needs it after all
    """
    run = run_pytest(tmp_path, {"test_it.py": source}, "-m", "not ranks")
    assert run.outcomes == {"test_server": "passed"}, run.output


@pytest.mark.gpu
def test_on_a_gpu_after_the_pytest_process_has_used_it(tmp_path):
    source = """
        import pytest, torch, torch.distributed as dist

        def test_first():
            assert torch.ones(2, device="cuda").sum() == 2

        @pytest.mark.ranks
        def test_sum(world):
            t = torch.ones(8, device=world.device)
            dist.all_reduce(t)
            assert t.is_cuda and t.eq(world.size).all()
    """
    run = run_pytest(tmp_path, {"test_it.py": source})
    assert run.outcomes == {"test_first": "passed", "test_sum": "passed"}, run.output

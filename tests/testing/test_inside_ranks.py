"""What a rank loads, collects and measures."""

import json

import pytest
from support.pytest_runs import run_pytest

FILES = {
    "tests/slow_helper.py": "import os\nIMPORTED_IN = os.getpid()",
    "library.py": """
        def by_rank(rank):
            if rank == 0:
                return "first"
            return "other"

        def unused():
            return "never"
    """,
    "conftest.py": """
        COLLECTED = []

        def pytest_itemcollected(item):
            COLLECTED.append(item.name)
    """,
    "tests/test_inside.py": """
        import os, unittest
        import pytest, torch, torch.distributed as dist
        import conftest, library, slow_helper

        @pytest.mark.ranks(2)
        def test_preloaded_and_covered(world):
            assert slow_helper.IMPORTED_IN == os.getppid()
            assert library.by_rank(world.rank)

        @pytest.mark.ranks(2)
        def test_own_group(world, tmp_path):
            for method in ("env://", f"file://{tmp_path}/store"):
                dist.init_process_group("gloo", method, rank=world.rank, world_size=2)
                total = torch.ones(1)
                dist.all_reduce(total)
                assert total == 2
                with pytest.raises(ValueError, match="twice"):
                    dist.init_process_group("gloo")
                dist.barrier()
                dist.destroy_process_group()

        ON_A_RANK = pytest.mark.ranks(1)

        class TestMany:
            @pytest.mark.parametrize("n", [*range(50), pytest.param(50, marks=ON_A_RANK)])
            def test_parameters(self, n):
                assert n < 50 or conftest.COLLECTED == ["test_parameters[50]"]

        class Methods(unittest.TestCase):
            @pytest.mark.ranks(1)
            def test_method(self):
                assert conftest.COLLECTED == ["test_method"]

            def test_neighbour(self):
                assert len(conftest.COLLECTED) == 55
    """,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("inside")


@pytest.fixture(scope="module")
def run(folder):
    coverage = ["--cov=library", "--cov-branch", "--cov-report=json"]
    return run_pytest(folder, FILES, "-o", "ranks_preload=slow_helper absent", *coverage)


@pytest.mark.parametrize(
    "name", ["test_preloaded_and_covered", "test_own_group", "test_parameters[50]", "test_method"]
)
def test_it_passes(run, name):
    assert run.outcomes[name] == "passed", run.tests[name].text


def test_a_preload_that_is_not_found_is_reported_once(run):
    assert run.output.count("ranks_preload: cannot import absent (ModuleNotFoundError") == 1


def test_coverage_counts_what_each_rank_ran(run, folder):
    measured = json.loads((folder / "coverage.json").read_text())["files"]["library.py"]
    assert measured["missing_lines"] == [8]

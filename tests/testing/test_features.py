"""What pytest users take for granted still holds on ranks."""

import pytest
from support.pytest_runs import run_pytest

CONFTEST = """
    import pytest

    def pytest_addoption(parser):
        parser.addoption("--colour")

    @pytest.fixture(scope="session")
    def colour(request):
        return request.config.getoption("--colour")
"""
PROJECT = """
    import logging, os, sys, threading, warnings
    import pytest, torch, torch.distributed as dist

    def test_the_pytest_process_uses_threads_first():
        torch.set_num_threads(2)
        (torch.ones(500, 500) @ torch.ones(500, 500)).sum()
        threading.Thread(target=threading.Event().wait, daemon=True).start()

    @pytest.mark.ranks([1, 3])
    @pytest.mark.parametrize("dtype", [torch.int32], ids=["int 32/x::y"])
    def test_sum(world, dtype, request):
        (torch.ones(500, 500) @ torch.ones(500, 500)).sum()
        t = torch.ones(8, dtype=dtype, device=world.device)
        dist.all_reduce(t)
        assert t.eq(world.size).all()
        assert f"{world.size}ranks" in request.node.name
        assert world.backend == "gloo"

    @pytest.fixture(scope="module")
    def pair(world):
        return world.new_group([0, 2])

    STATE = []

    @pytest.mark.ranks(3)
    class TestInAClass:
        def setup_method(self):
            STATE.append(dist.get_rank())  # would raise in the pytest process

        def test_subgroup(self, world, pair):
            assert STATE == [world.rank]
            if world.rank != 1:
                assert dist.get_world_size(pair) == 2

        def test_isolated_with_shared_tmp_path(self, world, tmp_path, colour, capsys):
            assert STATE == [world.rank]
            (tmp_path / str(world.rank)).touch()
            dist.barrier()
            assert sorted(os.listdir(tmp_path)) == ["0", "1", "2"]
            print(colour)
            assert capsys.readouterr().out == "deep red\\n"

    @pytest.mark.ranks(2)
    def test_output(world, record_property):
        print("out", world.rank)
        os.write(2, b"from C\\n")
        logging.warning("logged")
        warnings.warn("mind the gap")
        record_property("device", world.device)

    @pytest.mark.ranks(2)
    @pytest.mark.skipif(True, reason="not today")
    def test_skip_mark(): ...

    @pytest.mark.ranks(2)
    def test_skip_on_one_rank(world):
        if world.rank == 1:
            pytest.skip("no such device")
        dist.barrier()

    @pytest.mark.ranks(2)
    @pytest.mark.xfail(strict=True, raises=KeyError)
    def test_xfail_on_one_rank(world):
        {0: 0}[world.rank]

    @pytest.mark.ranks(1)
    @pytest.mark.xfail(raises=KeyError)
    def test_xfail_with_another_error():
        raise ValueError

    @pytest.mark.ranks(1)
    @pytest.mark.xfail(strict=True)
    def test_strict_xpass(): ...

    @pytest.mark.ranks(1)
    @pytest.mark.filterwarnings("error")
    def test_warning_as_error():
        warnings.warn("stop")

    @pytest.mark.ranks(2, backends=["nccl", "rccl"])
    def test_other_backends(): ...

    @pytest.mark.ranks(1, backends="gloo")
    def test_this_backend(): ...

    def test_an_ordinary_test_afterwards():
        assert not STATE and not dist.is_initialized()

    @pytest.mark.ranks(0)
    def test_bad_size(): ...

    @pytest.mark.ranks(2, timeot=3)
    def test_bad_keyword(): ...

    @pytest.mark.ranks(2, timeout="soon")
    def test_bad_timeout(): ...

    @pytest.mark.ranks(2, backends=["ncl"])
    def test_bad_backend(): ...

    def test_world_without_marker(world): ...
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    files = {"tests/conftest.py": CONFTEST, "tests/test_it.py": PROJECT}
    arguments = ("tests", "--colour", "deep red", "--strict-markers", "--ranks-backend=gloo")
    arguments += ("-o", "junit_family=xunit1")
    return run_pytest(tmp_path_factory.mktemp("project"), files, *arguments)


@pytest.mark.parametrize(
    ("name", "outcome", "words"),
    [
        ("test_sum[1ranks-int 32/x::y]", "passed", ""),
        ("test_sum[3ranks-int 32/x::y]", "passed", ""),
        ("test_subgroup", "passed", ""),
        ("test_isolated_with_shared_tmp_path", "passed", ""),
        ("test_this_backend", "passed", ""),
        ("test_an_ordinary_test_afterwards", "passed", ""),
        ("test_skip_mark", "skip", "not today"),
        ("test_skip_on_one_rank", "skip", "no such device"),
        ("test_other_backends", "skip", "for nccl, rccl only, and the backend is gloo"),
        ("test_xfail_on_one_rank", "xfail", ""),
        ("test_xfail_with_another_error", "failure", "ValueError"),
        ("test_strict_xpass", "failure", "XPASS(strict)"),
        ("test_warning_as_error", "failure", "UserWarning: stop"),
        ("test_bad_size", "error", "a positive size or a list of them, not 0"),
        ("test_bad_keyword", "error", "Did you mean 'timeout'?"),
        ("test_bad_timeout", "error", "positive number of seconds, not 'soon'"),
        ("test_bad_backend", "error", "unknown backend 'ncl'. Did you mean 'nccl'?"),
        ("test_world_without_marker", "error", "needs @pytest.mark.ranks(N)"),
    ],
)
def test_outcome(run, name, outcome, words):
    test = run.tests[name]
    assert test.outcome == outcome, test.text
    assert words in test.message


def test_output_logs_warnings_and_properties_come_back(run):
    test = run.tests["test_output"]
    assert "[rank 0] out 0\n[rank 1] out 1\n" in test.stdout
    assert "test session starts" not in test.stdout
    assert "logged" in test.stdout
    assert "[rank 1] from C" in test.stderr
    assert test.properties == {"device": "cpu"}
    assert test.seconds > 0
    assert "UserWarning: mind the gap" in run.output
    assert "out 0" not in run.output  # captured, since the test passed

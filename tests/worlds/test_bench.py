import json
from dataclasses import asdict

import pytest
from click.testing import CliRunner
from support.suite_runs import BROKEN, run_command, run_entry

from cclmatrix.cli import main
from cclmatrix.errors import BadInput
from cclmatrix.ranks.spec import Entry
from cclmatrix.smoke.sweep import COLLECTIVES, MeasurementCollector, Sweep
from cclmatrix.worlds.bench_report import Baseline

BRIEFLY = ("-n", "2", "-w", "1", "-g", "3")
BUS_FACTORS = {
    "all_reduce": 4 / 3,
    **dict.fromkeys(("all_gather", "reduce_scatter", "all_to_all", "gather", "scatter"), 2 / 3),
    **dict.fromkeys(("broadcast", "reduce", "sendrecv"), 1),
}


def sweep(collective="all_reduce", size=4096, dtype="float32"):
    return Sweep(
        collectives=[collective],
        sizes=[size],
        dtype=dtype,
        reduce_op="sum",
        root=0,
        iterations=1,
        warmup=0,
    )


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    arguments = ("-b", "1K", "-e", "64K", "-f", "64", "-d", "half", "-o", "max", "-r", "2")
    result, report = run_command(
        folder, "bench", *COLLECTIVES, "--backend=gloo", *arguments, *BRIEFLY
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout, report


def test_shared_gpus_are_refused():
    result = CliRunner().invoke(main, ["bench", "--share-gpus"])
    assert (result.exit_code, "bench refuses --share-gpus" in result.output) == (2, True)


def test_sizes_and_bandwidths_are_counted_as_in_nccl_tests(saved):
    rows = saved[1]["measurements"]
    assert [row["collective"] for row in rows[::2]] == list(BUS_FACTORS)
    for row in rows[::2]:
        is_chunked = BUS_FACTORS[row["collective"]] == 2 / 3
        assert (row["size"], row["count"]) == ((1008, 168) if is_chunked else (1024, 512))
    for row in rows:
        assert row["algbw"] == pytest.approx(row["size"] / (row["time_us"] / 1e6) / 1e9)
        assert row["busbw"] == pytest.approx(row["algbw"] * BUS_FACTORS[row["collective"]])
        assert row["wrong"] == 0


@pytest.mark.parametrize(
    ("size", "dtype", "ranks", "expected"),
    [
        (2**20, "float32", 3, [(1048560, 87380)]),
        (2**20, "int8", 6, [(1048512, 174752)]),
        (2**20, "float64", 8, [(2**20, 2**14)]),
        (64, "float32", 4, [(64, 4)]),
        (63, "float32", 4, []),
    ],
)
def test_a_chunk_is_a_multiple_of_16_bytes(size, dtype, ranks, expected):
    points = sweep("all_gather", size, dtype).points(ranks)
    assert [(point.size, point.count) for point in points] == expected


def test_a_saved_run_with_unaligned_chunks_is_still_compared(saved, tmp_path):
    row = {**saved[1]["measurements"][2], "size": 1020, "count": 170}
    path = tmp_path / "before.json"
    path.write_text(json.dumps({**saved[1], "measurements": [row]}))
    points = sweep("all_gather", 1024, "float16").points(3)
    assert list(Baseline.load(path, threshold=10, ranks=3, points=points).measurements) == points


def test_g_counts_the_ranks_of_each_task_of_a_launcher():
    task = {"RANK": "0", "WORLD_SIZE": "4", "MASTER_ADDR": "localhost", "MASTER_PORT": "1"}
    result = CliRunner().invoke(main, ["bench", "-g", "2", "--ranks", "2"], env=task)
    assert "-g 2 makes 8 ranks here" in result.output


def test_the_columns_are_those_of_nccl_tests(saved):
    lines = [" ".join(line.split()) for line in saved[0].splitlines()]
    start = lines.index("# reduce")
    assert lines[start + 1] == "# size count type redop root time algbw busbw #wrong"
    assert lines[start + 4].startswith("65536 32768 float16 max 2 ")
    assert lines[-2] == "# Out of bounds values : 0 OK"


def test_a_size_that_is_slower_than_the_saved_run_fails_and_is_plotted(saved, tmp_path):
    small, large = saved[1]["measurements"][:2]
    rows = [{**small, "time_us": 1e12}, {**large, "time_us": 1e-3}]
    (tmp_path / "before.json").write_text(json.dumps({**saved[1], "measurements": rows}))
    result, report = run_command(
        tmp_path,
        *("bench", "--backend=gloo", "-b", "1K", "-e", "64K", "-f", "8", "-d", "half", "-o", "max"),
        *("--compare", tmp_path / "before.json", "--threshold", "50", *BRIEFLY),
        *("--plot", tmp_path / "plot.svg", "--junit", tmp_path / "junit.xml"),
        GITHUB_STEP_SUMMARY=str(tmp_path / "summary.md"),
    )
    assert (result.returncode, report["status"]) == (1, "failed")
    [failure] = report["failures"]
    assert failure.startswith("all_reduce of 65536 bytes: ")
    assert "(threshold 50%)" in result.stderr
    assert [row["change_percent"] is None for row in report["measurements"]] == [False, True, False]
    assert "all_reduce, saved run" in (tmp_path / "plot.svg").read_text(encoding="utf-8")
    assert 'tests="3" failures="1"' in (tmp_path / "junit.xml").read_text()
    assert "| all\\_reduce | 8192 | 4096 |" in (tmp_path / "summary.md").read_text()


def test_wrong_values_fail(tmp_path):
    arguments = ("--import", BROKEN, "--backend=wronglast", "-b", "8M", "-e", "8M", *BRIEFLY)
    result, report = run_command(tmp_path, "bench", *arguments)
    assert result.returncode == 1
    assert report["failures"] == ["all_reduce of 8388608 bytes: 1 wrong element(s)"]


def test_wrong_elements_are_added_up_over_the_ranks():
    settings = sweep("all_reduce", dtype="int8")
    collector = MeasurementCollector(settings.points(2), 2)
    entry = Entry("cclmatrix.smoke.benchmark:main", asdict(settings))
    run_entry(entry, lambda _, event: collector.add(event), backend="droppedrank", ranks=2)
    assert collector.measurements[0].wrong == 2 * 4096


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"ranks": 8}, "is for 8 ranks, not 3"),
        ({}, "has no row with the collective, size"),
        ({"measurements": [{"size": 1}]}, "was not written by `bench --json`"),
    ],
)
def test_a_saved_run_that_cannot_be_compared_is_refused(saved, tmp_path, change, words):
    path = tmp_path / "before.json"
    path.write_text(json.dumps({**saved[1], **change}))
    with pytest.raises(BadInput, match=words):
        Baseline.load(path, threshold=10, ranks=3, points=sweep().points(3))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("allreduce", "Did you mean 'all_reduce'?"),
        ("-b 8X", "not a size such as"),
        ("-b 0", "not a size such as"),
        ("-b 2M -e 1M", "is more than -e"),
        ("-g 2 --ranks 3", "-g 2 makes 2 ranks here, but --ranks is 3"),
        ("-i 1", "more than 10000 sizes"),
        ("-d float31", "unknown datatype"),
        ("-o band", "unknown op for float32"),
        ("--threshold nan", "--threshold"),
        ("--plot plot.txt", "must end in .png"),
    ],
)
def test_bad_flags_are_refused_before_any_rank_starts(arguments, words):
    result = CliRunner().invoke(main, ["bench", *arguments.split()])
    assert result.exit_code == 2
    assert words in result.output


@pytest.mark.gpu
def test_timing_on_the_device(tmp_path):
    result, report = run_command(tmp_path, "bench", "all_reduce", "all_gather", "-b", "1M")
    assert result.returncode == 0, result.stdout + result.stderr
    assert report["device"] == "cuda"
    assert all(row["time_us"] > 0 and not row["wrong"] for row in report["measurements"])

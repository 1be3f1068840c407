import json
from collections import Counter

import pytest
from support.job_project import write_program

from cclmatrix.jobs.compiler_cache.counts import Counts, read_counts

ONE_FILE = {"CUDA": 1, "CUDA (Device code)": 1, "PTX": 1, "CUBIN": 1}


@pytest.mark.parametrize(
    ("hits", "misses", "refusals", "files"),
    [
        ({}, {"C/C++": 1, **ONE_FILE}, {}, (0, 2)),
        ({"C/C++": 1, **ONE_FILE}, {}, {}, (2, 0)),
        # In another checkout, the slowest of nvcc's steps misses and the last one hits.
        ({"C/C++": 1, "CUDA": 1, "CUBIN": 1}, {"PTX": 1, "CUDA (Device code)": 1}, {}, (1, 1)),
        # Three files for two architectures, and one of them was edited.
        ({"CUDA": 2, "PTX": 4, "CUBIN": 4}, {"CUDA": 1, "PTX": 2, "CUBIN": 2}, {}, (2, 1)),
        ({"C/C++": 1}, {}, {"unknown source language": 3}, (1, 3)),
    ],
)
def test_sccaches_statistics_count_each_file_once(tmp_path, hits, misses, refusals, files):
    stats = {"cache_hits": {"counts": hits}, "cache_misses": {"counts": misses}}
    text = json.dumps({"stats": {**stats, "not_cached": refusals}})
    write_program(tmp_path / "sccache", f"echo '{text}'")
    assert read_counts("sccache", str(tmp_path / "sccache"), {}).files() == files


@pytest.mark.parametrize(("hits", "misses", "files"), [(7, 3, (2, 1)), (9, 1, (9, 1))])
def test_earlier_jobs_are_subtracted_unless_a_script_reset_the_counts(hits, misses, files):
    before = Counts(Counter(any=5), Counter(any=2))
    assert Counts(Counter(any=hits), Counter(any=misses)).since(before).files() == files

import pytest

from cclmatrix.ranks.job import blind_spot_failure


@pytest.mark.parametrize(
    ("env", "blind_spots", "fails"),
    [
        ({}, ["no counter"], False),
        ({"CCL_JOB": "test-gloo"}, [], False),
        ({"CCL_JOB": "test-gloo", "CCL_ALLOW_BLIND": ""}, ["no counter"], True),
        ({"CCL_JOB": "test-gloo", "CCL_ALLOW_BLIND": "a nightly"}, ["no counter"], False),
    ],
)
def test_a_blind_watch_fails_a_job_that_gives_no_reason(monkeypatch, env, blind_spots, fails):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    diagnosis = blind_spot_failure(blind_spots)
    assert (diagnosis is not None) == fails
    assert not fails or ("no counter" in diagnosis.summary and "allow-blind" in diagnosis.text)

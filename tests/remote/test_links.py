import pytest

from cclmatrix.errors import BadInput
from cclmatrix.remote.hosts import Host
from cclmatrix.remote.links import GitHubLink, parse_link


@pytest.mark.parametrize(
    ("tail", "numbers"),
    [
        ("actions/runs/12", {"run": 12}),
        ("actions/runs/12/?pr=3#summary-5", {"run": 12}),
        ("actions/runs/12/workflow", {"run": 12}),
        ("actions/runs/12/attempts/2", {"run": 12, "attempt": 2}),
        ("actions/runs/12/job/34?pr=3#step:5:17", {"run": 12, "job": 34}),
        ("runs/34?check_suite_focus=true", {"job": 34}),
        ("pull/3", {"pull": 3}),
        ("pull/3/files\n", {"pull": 3}),
        ("pull/3/checks?check_run_id=34", {"pull": 3, "job": 34}),
    ],
)
def test_reads_what_people_copy(tail, numbers):
    expected = GitHubLink(host=Host("https://git.example"), repository="acme/ccl.js", **numbers)
    assert parse_link(f"https://git.example/acme/ccl.js/{tail}") == expected


@pytest.mark.parametrize(
    "url",
    [
        "https://github.com/acme/ccl",
        "https://github.com/acme/ccl/issues/3",
        "https://github.com/acme/ccl/pull/3x",
        "https://[github.com/acme/ccl/pull/3",
        "https:///acme/ccl/pull/3",
    ],
)
def test_refuses_other_addresses(url):
    with pytest.raises(BadInput, match="not the URL of a run"):
        parse_link(url)

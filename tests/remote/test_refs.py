import pytest

from cclmatrix.errors import BadInput
from cclmatrix.remote.github import GitHub, NotFound
from cclmatrix.remote.refs import commit_of, releases

ONE, TWO = "1" * 40, "2" * 40


@pytest.fixture
def action(github):
    return github.add_repository("acme/action")


@pytest.mark.parametrize("annotations", [0, 1, 2])
def test_a_tag_gives_the_commit_never_the_tag_object(action, annotations):
    action.add_ref("tags/v1", ONE, annotations=annotations)
    assert commit_of(GitHub(), "acme/action", "v1") == ONE


def test_a_branch_counts_unless_a_tag_has_its_name(action):
    action.add_ref("heads/release/v1", ONE)
    assert commit_of(GitHub(), "acme/action", "release/v1") == ONE
    action.add_ref("tags/release/v1", TWO)
    assert commit_of(GitHub(), "acme/action", "release/v1") == TWO


def test_says_whether_the_ref_or_the_repository_is_missing(action):
    with pytest.raises(BadInput, match="acme/action has no tag or branch 'v9'"):
        commit_of(GitHub(), "acme/action", "v9")
    with pytest.raises(NotFound, match="has no acme/other, or the repository is private"):
        commit_of(GitHub(), "acme/other", "v9")


def test_releases_go_by_version_not_by_date(github, action):
    github.page_size = 3
    for tag in ("v1.9.0", "v2.0.0", "v1.10.0", "v1.2.0-node20"):
        action.add_release(tag, ONE)
    action.add_release("v3.0.0", ONE, prerelease=True)
    action.add_release("v4.0.0", ONE, draft=True)
    assert releases(GitHub(), "acme/action") == ["v1.9.0", "v1.10.0", "v2.0.0"]

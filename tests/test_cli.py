"""The command line before any one command takes over."""

import pytest
from click.testing import CliRunner

from cclmatrix import cli


@pytest.mark.parametrize(
    ("typed", "error"),
    [("lnt", "No such command 'lnt'. Did you mean 'lint'?"), ("zzz", "No such command 'zzz'.")],
)
def test_an_unknown_command_is_answered_with_the_nearest(typed, error):
    result = CliRunner().invoke(cli.main, [typed])
    assert (result.exit_code, result.output.splitlines()[-1]) == (2, f"Error: {error}")

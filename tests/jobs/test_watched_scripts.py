"""Which diagnosis explains the failure of a watched job."""

import json
from types import SimpleNamespace

import pytest

from cclmatrix.errors import CheckFailed
from cclmatrix.jobs.watched_scripts import run_watched
from cclmatrix.matrix.plan import Script

# In place of `cclmatrix watch`, which would need torch to reach a diagnosis.
WITHOUT_WATCH = ["bash", "-c", 'while [[ $1 != -- ]]; do shift; done; shift; exec "$@"', "bash"]


def diagnosed(number):
    report = json.dumps({"diagnosis": {"summary": f"hang {number}"}})
    return f"echo '{report}' >reports/watch-{number}.json\nexit 1"


@pytest.mark.parametrize(
    ("second", "cause"), [("exit 2", "^exit status 2"), (diagnosed(2), r"^hang 2 \(exit status 1")]
)
def test_a_failure_gets_only_its_own_scripts_diagnosis(shell, second, cause):
    scripts = [Script(text=diagnosed(1), continue_on_error=True), Script(text=second)]
    job = SimpleNamespace(run=scripts, watch_timeout=None)
    with pytest.raises(CheckFailed, match=cause):
        run_watched(job, shell, shell.root / "reports", WITHOUT_WATCH)

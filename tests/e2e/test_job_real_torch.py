"""Jobs whose smoke runs, tests and scripts start real Gloo ranks."""

import json
import os
import sys
from pathlib import Path

import pytest
from support.job_project import JobProject

pytestmark = pytest.mark.e2e

JOB = "test-ci-preinstalled"
SUM = """\
import pytest, torch, torch.distributed as dist

@pytest.mark.ranks(2)
def test_sum(world):
    tensor = torch.ones(8)
    dist.all_reduce(tensor)
    assert tensor.eq(world.size).all()

if __name__ == "__main__":
    import sys
    dist.init_process_group("gloo")
    print(f"ranks run in <{sys.prefix}>")
"""
STUCK = """\
import time, torch.distributed as dist

def stuck(*_, **__):
    time.sleep(600)

dist.all_reduce = stuck
"""


@pytest.fixture
def project(tmp_path):
    with_our_torch = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    return JobProject(tmp_path / "my project", with_our_torch)


def test_smoke_the_plugin_and_launch_use_the_jobs_python_seed_and_ranks(project):
    project.write("""
        targets: [{runner: cpu, torch: preinstalled}]
        stages:
          test:
            smoke: {ranks: 8, cases: all_gather_object}
            run: |
              pytest test_sum.py
              cclmatrix launch --ranks "$CCL_RANKS" test_sum.py
    """)
    (project.root / "test_sum.py").write_text(SUM)
    output = project.run(JOB, "--ranks=2", "--seed=7")
    report = json.loads((project.results(JOB) / "reports/smoke.json").read_text())
    assert (report["status"], report["ranks"], report["seed"]) == ("passed", 2, 7)
    assert "1 passed" in output
    assert output.count(f"ranks run in <{project.root}/.cclmatrix/") == 2


def test_at_the_stages_timeout_the_suite_still_leaves_its_diagnosis(project):
    project.write("""
        targets: [{runner: cpu, torch: preinstalled}]
        env: {PYTHONPATH: .}
        stages:
          test: {smoke: {ranks: 2, cases: all_reduce, import: stuck, timeout: 1h}, timeout: 30s}
    """)
    (project.root / "stuck.py").write_text(STUCK)
    assert "timed out in smoke" in project.run(JOB, status=1)
    assert json.loads((project.results(JOB) / "reports/smoke.json").read_text())["diagnosis"]

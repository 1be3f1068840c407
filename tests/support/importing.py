"""Import workflows that a test wrote, and look at the result."""

from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import yaml

from cclmatrix.importer.migrate import import_workflows
from cclmatrix.matrix.load import load_plan
from cclmatrix.workflows.render import render

V2 = "pytorch/test-infra/.github/workflows/linux_job_v2.yml@main"


def write_files(root, files):
    for name, text in files.items():
        path = root / (name if "/" in name else f".github/workflows/{name}.yml")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text))


@dataclass
class Imported:
    root: Path
    reports: dict  # by "file stem:job"

    def matrix(self, stem="ci"):
        return yaml.safe_load((self.root / f"matrix/{stem}.yaml").read_text())

    @property
    def plan(self):
        return load_plan(self.root)

    def text(self, stem="ci"):
        return render(self.plan).files[f".github/workflows/cclmatrix-{stem}.yml"]

    def generated(self, stem="ci"):
        return yaml.safe_load(self.text(stem))["jobs"]

    @property
    def statuses(self):
        return {name: report.status for name, report in self.reports.items()}

    def says(self, name):
        return "; ".join([self.reports[name].reason, *self.reports[name].differences])


def imported(root, files=(), **workflows):
    write_files(root, {**dict(files), **workflows})
    result = import_workflows(root, [], ".")
    for name, text in result.files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    return Imported(root, {f"{Path(job.workflow).stem}:{job.job}": job for job in result.jobs})

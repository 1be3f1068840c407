"""Find which job's upload each download gets, and which of those can become `artifacts`.

The rest keep their old steps or inputs, and so their old names, and work on GitHub only.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from cclmatrix.importer import rewrite
from cclmatrix.importer.machines import executor_of
from cclmatrix.importer.rewrite import Keys, condition_of, mapping, text_of
from cclmatrix.importer.rows import OldRow
from cclmatrix.importer.steps import action_of
from cclmatrix.matrix.plan import TEST_INFRA_ARTIFACTS

_UPLOAD_KEYS = {
    "name",
    "path",
    "if-no-files-found",
    "retention-days",
    "compression-level",
    "overwrite",
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Transfer:
    """An upload or a download."""

    row: OldRow
    name: str  # for a download, a pattern
    path: str
    step: int | None  # None: an input of test-infra
    is_simple: bool

    @property
    def copy_command(self) -> str:
        """For an upload: copies its files to the folder `{}`."""
        if self.step is None or re.search(r"[*?\[]|\.\w+$", self.path):
            return 'cp -a "$CCL_ARTIFACTS"/. {}'
        # A folder arrives under its own name, where GitHub gives only what is in it.
        inside = f'"$CCL_ARTIFACTS/{posixpath.basename(self.path.rstrip("/"))}"'
        if self.path.endswith(("/", "dist", "wheelhouse")):
            return f"cp -a {inside}/. {{}}"
        return f"if [ -d {inside} ]; then cp -a {inside}/. {{}}; else cp -a {inside} {{}}; fi"


class ArtifactTransfers:
    """`steps` has each row of each job, and `stages` the keys of the jobs that become stages."""

    def __init__(
        self, steps: Mapping[OldRow, list[Keys]], stages: set[str], read_unseen: set[str]
    ) -> None:
        self._read_unseen = read_unseen
        self.uploads = [t for row in steps for t in _transfers(row, steps[row], "upload")]
        self.downloads = [t for row in steps for t in _transfers(row, steps[row], "download")]
        # For each row: its download, and the upload that it gets.
        self.sources: dict[OldRow, tuple[Transfer, Transfer]] = {}
        for key in stages:
            rows = [row for row in steps if row.job.key == key]
            found = {row: pair for row in rows if (pair := self._source(row, stages))}
            if len(found) == len(rows):
                self.sources |= found

    def as_artifacts(self, row: OldRow) -> Transfer | None:
        """The upload that becomes the stage's `artifacts`. All rows of a job agree on it."""
        steps = {up.step for _, up in self.sources.values() if up.row.job is row.job}
        return next((up for up in self.uploads if up.row is row and up.step in steps), None)

    def keeps_its_name(self, upload: Transfer) -> bool:
        """Whether a step that we do not translate downloads it, or another row's like it."""
        if upload.row.job.key in self._read_unseen:
            return True
        ours = {download for download, _ in self.sources.values()}
        alike = [
            up for up in self.uploads if up.row.job is upload.row.job and up.step == upload.step
        ]
        return any(
            _may_get(down, up) for down in self.downloads if down not in ours for up in alike
        )

    def pattern_for_all(self) -> str:
        """Matches every upload of the old workflow, and so leaves out each stage's own results."""
        names = sorted({_as_pattern(upload.name) for upload in self.uploads})
        common = posixpath.commonprefix(names).partition("*")[0]
        common = re.sub(r"[^-_]*$", "", common)  # whole words
        stages = {upload.row.job.key for upload in self.uploads + self.downloads}
        if (
            len(names) > 1
            and len(common) > 3
            and not any(f"{s}-".startswith(common) or common.startswith(s) for s in stages)
        ):
            return f"{common}*"
        return names[0] if len(names) == 1 else "{" + ",".join(names) + "}"

    def _source(self, row: OldRow, stages: set[str]) -> tuple[Transfer, Transfer] | None:
        downloads = [each for each in self.downloads if each.row is row]
        if len(downloads) != 1 or not downloads[0].is_simple:
            return None
        uploads = [each for each in self.uploads if each.name == downloads[0].name]
        if len(uploads) != 1 or not uploads[0].is_simple:
            return None
        upload, producer = uploads[0], uploads[0].row.job
        simple = {
            each.step
            for each in self.uploads
            if each.row.job is producer and any(_may_get(d, each) for d in self.downloads)
        }
        return (
            (downloads[0], upload)
            if producer.key in stages & set(row.needs) and len(simple) == 1
            else None
        )


def may_download_unseen(job: Keys, steps: list[Keys]) -> bool:
    if executor_of(job) is None:
        return True
    others = (
        action_of(s) for s in steps if not re.fullmatch(r"actions/\w+-artifact", action_of(s))
    )
    scripts = "\n".join(text_of(step.get("run")) for step in steps)
    return "gh run download" in scripts or any(
        re.search(r"^\./|artifact|download", each) for each in others
    )


def _transfers(row: OldRow, steps: list[Keys], kind: str) -> Iterator[Transfer]:
    if executor_of(row.keys) not in ("plain", None):
        inputs = row.bound(
            {k: v for k, v in mapping(row.keys.get("with")).items() if k != "script"}
        )
        if name := text_of(inputs.get(f"{kind}-artifact")):
            is_simple = not row.why_unknown and not inputs.get("upload-artifact-to-s3")
            yield Transfer(
                row=row, name=name, path=TEST_INFRA_ARTIFACTS, step=None, is_simple=is_simple
            )
    for index, written in enumerate(steps):
        if action_of(written) != f"actions/{kind}-artifact":
            continue
        step = row.bound(written)
        inputs = mapping(step.get("with"))
        path = text_of(inputs.get("path")).strip()
        is_simple = condition_of(step) == rewrite.TRUE and not step.keys() & {
            "id",
            "continue-on-error",
        }
        is_simple &= not row.why_unknown
        if kind == "upload":
            name = text_of(inputs.get("name")) or "artifact"
            path = re.sub(r"^(\./|\$\{\{ github\.workspace \}\}/)", "", path)
            is_simple &= inputs.keys() <= _UPLOAD_KEYS and bool(
                re.fullmatch(r"(?!.*\.\.)[\w*][\w.*/-]*", path)
            )
        else:
            name = text_of(inputs.get("name") or inputs.get("pattern")) or "*"
            is_simple &= "name" in inputs and inputs.keys() <= {"name", "path", "merge-multiple"}
        if condition_of(step) != rewrite.FALSE and "run-id" not in inputs:
            yield Transfer(row=row, name=name, path=path, step=index, is_simple=is_simple)


def _as_pattern(name: str) -> str:
    return re.sub(r"\$\{\{.*?\}\}", "*", name)


def _may_get(download: Transfer, upload: Transfer) -> bool:
    wanted, given = _as_pattern(download.name), _as_pattern(upload.name)
    return "{" in wanted or fnmatchcase(given, wanted) or fnmatchcase(wanted, given)

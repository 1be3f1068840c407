"""Import a repository's workflows: choose them, translate and check each, and write the files."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cclmatrix import git
from cclmatrix.errors import BadFile, BadInput, Place, Problem
from cclmatrix.generated import is_generated
from cclmatrix.importer import rewrite, writing
from cclmatrix.importer.behaviour import grants_of
from cclmatrix.importer.compare import BehaviourChange, Comparison
from cclmatrix.importer.drafts import why_raw
from cclmatrix.importer.machines import uses_accelerator
from cclmatrix.importer.model import events_of, jobs_of, local_callee, unique
from cclmatrix.importer.report import JobReport, common_differences, every_job, moved_jobs
from cclmatrix.importer.rewrite import Keys, NotImportable, mapping
from cclmatrix.importer.shared import RunnerNames, share_in_existing_project, share_in_new_project
from cclmatrix.importer.source import SourceReader
from cclmatrix.importer.translate import MovedCallee, Translation, Translator
from cclmatrix.lint.files import WORKFLOWS, name_from, workflows_in
from cclmatrix.matrix.load import load_plan
from cclmatrix.matrix.plan import Plan
from cclmatrix.matrix.root import MATRIX_FOLDER, PROJECT_STEM, matrix_files
from cclmatrix.workflows.render import render
from cclmatrix.yamlfile import parse_yaml, read_text

_IS_A_TEST = re.compile(r"(?<![a-z])(unit)?tests?(?![a-z])", re.IGNORECASE)
_TESTS_SOMETHING = re.compile(r"\btorch|pytest|unittest|\b(tox|nox|ctest|make test)\b|/linux_job")


@dataclass(frozen=True, kw_only=True)
class ImportResult:
    files: dict[str, str]  # by path from the root. Only project.yaml may exist already.
    jobs: list[JobReport]
    common: list[str]  # differences that many jobs have
    unreadable: list[BadFile]


@dataclass(kw_only=True)
class _Moved:
    translator: Translator
    translation: Translation


def import_workflows(root: Path, named: Sequence[Path], tool: str) -> ImportResult:
    """With no workflow named, takes each that uses a GPU or runs tests."""
    return _Importer(root, tool).run([name_from(root, path) for path in named])


class _Importer:
    def __init__(self, root: Path, tool: str) -> None:
        self._root, self._tool = root, tool
        self._reader = SourceReader(root, self._inlines)
        self._present = {path.stem.lower(): path for path in matrix_files(root)}
        project = self._present.get(PROJECT_STEM)
        self._project_name = (
            name_from(root, project) if project else f"{MATRIX_FOLDER}/{PROJECT_STEM}.yaml"
        )
        self._project_text = read_text(project, self._project_name) if project else None
        self._project: Keys = (
            mapping(rewrite.data_of(parse_yaml(self._project_text, self._project_name)))
            if self._project_text is not None
            else {}
        )
        self._runners = RunnerNames(mapping(self._project.get("runners")))
        self._moved: dict[str, _Moved] = {}
        self._callees: dict[str, MovedCallee] = {}
        self._left: dict[str | tuple[str, str], str] = {}  # reasons, by file or by file and job
        self._repository = (git.origin_repository(root) or "").partition("/")[2] or None

    def run(self, named: list[str]) -> ImportResult:
        if self._present.keys() - {PROJECT_STEM}:
            load_plan(self._root)  # its own faults must not be blamed on what is imported
        readable, unreadable = self._read(named)
        chosen = readable if named else self._chosen(readable)
        for path in self._callees_first(self._with_callees(chosen)):
            try:
                self._moved[path] = self._translated(path)
            except NotImportable as error:
                self._left[path] = str(error)
            except BadFile as error:  # of an action that it uses
                self._left[path] = str(error).partition("\n")[0]
        moved = list(self._moved.values())
        files = self._texts(moved) if moved else {}
        reports: list[JobReport] = []
        common = []
        if moved:
            with self._trial_root(files) as root:
                plan = load_plan(root)
                rendered = render(plan).files
            common = common_differences(plan)
            for each in moved:
                ids, differences = self._compared(each, plan, rendered)
                reports += moved_jobs(each.translator.old, each.translation, ids, differences)
        jobs = every_job(self._reader, readable, reports, self._left)
        return ImportResult(files=files, jobs=jobs, common=common, unreadable=unreadable)

    def _read(self, named: list[str]) -> tuple[list[str], list[BadFile]]:
        folder = self._root / WORKFLOWS
        paths = named or [
            name_from(self._root, p)
            for p in workflows_in(folder)
            if p.is_file() and not is_generated(p)
        ]
        if not paths:
            raise BadInput(
                f"there is no workflow in {folder}. `cclmatrix init` starts a matrix from nothing."
            )
        readable, unreadable = [], []
        for path in dict.fromkeys(paths):
            try:
                if not jobs_of(self._reader.file(path)):
                    raise BadFile(
                        [Problem(Place(path), "this is not a workflow: it has no `jobs`.")]
                    )
                readable.append(path)
            except BadFile as error:
                unreadable.append(error)
        if unreadable and (named or not readable):
            raise BadFile(problem for error in unreadable for problem in error.problems)
        return readable, unreadable

    def _chosen(self, paths: list[str]) -> list[str]:
        called = {callee for path in paths for callee in self._calls(path)}
        entries = [
            p
            for p in paths
            if p not in called or events_of(self._reader.file(p)).keys() - {"workflow_call"}
        ]
        self._left |= dict.fromkeys(set(paths) - set(entries), "only other workflows call it")
        chosen = [path for path in entries if any(map(self._has_tests, self._reached_from(path)))]
        if chosen:
            self._left |= dict.fromkeys(
                set(entries) - set(chosen),
                "its workflow has no GPU job and runs no tests; name the file to import it",
            )
        return chosen or entries

    def _has_tests(self, path: str) -> bool:
        for name, job in jobs_of(self._reader.file(path)).items():
            words = "\n".join(rewrite.strings([job.get("steps"), job.get("uses")]))
            if uses_accelerator(job) or _IS_A_TEST.search(name) or _TESTS_SOMETHING.search(words):
                return True
        return False

    def _calls(self, path: str) -> list[str]:
        callees = map(local_callee, jobs_of(self._reader.file(path)).values())
        return [callee for callee in callees if callee and self._is_readable(callee)]

    def _is_readable(self, path: str) -> bool:
        try:
            return not path.startswith("..") and bool(self._reader.file(path))
        except BadFile:
            return False

    def _with_callees(self, paths: list[str]) -> list[str]:
        """A callee that cannot be inlined gets a matrix file of its own."""
        found = list(paths)
        for path in found:
            with suppress(NotImportable, BadFile):  # reported when its turn comes
                for job in self._reader.workflow(path).jobs.values():
                    callee = local_callee(job.keys)
                    if (
                        callee in self._calls(job.origins[-1][0])
                        and callee not in found
                        and self._inlines(job.keys, callee)
                        and not self._call_of(callee).get("outputs")
                    ):
                        found.append(callee)
        return found

    def _call_of(self, path: str) -> Keys:
        return mapping(events_of(self._reader.file(path)).get("workflow_call"))

    def _callees_first(self, paths: list[str]) -> list[str]:
        return sorted(paths, key=lambda path: len(self._reached_from(path)))

    def _reached_from(self, path: str) -> list[str]:
        found = [path]
        for each in found:
            found += (callee for callee in dict.fromkeys(self._calls(each)) if callee not in found)
        return found

    def _all_jobs(self, path: str) -> list[Keys]:
        return [
            job
            for each in self._reached_from(path)
            for job in jobs_of(self._reader.file(each)).values()
        ]

    def _inlines(self, caller: Keys, path: str) -> bool:
        """A call stays one if the callee has its own matrix file, or nothing for a stage."""
        call = self._call_of(path)
        if path in self._callees and not (caller.get("with") or call.get("outputs")):
            return False
        return (
            bool(call.get("outputs"))
            or uses_accelerator(caller)
            or any(not why_raw(job, False) for job in self._all_jobs(path))
        )

    def _translated(self, path: str) -> _Moved:
        stem = re.sub(r"[^\w.-]+", "-", Path(path).stem, flags=re.ASCII).strip(".-") or "workflow"
        stem = f"{stem}-ci" if stem.lower() == PROJECT_STEM else stem
        if stem.lower() in self._present:
            raise NotImportable(
                f"{name_from(self._root, self._present[stem.lower()])} exists already"
            )
        taken = {each.translator.stem.lower() for each in self._moved.values()}
        stem += unique(stem.lower(), taken).removeprefix(stem.lower())
        translator = Translator(
            self._reader.workflow(path),
            stem,
            self._reader,
            self._runners.name,
            self._callees,
            self._repository,
        )
        output = self._root / WORKFLOWS / translator.output
        if output.exists() and not is_generated(output):
            raise NotImportable(f"{WORKFLOWS}/{translator.output} exists already")
        keep: dict[str, str] = {}
        while faults := self._faults(translator, keep):
            keep |= faults
        translation = translator.translate(keep)
        calls_moved = any(
            local_callee(translator.old.jobs[key].keys) in self._callees for key in translation.kept
        )
        if not translation.stages and not calls_moved:
            for key, reason in {**translation.kept, **translation.left}.items():
                for origin in translator.old.jobs[key].origins:
                    self._left[origin] = reason
            raise NotImportable("no job of its workflow can be a stage")
        for stage in translation.file.stages if not translator.old.events else ():
            stage["disabled"] = "the old workflow had no `on`"  # only now, so that it was checked
        if "workflow_call" in translator.events and not self._call_of(path).get("outputs"):
            rendered = self._tried(
                _Moved(translator=translator, translation=translator.translate(keep))
            )[1]
            jobs = jobs_of(_data(rendered[f"{WORKFLOWS}/{translator.output}"]))
            grants = [grant for job in jobs.values() for grant in (grants_of(job) or {}).items()]
            self._callees[path] = MovedCallee(output=translator.output, grants=dict(sorted(grants)))
        return _Moved(translator=translator, translation=translation)

    def _faults(self, translator: Translator, keep: dict[str, str]) -> dict[str, str]:
        """The jobs that the matrix refuses as stages, or that would differ, with the cause."""
        try:
            each = _Moved(translator=translator, translation=translator.translate(keep))
            if not each.translation.stages and not self._callees:
                return {}
            _, differences = self._compared(each, *self._tried(each))
        except (BadFile, NotImportable) as error:
            return self._culprit(translator, keep, error)
        serious = {
            key: [d.text for d in found if d.is_serious] for key, found in differences.items()
        }
        faults = {
            key: f"as a stage, {texts[0]}"
            for key, texts in serious.items()
            if texts and key in each.translation.stages
        }
        return dict([*faults.items()][:1])  # the others may only follow from the first

    def _culprit(
        self, translator: Translator, keep: dict[str, str], error: Exception
    ) -> dict[str, str]:
        """Turn the jobs into stages one by one, until the error comes back."""
        keys = [key for key in translator.old.jobs if key not in keep]
        for count in range(len(keys) + 1):
            raw = {**keep, **dict.fromkeys(keys[count:], "")}
            try:
                self._tried(_Moved(translator=translator, translation=translator.translate(raw)))
            except (BadFile, NotImportable) as again:
                if count:
                    return {keys[count - 1]: f"as a stage it is refused: {_cause(again)}"}
                error = again
                break
        raise NotImportable(f"a matrix cannot hold its workflow: {_cause(error)}")

    def _tried(self, each: _Moved) -> tuple[Plan, Mapping[str, str]]:
        with self._trial_root(self._texts([each])) as root:
            plan = load_plan(root)
            return plan, render(plan).files

    def _texts(self, moved: list[_Moved]) -> dict[str, str]:
        files = [each.translation.file for each in moved]
        runners = self._runners.new_in(files)
        if self._project_text is None:
            shared = share_in_new_project(files, runners or {"cpu": {"labels": "ubuntu-24.04"}})
            project = writing.project_text(self._tool, shared)
        else:
            share_in_existing_project(files, mapping(self._project.get("defaults")))
            project = writing.with_runners(self._project_text, self._project_name, runners)
        return {
            self._project_name: project,
            **{
                f"{MATRIX_FOLDER}/{each.translator.stem}.yaml": writing.workflow_text(
                    each.translation.file.keys, each.translation.comments
                )
                for each in moved
            },
        }

    @contextmanager
    def _trial_root(self, files: Mapping[str, str]) -> Iterator[Path]:
        """A folder that links to all of the repository, but has `files` as its whole matrix."""
        with tempfile.TemporaryDirectory(prefix="cclmatrix-import-") as name:
            root = Path(name)
            (root / MATRIX_FOLDER).mkdir()
            for path in (*self._root.iterdir(), *(self._root / MATRIX_FOLDER).glob("*")):
                copy = root / path.relative_to(self._root)
                if not copy.exists() and path not in self._present.values():
                    copy.symlink_to(path)
            for path_name, text in files.items():
                (root / path_name).write_bytes(text.encode())
            yield root

    def _compared(
        self, each: _Moved, plan: Plan, rendered: Mapping[str, str]
    ) -> tuple[dict[str, list[str]], dict[str, list[BehaviourChange]]]:
        """Each old job's new ids, and its differences."""
        translator, translation = each.translator, each.translation
        workflow = next(workflow for workflow in plan.workflows if workflow.name == translator.stem)
        jobs = {
            key: [job for job in workflow.jobs if job.stage in names]
            for key, names in translation.stages.items()
        }
        comparison = Comparison(
            old=translator.old,
            reader=self._reader,
            finder=translator.finder,
            runs=translator.runs,
            rendered=_data(rendered[workflow.output]),
            stage_jobs=jobs,
            raw_jobs=list(translation.kept),
        )
        return {
            key: [job.id for job in found] for key, found in jobs.items()
        }, comparison.differences()


def _data(text: str) -> Keys:
    return mapping(rewrite.data_of(parse_yaml(text, "the generated workflow")))


def _cause(error: Exception) -> str:
    return error.problems[0].message.rstrip(".") if isinstance(error, BadFile) else str(error)

"""The `generate` command: update all generated files or none, or show how they differ."""

from __future__ import annotations

import difflib
import os
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cclmatrix import git
from cclmatrix.atomic import staged
from cclmatrix.errors import BadFile, BadInput, CheckFailed, Place, Problem
from cclmatrix.generated import is_generated
from cclmatrix.matrix.plan import Plan
from cclmatrix.remote.wheels import ruled_out
from cclmatrix.report import console
from cclmatrix.workflows.pins import Pin
from cclmatrix.workflows.render import ACTIONLINT_CONFIG, Rendering, render
from cclmatrix.yamlfile import read_text

_GENERATED_GLOBS = (".github/workflows/*.y*ml", ".github/cclmatrix/*", ACTIONLINT_CONFIG)


@dataclass(frozen=True, kw_only=True)
class Change:
    path: str  # from the project's root
    old: str | None  # None: the file is new
    new: str | None  # None: the matrix no longer generates it

    @property
    def diff(self) -> str:
        old, new = (self.old or "").splitlines(), (self.new or "").splitlines()
        before, after = ("/dev/null" if t is None else self.path for t in (self.old, self.new))
        return "\n".join(difflib.unified_diff(old, new, before, after, lineterm=""))


def generate(plan: Plan, *, check: bool, online: bool) -> None:
    rendering = render(plan)
    for warning in (*plan.warnings, *rendering.warnings, *(() if online else ruled_out(plan))):
        console.warn(str(warning))
    if (top := git.top_folder(plan.root)) not in (None, plan.root):
        console.warn(
            f"GitHub will not run the workflows in {plan.root / '.github'}: it reads them only at "
            f"the top of the repository. Move matrix/ and the noxfile to {top}."
        )
    changes = pending_changes(plan.root, rendering.files)
    if check and changes:
        for change in changes:
            console.say(change.diff)
        raise CheckFailed(_why_stale(rendering, changes))
    if online:
        from cclmatrix.remote.published import missing_online  # imports requests, which is slow

        if missing := missing_online(plan):
            raise CheckFailed("\n".join(map(str, missing)))
    if not check:
        _remove_staged_files(plan.root)
    apply_changes(plan.root, changes)
    if not changes:
        console.say("the generated files are up to date")


def bumped_pins(rendering: Rendering, changes: list[Change]) -> dict[str, Pin]:
    """The pins that were changed in the files on disk, if nothing else was changed."""
    bumped: dict[str, Pin] = {}
    for change in changes:
        moved = rendering.pinner.bumps(change.new or "", change.old or "")
        if moved is None:
            return {}
        bumped |= moved
    return bumped


def pending_changes(root: Path, files: Mapping[str, str]) -> list[Change]:
    """What must change for `root` to hold `files` and no other file that we generated."""
    ours = dict(_generated_files(root))
    wanted = dict(files)
    # Either name configures actionlint, and we never change the user's own configuration.
    config_names = {ACTIONLINT_CONFIG, ".github/actionlint.yml"} - ours.keys()
    if any(os.path.lexists(root / name) for name in config_names):
        wanted.pop(ACTIONLINT_CONFIG, None)
    cause = (
        "cclmatrix did not generate this file, and will not replace it. Remove it, or set `output`."
    )
    foreign = [path for path in wanted if path not in ours and os.path.lexists(root / path)]
    if foreign:
        raise BadFile(Problem(Place(path), cause) for path in foreign)
    return [
        Change(path=path, old=ours.get(path), new=wanted.get(path))
        for path in sorted(ours.keys() | wanted.keys())
        if ours.get(path) != wanted.get(path)
    ]


def apply_changes(root: Path, changes: list[Change]) -> None:
    """Stage every new and old text first, so that even a full disk cannot stop a rollback."""
    try:
        with _signals_deferred(), ExitStack() as staging, ExitStack() as rollback:
            steps = []
            for change in changes:
                path = root / change.path
                path.parent.mkdir(parents=True, exist_ok=True)
                old = None if change.old is None else path.read_bytes()
                steps.append([_stage(staging, path, content) for content in (change.new, old)])
            for commit, undo in steps:
                commit()
                rollback.callback(undo)
            rollback.pop_all()
    except OSError as error:
        cause = f"cannot write {error.filename or root}: {error.strerror}. No file was changed."
        raise BadInput(cause) from None
    for change in changes:
        console.say(f"{'removed' if change.new is None else 'wrote'} {change.path}")


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """A signal, such as SIGTERM, is delivered only after the block."""
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _remove_staged_files(root: Path) -> None:
    """Those that a killed `generate` left."""
    for path in root.glob(".github/**/.cclmatrix-*.part"):
        with suppress(OSError):
            path.unlink()


def _stage(staging: ExitStack, path: Path, content: str | bytes | None) -> Callable[[], object]:
    return path.unlink if content is None else staging.enter_context(staged(path, content))


def _why_stale(rendering: Rendering, changes: list[Change]) -> str:
    paths = ", ".join(change.path for change in changes)
    if bumped := bumped_pins(rendering, changes):
        return (
            f"only pins differ in {paths} ({', '.join(bumped)}), as after a Dependabot update. "
            "Run `cclmatrix pin --adopt` to keep them, or `nox -s generate` to undo them."
        )
    return f"out of date: {paths}. Run `nox -s generate` and commit the result."


def _generated_files(root: Path) -> Iterator[tuple[str, str]]:
    for pattern in _GENERATED_GLOBS:
        for path in filter(is_generated, root.glob(pattern)):
            name = path.relative_to(root).as_posix()
            yield name, read_text(path, name).replace("\r\n", "\n")  # as Windows checks it out

"""Check out a commit, or copy the working tree. The user's repository is only ever read."""

from __future__ import annotations

import base64
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from filelock import FileLock

from cclmatrix import git
from cclmatrix.errors import CannotRunHere, CheckFailed
from cclmatrix.jobs.state.source import list_sources
from cclmatrix.matrix.plan import Checkout
from cclmatrix.records import as_line
from cclmatrix.remote.hosts import Host
from cclmatrix.report import console

_TRANSFER_SECONDS = 1800
_transfer = partial(git.git, timeout=_TRANSFER_SECONDS)
# Not `ext::COMMAND`, nor any other helper that a lock might name.
_ORDINARY_ADDRESS = re.compile(r"(https?|ssh|git|file)://[^-]|/|\w[\w.-]*(@\w[\w.-]*)?:(?![:-]|//)")


@dataclass(frozen=True, kw_only=True)
class _Remote:
    address: str
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class GitCommit:
    name: str
    repository: str | None  # where CI had it from
    clone: Path | None  # the user's

    def headline(self) -> str | None:
        """Author and subject, where the user's clone has the commit."""
        shown = self.clone and git.ask(self.clone, "log", "-1", "--format=%an: %s", self.name, "--")
        return as_line(shown) if shown else None

    def check_out(self, folder: Path) -> None:
        """Make `folder`, or keep it with whatever was edited there since."""
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f"{folder.name}.lock"), timeout=_TRANSFER_SECONDS):
            if folder.exists():
                if git.head_commit(folder) != self.name or _edited(folder):
                    console.warn(f"{folder} was changed since. Delete it for a fresh checkout.")
                return
            self._create(folder)

    def complete(self, folder: Path, options: Checkout) -> None:
        """Add the history, submodules and large files that the job's checkout had in CI."""
        shallow = git.git(folder, "rev-parse", "--is-shallow-repository") == "true"
        if options.fetch_depth == 0 and shallow:
            self._fetch(folder, "--unshallow", "--tags")
        elif (options.fetch_depth or 1) > 1 and shallow:
            self._fetch(folder, f"--depth={options.fetch_depth}", "--no-tags")
        try:
            if options.submodules in ("true", "recursive"):
                self._add_submodules(folder, recursive=options.submodules == "recursive")
            if options.lfs:
                _pull_large_files(folder)
        except CheckFailed as error:  # exit status 1 would say that the job failed again
            raise CannotRunHere(
                f"the checkout cannot be completed: {error}\n"
                "Run this in a clone that has its submodules and large files, or use --here."
            ) from None

    def _create(self, folder: Path) -> None:
        """`folder` is absent or empty, and stays so on any failure."""
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            fresh = Path(scratch, "source")
            hashes = ["--object-format=sha256"] * (len(self.name) == 64)
            git.git(Path(scratch), "init", *hashes, "--template=", fresh)
            if self._ordinary_repository:  # relative submodule and LFS addresses start here
                git.git(fresh, "remote", "add", "--", "origin", self._ordinary_repository)
            self._fetch(fresh, "--depth=1", "--no-tags")
            _transfer(fresh, "checkout", "--detach", self.name, env={"GIT_LFS_SKIP_SMUDGE": "1"})
            fresh.rename(folder)

    def _add_submodules(self, folder: Path, *, recursive: bool) -> None:
        """Each from the user's clone if it is there, as the commit is, and else from its URL."""
        git.git(folder, "submodule", "init")
        staged = git.git(folder, "ls-files", "--stage", "-z")
        for commit, path in re.findall(r"(?:^|\0)160000 (\w+) 0\t([^\0]+)", staged):
            has_own = self.clone and (self.clone / path / ".git").exists()
            clone = self.clone / path if self.clone and has_own else None
            submodule = GitCommit(name=commit, repository=_submodule_url(folder, path), clone=clone)
            if submodule._is_in_clone() and not (folder / path / ".git").exists():
                submodule._create(folder / path)
            _transfer(folder, "submodule", "update", "--", path)
            if recursive and (folder / path / ".git").exists():
                submodule._add_submodules(folder / path, recursive=True)

    def _is_in_clone(self) -> bool:
        return bool(self.clone and git.ask(self.clone, "cat-file", "-t", self.name) == "commit")

    def _fetch(self, folder: Path, *flags: str) -> None:
        refusals = []
        for remote in self._remotes():
            try:
                _transfer(folder, "fetch", *flags, "--", remote.address, self.name, env=remote.env)
                return
            except CheckFailed as error:
                refusals.append(as_line(str(error)))
        causes = dict.fromkeys(refusals or ["the lock names no address that git may be given"])
        raise CannotRunHere(
            f"commit {self.name[:12]} is not here, and cannot be fetched:\n"
            + "".join(f"  {cause}\n" for cause in causes)
            + "Run this in a clone that has it, or use --here."
        )

    def _remotes(self) -> Iterator[_Remote]:
        if self._is_in_clone():
            yield _Remote(address=str(self.clone))
        repository = self._ordinary_repository
        if not repository:
            return
        console.say(f"fetching {self.name[:12]} from {repository}")
        # The user's own address for it, over SSH say, is the one that their credentials fit.
        own = (url for url in self._remotes_of_clone() if _identity(url) == _identity(repository))
        for address in dict.fromkeys([*own, repository]):
            yield _Remote(address=address)
        if repository.startswith(("https://", "http://")):
            host = Host.of(repository)
            if token := host.find_token():
                yield _Remote(address=repository, env=_signed_in(host, token))

    def _remotes_of_clone(self) -> list[str]:
        listed = self.clone and git.ask(self.clone, "config", "--get-regexp", r"^remote\..*\.url$")
        return [line.partition(" ")[2] for line in (listed or "").splitlines()]

    @property
    def _ordinary_repository(self) -> str | None:
        return self.repository if _ORDINARY_ADDRESS.match(self.repository or "") else None


def take_snapshot(root: Path, options: Checkout, folder: Path, state: Path) -> Path:
    """Copy the working tree to `folder`, without ignored files and without `state`.

    Returns where the project's root is, relative to `folder`.
    """
    top = git.top_folder(root)
    head = git.ask(root, "rev-parse", "--verify", "HEAD")
    if top and head and not git.ask(root, "check-ignore", "."):
        # Builds ask git for their version, so the copy gets a repository of its own.
        commit = GitCommit(name=head, repository=None, clone=top)
        commit.check_out(folder)
        commit.complete(folder, replace(options, submodules=None, lfs=False))
        git.git(folder, "rm", "-r", "--quiet", "--ignore-unmatch", "--", ".")
        git.git(folder, "reset", "--quiet")
    else:
        top = root
    sources = list_sources(top, state)
    for path in sources.tracked | sources.untracked:
        if path.is_relative_to(top) and (path.is_symlink() or path.is_file()):
            copy = folder / path.relative_to(top)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy, follow_symlinks=False)
    return root.relative_to(top)


def _submodule_url(folder: Path, path: str) -> str | None:
    """As `git submodule init` has resolved it."""
    listed = git.ask(folder, "config", "-z", "-f", ".gitmodules", "--get-regexp", r"\.path$") or ""
    keys = {value: key for key, _, value in (each.partition("\n") for each in listed.split("\0"))}
    return git.ask(folder, "config", keys.get(path, "").removesuffix("path") + "url")


def _pull_large_files(folder: Path) -> None:
    if not git.ask(folder, "lfs", "version"):
        raise CannotRunHere("the job checks out LFS files, and git-lfs is not installed.")
    # Without its filters in the configuration, `pull` leaves the pointers and exits 0.
    git.git(folder, "lfs", "install", "--local", "--skip-repo")
    _transfer(folder, "lfs", "pull")


def _edited(folder: Path) -> bool:
    return bool(git.ask(folder, "status", "--porcelain", "--untracked-files=no"))


def _identity(address: str) -> str:
    """The same for git@host:a/b.git and https://host/a/b."""
    bare = re.sub(r"^(\w+://)?([^/@]*@)?", "", address)
    return bare.replace(":", "/").rstrip("/").removesuffix(".git").lower()


def _signed_in(host: Host, token: str) -> dict[str, str]:
    """Keeps the token off the command line, out of the checkout, and away from other hosts."""
    credentials = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    return {
        "GIT_CONFIG_COUNT": "2",
        "GIT_CONFIG_KEY_0": f"http.{host.url}/.extraHeader",
        "GIT_CONFIG_VALUE_0": f"Authorization: Basic {credentials}",
        "GIT_CONFIG_KEY_1": "http.followRedirects",
        "GIT_CONFIG_VALUE_1": "false",
    }

"""Download an artifact and unpack it, trusting nothing that is in it."""

from __future__ import annotations

import hashlib
import shutil
import stat
import sys
import tempfile
import zipfile
import zlib
from pathlib import Path

import requests
from rich import progress
from rich.console import Console
from rich.filesize import decimal as readable_size

from cclmatrix.errors import BadInput, CannotRunHere
from cclmatrix.records import CONTROL_CHARACTERS, as_line
from cclmatrix.remote.github import Gone
from cclmatrix.remote.http import chunks
from cclmatrix.remote.runs import RunArtifact, Runs
from cclmatrix.report import console
from cclmatrix.retry import Transient

_MAX_FILES = 100_000
_MAX_DOWNLOAD_SECONDS = 6 * 3600


def fetch_artifact(runs: Runs, artifact: RunArtifact, folder: Path, *, max_bytes: int) -> None:
    """Leave the artifact unpacked in `folder`, unless an earlier call has."""
    if folder.exists():
        return
    title = f"the artifact {artifact.name}"
    if artifact.expired:
        raise Gone(f"{title} has expired.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    _require_room(title, artifact.size_in_bytes, folder.parent, max_bytes)
    console.say(f"downloading {artifact.name} ({readable_size(artifact.size_in_bytes)})")
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        archive = Path(scratch, "artifact.zip")
        try:
            runs.github.fetch(
                f"{runs.path}/actions/artifacts/{artifact.id}/zip",
                lambda response: _save(response, artifact, archive, max_bytes),
            )
        except Gone:
            raise Gone(f"{title} has expired.") from None
        except OSError as error:
            raise CannotRunHere(f"cannot save {title} in {scratch}: {error.strerror}") from None
        unpack(archive, folder, title=title, max_bytes=max_bytes)


def unpack(archive: Path, folder: Path, *, title: str, max_bytes: int) -> None:
    """Make `folder` hold the archive's plain files: all of them, or `folder` is not made."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        with (
            zipfile.ZipFile(archive) as opened,
            tempfile.TemporaryDirectory(dir=folder.parent) as scratch,
        ):
            members = opened.infolist()
            if len(members) > _MAX_FILES:
                raise BadInput(f"{title} is refused: it holds more than {_MAX_FILES} files.")
            for member in members:
                if fault := _fault(member):
                    raise BadInput(f"{title} is refused: '{as_line(member.filename)}' {fault}.")
            # zipfile stops at the size that a member declares, so the sum is a true bound.
            size = sum(member.file_size for member in members)
            _require_room(title, size, folder.parent, max_bytes)
            unpacked = Path(scratch, "unpacked")
            unpacked.mkdir()
            opened.extractall(unpacked)
            if not folder.exists():
                unpacked.rename(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise BadInput(f"{title} cannot be unpacked: {as_line(str(error))}") from None


def _fault(member: zipfile.ZipInfo) -> str | None:
    name = member.filename
    if name.startswith("/") or "\\" in name or ".." in name.split("/"):
        return "leads out of its folder"
    if not name or CONTROL_CHARACTERS.search(name):
        return "is not a usable file name"
    if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
        return "is a link or a device"
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return "is not packed as GitHub packs"  # zipfile inflates the others without bound
    return None


def _require_room(title: str, size: int, folder: Path, max_bytes: int) -> None:
    if size > max_bytes:
        raise BadInput(
            f"{title} takes {readable_size(size)}, over the limit of "
            f"{readable_size(max_bytes)}. Raise it with --max-size."
        )
    if size > shutil.disk_usage(folder).free:
        raise CannotRunHere(f"{title} takes {readable_size(size)}, and {folder} lacks the room.")


def _save(response: requests.Response, artifact: RunArtifact, path: Path, max_bytes: int) -> None:
    digest = hashlib.sha256()
    bar = progress.Progress(
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
    )
    with bar, path.open("wb") as file:
        task = bar.add_task("", total=artifact.size_in_bytes)
        for chunk in chunks(response, max_bytes=max_bytes, max_seconds=_MAX_DOWNLOAD_SECONDS):
            file.write(chunk)
            digest.update(chunk)
            bar.advance(task, len(chunk))
    if artifact.digest and artifact.digest != f"sha256:{digest.hexdigest()}":
        raise Transient("the download does not have the digest that GitHub lists")

"""Pack the running cclmatrix as a wheel, so that a container runs the very same code."""

from __future__ import annotations

import hashlib
import importlib.metadata
import zipfile
from pathlib import Path

import cclmatrix
from cclmatrix.jobs.state.paths import remove_folder


def write_own_wheel(folder: Path, salt: str) -> Path:
    """Its path changes with its content and with `salt`, which tells the bootstrap to reinstall."""
    package = Path(cclmatrix.__file__).parent
    stem = f"cclmatrix-{cclmatrix.__version__}"
    files = {
        f"cclmatrix/{path.relative_to(package).as_posix()}": path.read_bytes()
        for path in sorted(package.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    requirements = importlib.metadata.requires("cclmatrix") or []
    metadata = ["Metadata-Version: 2.1", "Name: cclmatrix", f"Version: {cclmatrix.__version__}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requirements]
    files[f"{stem}.dist-info/METADATA"] = "\n".join([*metadata, ""]).encode()
    files[f"{stem}.dist-info/WHEEL"] = (
        b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    )
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{name},,\n" for name in [*files, record]).encode()

    digest = hashlib.sha256(b"".join([ascii(salt).encode(), *files.values()])).hexdigest()
    path = folder / digest[:16] / f"{stem}-py3-none-any.whl"
    remove_folder(folder)
    path.parent.mkdir(parents=True)
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return path

"""A real podman with a bare image of its own, and an index that holds the toolkit's needs.

The image is Debian with bash and python3: no git, no pip and no ensurepip. It shares the host's
network, so that it reaches a loopback index.
"""

import hashlib
import importlib.metadata
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from support.wheel_index import WheelIndex

from cclmatrix.atomic import write_atomically

IMAGE = "localhost/cclmatrix-bare:test"
IMAGE_PYTHON = "3.11"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cclmatrix-tests")
_CONFIGURATION = """\
[containers]
netns = "host"
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
"""


def podman_env():
    """Variables under which `podman run IMAGE` works. The first call takes a minute."""
    for program in ("podman", "runc", "debootstrap"):
        assert shutil.which(program), f"{program} is not installed"
    CACHE.mkdir(parents=True, exist_ok=True)
    configuration = CACHE / "containers.conf"
    env = {"CONTAINERS_CONF": str(configuration), "CCLMATRIX_ENGINE": "podman"}
    with FileLock(CACHE / "image.lock"):
        write_atomically(configuration, _CONFIGURATION)  # another worker's podman may be reading it
        if subprocess.run(["podman", "image", "exists", IMAGE], env=os.environ | env).returncode:
            _import_image(os.environ | env)
    return env


@contextmanager
def toolkit_index(*more):
    """Serves pip, cclmatrix's dependencies and the requirements `more`, for the image's Python."""
    wanted = [r for r in importlib.metadata.requires("cclmatrix") if "extra ==" not in r]
    wanted += ["pip==25.2", *more]
    folder = CACHE / f"wheels-{hashlib.sha256(repr(wanted).encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "wheels.lock"):
        if not (folder / "finished").exists():
            download = [sys.executable, "-m", "pip", "download", "--quiet", f"--dest={folder}"]
            download += ["--only-binary=:all:", f"--python-version={IMAGE_PYTHON}"]
            subprocess.run([*download, *wanted], check=True)
            (folder / "finished").touch()
    with WheelIndex() as index:
        for wheel in sorted(folder.glob("*.whl")):
            index.add_file(wheel.name, wheel.read_bytes())
        yield index


def _import_image(env):
    root, archive = CACHE / "rootfs", CACHE / "rootfs.tar"
    shutil.rmtree(root, ignore_errors=True)
    for command in (
        ["debootstrap", "--variant=minbase", "--include=python3", "bookworm", root],
        ["tar", "--create", f"--file={archive}", f"--directory={root}", "--exclude=*.deb", "."],
        ["podman", "import", "--change=ENV PATH=/usr/sbin:/usr/bin", archive, IMAGE],
    ):
        subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
    shutil.rmtree(root)
    archive.unlink()

"""A real conda, and an environment of it that has the tests' own packages."""

import shutil
import subprocess
import sys
import sysconfig
import venv

from filelock import FileLock
from support.podman import CACHE

_PYTHON = sysconfig.get_python_version()


def conda_prefix():
    """With the tests' Python as its own. The first call takes half a minute."""
    prefix = CACHE / f"conda-{_PYTHON}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "conda.lock"):
        if not (prefix / "finished").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            installer = next(filter(shutil.which, ("micromamba", "mamba", "conda")))
            command = [installer, "create", "--yes", "--quiet", f"--prefix={prefix}"]
            command += ["--override-channels", "--channel=conda-forge"]
            subprocess.run([*command, "conda", f"python={_PYTHON}"], check=True, timeout=1200)
            (prefix / "finished").touch()
    return prefix


def make_environment(folder):
    """conda activates any folder that has conda-meta. This one exports ACTIVATED when it does."""
    venv.create(folder, symlinks=True)
    site_packages = folder / f"lib/python{_PYTHON}/site-packages"
    (site_packages / "tests.pth").write_text("\n".join(p for p in sys.path if "site-packages" in p))
    for name, text in {
        "conda-meta/history": "",
        "etc/conda/activate.d/a.sh": "export ACTIVATED=yes",
    }.items():
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(text)
    return folder

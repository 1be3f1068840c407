"""The second half of templates/bootstrap.sh: install cclmatrix's own dependencies with uv.

pip has installed only cclmatrix and uv, so this imports nothing else. If it fails, pip goes on.
"""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping

from cclmatrix.errors import BadInput
from cclmatrix.remote.settings import PipConfig

INSTALLER_VARIABLE = "CCLMATRIX_INSTALLER"


def find_uv(env: Mapping[str, str]) -> str | None:
    """The one that is installed beside cclmatrix, unless the user prefers pip."""
    chosen = env.get(INSTALLER_VARIABLE) or "uv"
    if chosen not in ("uv", "pip"):
        raise BadInput(f"{INSTALLER_VARIABLE} is '{chosen}', and must be uv or pip.")
    try:
        from uv import find_uv_bin

        return find_uv_bin() if chosen == "uv" else None
    except (ImportError, FileNotFoundError):
        return None


def _main() -> int:
    from importlib.metadata import requires

    uv, settings = find_uv(os.environ), PipConfig(os.environ).for_uv()
    if not uv or settings is None:
        return 1
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    command = [uv, "pip", "install", "--quiet", "--no-config", f"--cache-dir={sys.argv[1]}"]
    command += [f"--python={sys.executable}", *(requires("cclmatrix") or [])]
    return subprocess.call(command, env=env | settings)


if __name__ == "__main__":
    sys.exit(_main())

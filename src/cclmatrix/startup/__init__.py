"""The hook that runs when a Python starts below one of our commands.

`sitecustomize.py` is the hook. Python finds it because this folder is put on PYTHONPATH, so the
folder must hold no other module.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

SHARED_GPUS_VARIABLE = "CCL_SHARED_GPUS"  # how many GPUs the ranks share; unset if they do not
SHAKE_VARIABLE = "CCL_SHAKE"  # the seed of `--shake`
WATCH_VARIABLE = "CCL_WATCHER"  # the folder in which a watcher listens
HOOK_FOLDER = str(Path(__file__).resolve().parent)
NO_WORLD_WARNING = (
    "no torch.distributed world appeared below the command, so nothing was watched. "
    "A Python is not watched if its PYTHONPATH was replaced, if it runs with -I, -E or -S, "
    "or if it runs in a container or on another machine."
)
# Runs the hook from a .pth file, which still works after a script has replaced PYTHONPATH.
PTH_LINE = (
    f"import os; os.environ.keys() & {(SHARED_GPUS_VARIABLE, SHAKE_VARIABLE, WATCH_VARIABLE)} "
    f"and __import__('{__name__}.sitecustomize')"
)


def shake_variables(seed: int | None) -> dict[str, str]:
    return {} if seed is None else {SHAKE_VARIABLE: str(seed)}


def search_path_with_hook(env: Mapping[str, str]) -> str:
    """A value for PYTHONPATH: this folder, and then what `env` has."""
    others = [path for path in env.get("PYTHONPATH", "").split(os.pathsep) if path != HOOK_FOLDER]
    return os.pathsep.join([HOOK_FOLDER, *others] if env.get("PYTHONPATH") else [HOOK_FOLDER])

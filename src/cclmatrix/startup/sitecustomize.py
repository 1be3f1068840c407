"""Runs at the start of every Python below the command, whatever its version and its packages.

So it imports only what Python has loaded already, and uses no recent syntax.
"""

import os
import sys


def _share_gpus() -> None:
    """Make LOCAL_RANK the index of a GPU that exists, whichever launcher has set it."""
    gpus, local_rank = os.environ.get("CCL_SHARED_GPUS", ""), os.environ.get("LOCAL_RANK", "")
    if gpus.isdecimal() and local_rank.isdecimal() and int(gpus):
        os.environ["LOCAL_RANK"] = str(int(local_rank) % int(gpus))


def _run_next_sitecustomize() -> None:
    """Python imports only the first module of this name, and the user may have one too."""
    folder = os.path.dirname(__file__)  # noqa: PTH120 (importing pathlib takes 5 ms)
    sys.path[:] = [path for path in sys.path if path != folder]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


_share_gpus()
if __name__ == "sitecustomize":
    _run_next_sitecustomize()

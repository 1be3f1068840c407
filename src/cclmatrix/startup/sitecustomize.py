"""Runs at the start of every Python below the command, whatever its version and its packages.

So it imports only what Python has loaded already, and uses no recent syntax.
"""

# ruff: noqa: PTH120 (importing pathlib takes 5 ms)

import os
import sys


def _share_gpus() -> None:
    """Make LOCAL_RANK the index of a GPU that exists, whichever launcher has set it."""
    gpus, local_rank = os.environ.get("CCL_SHARED_GPUS", ""), os.environ.get("LOCAL_RANK", "")
    if gpus.isdecimal() and local_rank.isdecimal() and int(gpus):
        os.environ["LOCAL_RANK"] = str(int(local_rank) % int(gpus))


class _AttachOnImport:
    """An import finder that waits for torch.distributed, and until then costs almost nothing."""

    is_cclmatrix_hook = True

    def __init__(self) -> None:
        self._has_attached = False
        self._is_watched = "CCL_WATCHER" in os.environ

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name == "cclmatrix":  # it need not be installed here, and must match the watcher's
            from importlib.machinery import PathFinder

            package = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
            return PathFinder.find_spec(name, [os.path.dirname(package)])
        if name == "torch.distributed" and not self._has_attached:
            self._has_attached = True
            try:
                if self._is_watched:
                    __import__("cclmatrix.ranks.attach.agent", fromlist=["attach"]).attach()
                else:  # only shaken
                    __import__("cclmatrix.ranks.watch.hooks", fromlist=["install"]).install()
            except Exception as error:  # a Python before 3.10, say
                message = ["cclmatrix: cannot watch ", sys.executable, ": ", repr(error), "\n"]
                sys.stderr.write("".join(message))
        return None


def _run_next_sitecustomize() -> None:
    """Python imports only the first module of this name, and the user may have one too."""
    folder = os.path.dirname(__file__)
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
_is_wanted = "CCL_WATCHER" in os.environ or "CCL_SHAKE" in os.environ
if _is_wanted and not any(hasattr(finder, "is_cclmatrix_hook") for finder in sys.meta_path):
    sys.meta_path.insert(0, _AttachOnImport())  # type: ignore[arg-type]
if __name__ == "sitecustomize":
    _run_next_sitecustomize()

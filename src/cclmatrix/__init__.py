"""One matrix for NCCL, RCCL and Gloo CI.

The names in `__all__` are the Python API. Each is imported on first use, because `register` needs
nox and the others need torch, and most environments have only one of the two.
"""

__version__ = "0.1.0"
__all__ = ["World", "register", "safe_teardown"]

TYPE_CHECKING = False  # importing `typing` would slow down every Python that is watched
if TYPE_CHECKING:
    from cclmatrix.nox import register
    from cclmatrix.ranks.inside.world import World, safe_teardown

_MODULES = {"World": "ranks.inside.world", "register": "nox", "safe_teardown": "ranks.inside.world"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

"""`cache: ccache` and `cache: sccache`: send a job's compilations through the tool, and count hits.

Start with `cache.py`, which installs the tool and chooses its settings. `wrappers.py` leads each
build system to `launcher.sh`, which every compilation passes. `counts.py` reads the statistics.
"""

from cclmatrix.jobs.compiler_cache.cache import CompilerCache

__all__ = ["CompilerCache"]

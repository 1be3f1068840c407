"""Turn the statistics of ccache and sccache into counts of compiled files."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from cclmatrix.errors import CclmatrixError
from cclmatrix.process import capture

# Compilations that ccache ran without looking in its cache. It counts them as no miss.
_CCACHE_REFUSALS = (
    "could_not_use_modules",
    "could_not_use_precompiled_header",
    "multiple_source_files",
    "unsupported_code_directive",
    "unsupported_compiler_option",
    "unsupported_source_language",
)
# sccache caches nvcc's steps one by one, and counts each as a language. The last step is `CUDA`.
_NVCC_STEPS = ("CUDA (Device code)", "PTX", "CUBIN")


@dataclass(frozen=True)
class Counts:
    hits: Counter[str] = field(default_factory=Counter)  # by language
    misses: Counter[str] = field(default_factory=Counter)
    refusals: Counter[str] = field(default_factory=Counter)  # by reason

    def since(self, before: Counts) -> Counts:
        pairs = list(zip(vars(self).values(), vars(before).values(), strict=True))
        if any(old - new for new, old in pairs):  # a script has set them to zero
            return self
        return Counts(*(new - old for new, old in pairs))

    def files(self) -> tuple[int, int]:
        """How many came from the cache, and how many were compiled."""
        steps = self.hits + self.misses
        hits, misses = (
            sum(count for kind, count in counts.items() if kind not in _NVCC_STEPS)
            for counts in (self.hits, self.misses)
        )
        # A CUDA file was compiled if any of its steps was. sccache does not say which steps belong
        # together, so the step that missed most often decides.
        compiled = max(
            math.ceil(steps["CUDA"] * self.misses[step] / (steps[step] or 1))
            for step in ("CUDA", *_NVCC_STEPS)
        )
        more = compiled - self.misses["CUDA"]
        return hits - more, misses + more + self.refusals.total()


def read_counts(tool: str, program: str, env: Mapping[str, str]) -> Counts | None:
    try:
        if tool == "ccache":
            return _of_ccache(capture([program, "--print-stats"], env=env).stdout)
        command = [program, "--show-stats", "--stats-format=json"]
        return _of_sccache(capture(command, env=env).stdout)
    except (CclmatrixError, ValueError, LookupError, TypeError):
        return None


def _of_ccache(text: str) -> Counts:
    counts = {name: int(count) for name, count in re.findall(r"(\w+)\t(\d+)", text)}
    return Counts(
        Counter(any=counts["direct_cache_hit"] + counts["preprocessed_cache_hit"]),
        Counter(any=counts["cache_miss"]),
        +Counter({name.replace("_", " "): counts.get(name, 0) for name in _CCACHE_REFUSALS}),
    )


def _of_sccache(text: str) -> Counts:
    stats = json.loads(text)["stats"]
    return Counts(
        Counter(stats["cache_hits"]["counts"]),
        Counter(stats["cache_misses"]["counts"]),
        Counter(stats.get("not_cached", {})),
    )

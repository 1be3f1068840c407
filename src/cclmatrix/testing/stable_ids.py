"""A test's id without the parts that differ between processes, machines or ranks."""

from __future__ import annotations

import re

_VOLATILE = re.compile(
    r"0x[0-9a-f]{6,}"  # an address in a repr
    r"|[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}"  # a UUID
    r"|(?<=/)tmp[a-z0-9_]{8}"  # a name from tempfile
    r"|(?<=cuda:)\d+|(?<=xpu:)\d+"  # a rank's own device
)


def stable_id(test: str, root: str) -> str:
    """`root` is pytest's rootdir. Several tests may have the same stable id."""
    function, bracket, parameters = test.partition("[")
    return function + bracket + _VOLATILE.sub("*", parameters.replace(f"{root}/", "*/"))

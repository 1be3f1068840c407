"""Cut text into lines where YAML does, so that a node's place indexes them."""

import re

_LINE = re.compile(r"[^\r\n\x85\u2028\u2029]*(?:\r\n|[\r\n\x85\u2028\u2029])|.+", re.DOTALL)


def split_lines(text: str) -> list[str]:
    """Each line keeps its end."""
    return _LINE.findall(text)

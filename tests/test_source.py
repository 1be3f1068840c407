"""Conventions of the source that no linter checks."""

import re
from collections import Counter

from support.projects import REPOSITORY


def test_a_class_name_has_one_meaning():
    sources = (path.read_text(encoding="utf-8") for path in REPOSITORY.glob("src/**/*.py"))
    names = Counter(name for text in sources for name in re.findall(r"^class (\w+)", text, re.M))
    assert [name for name, count in names.items() if count > 1] == []

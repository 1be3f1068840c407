"""JUnit XML, in the dialect that pytest writes and CI systems read."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, indent, tostring

# XML 1.0 cannot hold these, even escaped.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True, kw_only=True)
class JunitCase:
    group: str
    name: str
    seconds: float = 0.0
    failure: str | None = None  # its first line is the message
    skipped: str | None = None


def junit_text(title: str, cases: Sequence[JunitCase], properties: Mapping[str, object]) -> str:
    root = Element("testsuites")
    suite = _child(
        root,
        "testsuite",
        name=title,
        tests=len(cases),
        failures=sum(case.failure is not None for case in cases),
        errors=0,
        skipped=sum(case.skipped is not None for case in cases),
        time=f"{sum(case.seconds for case in cases):.6f}",
    )
    listed = _child(suite, "properties")
    for name, value in properties.items():
        _child(listed, "property", name=name, value=value)
    for case in cases:
        element = _child(
            suite, "testcase", classname=case.group, name=case.name, time=f"{case.seconds:.6f}"
        )
        if case.failure is not None:
            failure = _child(element, "failure", message=case.failure.partition("\n")[0])
            failure.text = _legal(case.failure)
        elif case.skipped is not None:
            _child(element, "skipped", message=case.skipped)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _child(parent: Element, tag: str, **attributes: object) -> Element:
    return SubElement(parent, tag, {key: _legal(str(value)) for key, value in attributes.items()})


def _legal(text: str) -> str:
    return _FORBIDDEN.sub(lambda found: ascii(found[0])[1:-1], text)

"""Print matrix files as a person would: short things on one line, and keys in a fixed order."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from cclmatrix import yamlfile
from cclmatrix.errors import BadFile, Problem
from cclmatrix.importer.machines import gpus_in
from cclmatrix.importer.rewrite import Data, Keys, listed, text_of
from cclmatrix.lint.files import split_lines
from cclmatrix.workflows.yamltext import Evaluated, quoted, scalar

_WIDTH = 100
_ROW_WIDTH = 160  # targets read best as a table, one to a line
_ORDERED_KEYS = """
    name output backend on cancel drafts fork-schedules use runner cuda rocm python torch variant
    container needs needs-on if-needs only events when unless disabled allow-failure timeout gpus
    watch permissions checkout with github shell env first before prepare setup run always artifacts
    after targets stages jobs
"""
_ORDER = _ORDERED_KEYS.split()
# Where the matrix takes one value in place of a list.
_ONE_OR_MANY = (
    "needs",
    "only",
    "events",
    "when",
    "unless",
    "prepare",
    "setup",
    "run",
    "always",
    "targets",
)
_SCRIPTS = ("prepare", "setup", "run", "always")
_PLAIN_IN_FLOW = re.compile(r"[A-Za-z_][\w./*@=-]*(?::[\w./-]+)?", re.ASCII)
_DURATION_OR_SIZE = re.compile(r"[1-9]\d*[mhg]")


def workflow_text(keys: Keys, comments: Sequence[str]) -> str:
    keys = _layer(
        keys,
        targets=[_target(target) for target in keys.get("targets", ())],
        stages={n: _layer(s) for n, s in keys.get("stages", {}).items()},
    )
    lines = [
        "# yaml-language-server: $schema=schema/workflow.json",
        *(f"# {line}" for line in comments),
    ]
    for key, value in keys.items():
        lines += [""] * (key in ("targets", "jobs", "stages")) + list(
            _entry(key, value, 0, spread=key in ("jobs", "stages"))
        )
    return "\n".join(lines) + "\n"


def project_text(tool: str, shared: Keys) -> str:
    lines = [
        "# yaml-language-server: $schema=schema/project.json",
        f"tool: {_scalar(tool)}",
        "",
        "runners:",
    ]
    lines += _runner_lines(shared["runners"], 2)
    if shared.get("targets"):
        lines += [
            "",
            *_entry(
                "targets", {n: _layer(t) for n, t in shared["targets"].items()}, 0, spread=True
            ),
        ]
    if shared.get("defaults"):
        lines += ["", *_entry("defaults", _layer(shared["defaults"]), 0, spread=True)]
    return "\n".join(lines) + "\n"


def with_runners(project: str, name: str, runners: Keys) -> str:
    """The text of an existing project.yaml with more runners. No line of it is changed or lost."""
    root = yamlfile.parse_yaml(project, name)
    known = next(
        (v for k, v in getattr(root, "values", {}).items() if k.lower() == "runners"), None
    )
    if not runners:
        return project
    if not isinstance(known, yamlfile.Mapping) or not known.values:
        raise BadFile([Problem(root.place, "the key 'runners' is missing.")])
    lines, first = split_lines(project), min(known.key_places.values())
    row = first.line - 1
    if known.flow:
        entries = "".join(f"{key}: {_flow(value)}, " for key, value in runners.items())
        lines[row] = lines[row][: first.column - 1] + entries + lines[row][first.column - 1 :]
        return "".join(lines)
    while lines[row - 1].lstrip().startswith("#"):  # a comment stays with its runner
        row -= 1
    end = "\r\n" if "\r\n" in project else "\n"
    lines[row:row] = [line + end for line in _runner_lines(runners, first.column - 1)]
    return "".join(lines)


def _runner_lines(runners: Keys, indent: int) -> Iterator[str]:
    for name, runner in runners.items():
        first, *rest = _entry(name, runner, indent)
        labels = map(text_of, [*listed(runner.get("labels")), *listed(runner.get("group"))])
        is_a_guess = runner.get("gpus") and not any(map(gpus_in, labels))
        yield first + "  # check `gpus`" * bool(is_a_guess)
        yield from rest


def _target(keys: Keys) -> Data:
    keys = _layer(keys)
    return keys["use"] if keys.keys() == {"use"} else keys


def _layer(keys: Keys, **replaced: Data) -> Keys:
    keys = {key: value for key, value in (keys | replaced).items() if value not in ([], {})}
    for key in keys.keys() & _SCRIPTS:
        keys[key] = [script["run"] if script.keys() == {"run"} else script for script in keys[key]]
    if "only" in keys:
        keys["only"] = list(map(_selector, keys["only"]))
    if "needs-on" in keys:
        keys["needs-on"] = {name: _selector(choice) for name, choice in keys["needs-on"].items()}
    return {
        key: _one(keys[key]) if key in _ONE_OR_MANY else keys[key]
        for key in sorted(keys, key=_ORDER.index)
    }


def _selector(selector: Data) -> Data:
    return (
        {axis: _one(values) for axis, values in selector.items()}
        if isinstance(selector, dict)
        else selector
    )


def _one(values: Data) -> Data:
    """A named script stays an item of a list, which is how people know steps."""
    is_one = isinstance(values, list) and len(values) == 1
    return (
        values[0]
        if is_one and not (isinstance(values[0], dict) and values[0].keys() & {"run", "uses"})
        else values
    )


def _entry(key: str, value: Data, indent: int, *, spread: bool = False) -> Iterator[str]:
    start = f"{' ' * indent}{'on' if key == 'on' else _scalar(key)}:"
    yield from _value(start, value, indent + 2, spread=spread)


def _value(start: str, value: Data, indent: int, *, spread: bool = False) -> Iterator[str]:
    margin = " " * indent
    flow = (
        _flow(value)
        if isinstance(value, dict | list) and not (spread and value) and _suits_a_line(value)
        else None
    )
    if value is None:
        yield start
    elif flow and len(start) + len(flow) < (_ROW_WIDTH if start == "  -" else _WIDTH):
        yield f"{start} {flow}"
    elif isinstance(value, dict):
        lines = [line for key, item in value.items() for line in _entry(key, item, indent)]
        yield from (
            [f"{start} {lines[0].lstrip()}", *lines[1:]] if start.endswith("-") else [start, *lines]
        )
    elif isinstance(value, list):
        yield start
        for item in value:
            yield from _value(f"{margin}-", item, indent + 2)
    elif isinstance(value, str) and _suits_a_block(value):
        is_indented = value.lstrip("\n")[0].isspace()
        yield f"{start} |" + "2" * is_indented + "-" * (not value.endswith("\n"))
        yield from (margin + line if line else "" for line in value.removesuffix("\n").split("\n"))
    else:
        yield f"{start} {_scalar(value)}"


def _suits_a_line(value: Data, depth: int = 0) -> bool:
    if isinstance(value, dict):
        is_a_step = value.keys() & {"run", "uses", "steps"}
        return (
            depth < 3
            and not is_a_step
            and all(v is not None and _suits_a_line(v, depth + 1) for v in value.values())
        )
    if isinstance(value, list):
        return all(
            _suits_a_line(item, depth + 1) and (depth or not isinstance(item, dict))
            for item in value
        )
    return not isinstance(value, str) or (
        "\n" not in value and "${{" not in value and len(value) < 80
    )


def _suits_a_block(text: str) -> bool:
    needs_quotes = _scalar(text) != text and len(text) > 30 and bool(re.search(r"""["']""", text))
    is_printable = all(line.replace("\t", "").isprintable() for line in text.split("\n"))
    return (
        bool(text.strip())
        and ("\n" in text or needs_quotes)
        and is_printable
        and not text.endswith("\n\n")
        and bool(text.split("\n")[-2 if text.endswith("\n") else -1].strip())
    )


def _flow(value: Data) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, str) and not _DURATION_OR_SIZE.fullmatch(value):
        return scalar(Evaluated(value), _PLAIN_IN_FLOW)
    return _scalar(value)


def _scalar(value: Data) -> str:
    if not isinstance(value, str):
        return "null" if value is None else scalar(value)
    if _DURATION_OR_SIZE.fullmatch(value):
        return value
    return quoted(value) if value in ("~", "<<") else scalar(Evaluated(value))

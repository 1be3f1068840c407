"""Lists the public names of the installed cclmatrix, one to a line.

At a release, run `python surface.py >surface.txt` in a copy of the stored project.
"""

import json
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from click.testing import CliRunner

from cclmatrix import cli
from cclmatrix.generated import BUILTIN_TEMPLATES
from cclmatrix.matrix.load import load_plan


def output_of(*arguments):
    result = CliRunner().invoke(cli.main, arguments)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def flags():
    for name in cli.main.list_commands(None):
        yield f"command {name}"
        for parameter in cli.main.get_command(None, name).params:
            spellings = [*parameter.opts, *parameter.secondary_opts]
            yield from (f"flag {name} {flag}" for flag in spellings if flag.startswith("-"))


def keys(path, node, definitions, seen=()):
    if (reference := node.get("$ref")) and reference not in seen:
        definition = definitions[reference.rpartition("/")[2]]
        yield from keys(path, definition, definitions, (*seen, reference))
    for name, child in node.get("properties", {}).items():
        yield f"key {path}.{name}"
        yield from keys(f"{path}.{name}", child, definitions, seen)
    inner = [node.get("items"), node.get("additionalProperties")]
    for child in [*inner, *node.get("anyOf", ()), *node.get("oneOf", ())]:
        if isinstance(child, dict):
            yield from keys(path, child, definitions, seen)


def json_fields(path, value):
    if isinstance(value, list):
        for item in value:
            yield from json_fields(path, item)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield f"json {path}.{name}"
            yield from json_fields(f"{path}.{name}", item)


def template_fields(path, value):
    """Every attribute of the plan's records, since a template may read any of them."""
    if isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from template_fields(path, item)
    elif type(value).__module__.startswith("cclmatrix."):
        for name in dir(value):
            if not name.startswith("_"):
                yield f"field {path}.{name}"
                if name not in ("jobs", "groups"):
                    yield from template_fields(f"{path}.{name}", getattr(value, name))


def templates():
    for path in BUILTIN_TEMPLATES.glob("*.*"):
        yield f"template {path.name}"
        for block in re.findall(r"<% block (\w+)", path.read_text()):
            yield f"block {path.name} {block}"


def sessions():
    listing = subprocess.check_output(
        [sys.executable, "-m", "nox", "--list", "--json", "-k", "_ or not _"]
    )
    return (f"session {session['session']}" for session in json.loads(listing))


def surface():
    plan = load_plan(Path.cwd())
    names = {*flags(), *templates(), *sessions(), *json_fields("list", output_of("list", "--json"))}
    names |= {*template_fields("plan", plan), *template_fields("job", plan.jobs)}
    for kind in ("project", "workflow"):
        schema = output_of("schema", kind)
        names |= set(keys(kind, schema, schema["$defs"]))
    return names


if __name__ == "__main__":
    print("\n".join(sorted(surface())))

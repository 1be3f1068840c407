"""What GitHub's runner gives a step: default variables, and files such as `GITHUB_ENV`."""

from __future__ import annotations

_OF_GITHUB = (
    "actor base_ref event_name head_ref ref ref_name ref_type repository repository_owner "
    "run_attempt run_id run_number server_url sha workflow workspace"
)
# Each value of an expression that a step also has as a variable.
DEFAULT_VARIABLES: dict[tuple[str, ...], str] = {
    **{("github", name): f"GITHUB_{name.upper()}" for name in _OF_GITHUB.split()},
    **{("runner", name): f"RUNNER_{name.upper()}" for name in ("arch", "name", "os", "temp")},
}


def read_assignments(text: str) -> dict[str, str]:
    """Reads `NAME=value` and `NAME<<END` entries. Raises `ValueError` where GitHub would fail."""
    values = {}
    lines = iter(text.split("\n"))
    for line in filter(None, lines):
        name, equals, value = line.partition("=")
        if "<<" in name:
            name, _, end = line.partition("<<")
            body = []
            while (following := next(lines, None)) != end:
                if following is None:
                    raise ValueError(f"lacks the line '{end}' that ends the value of {name}")
                body.append(following)
            value = "\n".join(body)
        elif not equals or not name:
            raise ValueError(f"has the line '{line}', which is not NAME=value")
        values[name] = value
    return values


def assignment(name: str, value: str) -> str:
    end = "END"
    while end in value:
        end += "_"
    return f"{name}<<{end}\n{value}\n{end}\n"

"""Programs that sign in with the OIDC token by themselves when they are given no credentials."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Program:
    command: str  # a pattern
    flags: str  # those that bring credentials, or make them needless
    variables: str  # likewise


_PROGRAMS = (
    Program(
        command=r"uv publish",
        flags="-t --token -u --username -p --password --keyring-provider --index --publish-url "
        "--trusted-publishing --dry-run",
        variables="UV_PUBLISH_TOKEN UV_PUBLISH_USERNAME UV_PUBLISH_PASSWORD UV_PUBLISH_INDEX "
        "UV_PUBLISH_URL UV_KEYRING_PROVIDER",
    ),
    Program(
        command=r"twine upload",
        flags="-p --password -r --repository --repository-url --config-file",
        variables="TWINE_PASSWORD TWINE_REPOSITORY TWINE_REPOSITORY_URL",
    ),
    Program(
        command=r"cosign (?:sign|attest)(?:-blob)?",
        flags="--key --sk --identity-token",
        variables="COSIGN_KEY COSIGN_IDENTITY_TOKEN SIGSTORE_ID_TOKEN",
    ),
    Program(
        command=r"sigstore(?: --?[\w-]+)* (?:sign|attest)",
        flags="--identity-token",
        variables="SIGSTORE_IDENTITY_TOKEN",
    ),
)
_CALLS = {
    program: re.compile(rf"(?<![\w-])({program.command})(?![\w-])([^\n;&|]{{0,1000}})")
    for program in _PROGRAMS
}
_QUOTED_OR_PRINTED = re.compile(r"""["'`]$|\b(?:echo|printf)\b[^;&|]*$""")
# Arguments that a variable holds may be any flag: "$@", "${args[@]}" or $FLAGS.
_HIDDEN_FLAGS = re.compile(r"\$@|\[@\]|\$[\w{ .]*(?:args|flags|opts|options)\b", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class BareCall:
    """A call that shows no credentials. The environment may still hold them."""

    words: str
    variables: frozenset[str]


def bare_calls(script: str) -> Iterator[BareCall]:
    for program, pattern in _CALLS.items():
        variables = program.variables.split()
        for match in pattern.finditer(script):
            words, arguments = match.groups()
            before = script[max(match.start() - 200, 0) : match.start()].rpartition("\n")[2]
            given = {argument.partition("=")[0] for argument in arguments.split()}
            if not (
                given.intersection([*program.flags.split(), "-h", "--help"])
                or _HIDDEN_FLAGS.search(arguments)
                or _QUOTED_OR_PRINTED.search(before)
                or any(name in script for name in (*variables, ".pypirc"))
            ):
                yield BareCall(words=words, variables=frozenset(map(str.lower, variables)))
                break

"""What a script's text shows of its use of the OIDC token."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

_VARIABLE = r"ACTIONS_ID_TOKEN_REQUEST_(?:URL|TOKEN)"
_COMMENT = re.compile(r"^[ \t]*(?:#|//).*|[ \t]#[ \t].*", re.MULTILINE)
_READS = re.compile(rf"""(?:\$\{{?|\$env:|env\.|[\[(]["']){_VARIABLE}|\bgetIDToken\(""")
_ONLY_SHOWS_OR_PASSES = re.compile(rf"""^\s*(?:echo|printf)\b|{_VARIABLE}["']?=""")
_CHECKS_FIRST = re.compile(
    rf"""-[nzv] +["'${{]*{_VARIABLE}|{_VARIABLE}:?[-+]|\bif\b.*{_VARIABLE}"""
)
_THEN_GIVES_UP = re.compile(rf"{_VARIABLE}(?:(?!\bfi\b|\belse\b).){{0,400}}?\bexit 1", re.DOTALL)
_REQUESTS = re.compile(
    r"\b(?:npm|pnpm|yarn npm) publish\b[^\n;&|]{0,200}--provenance(?![= ]false)"
    r"|(?i:NPM_CONFIG_PROVENANCE)=true +p?npm publish\b"
    r"|\buv publish\b[^\n;&|]{0,200}--trusted-publishing[= ]always"
    r"|\bcclmatrix doctor\b[^\n;&|]{0,200}--oidc"
)
# Programs that take the token by themselves when it is there, or that run scripts of their own.
_MAY_REQUEST = re.compile(
    r"oidc|id.?token|publish|release|deploy|\bsign\b|cosign|sigstore|attest|twine"
    r"|\bgem push|\bdepot\b|\bchainctl\b|\bmake\b|\bjust\b|\b(?:npm|pnpm|bun) run|\byarn\b|\bnpx\b"
)
_BRANCHES = re.compile(
    r"^[ \t]*(?:case |def |(?:async )?function |elif |\w+ ?\(\) *\{)", re.MULTILINE
)
_SCRIPT_FILE = re.compile(r"(?<![\w./-])[\w./-]+\.(?:sh|bash|py|ps1|[cm]?js)\b|(?<!\S)\./[\w./-]+")
_COMMAND_STARTS = re.compile(
    r"""(?:^|[;&|(]|\b(?:bash|sh|source|python[\d.]*|node|pwsh|sudo|exec|then|do|uv run)|^\s*\.)"""
    r"""(?: +-\w+)*[ \t"']*$"""
)
_WORKSPACE = re.compile(r"""\$\{?GITHUB_WORKSPACE\}?"?/|\$\{\{ *github\.workspace *\}\}"?/""")


@dataclass(frozen=True, kw_only=True)
class ScriptUse:
    requires: str = ""  # the words that cannot work without a token
    bare_calls: tuple[CallWithoutCredentials, ...] = ()
    npm_publish: str | None = None  # the arguments of one that leaves provenance to its settings
    may_use: bool = False
    branches: bool = False  # it has functions or cases, any of which may go unused
    files: Mapping[str, bool]  # the scripts that it names, and whether it plainly runs each


def without_comments(script: str) -> str:
    """With continued lines joined, too."""
    return _COMMENT.sub("", script).replace("\\\n", " ")


@lru_cache(maxsize=4096)
def read_script(script: str) -> ScriptUse:
    script = without_comments(script)
    may_use = bool(_MAY_REQUEST.search(script.lower()))
    return ScriptUse(
        requires=_requirement(script),
        bare_calls=tuple(bare_calls(script)) if may_use else (),
        npm_publish=_npm_publish(script) if may_use else None,
        may_use=may_use,
        branches=bool(_BRANCHES.search(script)),
        files=dict(sorted(_files(_WORKSPACE.sub("./", script)))),
    )


def _npm_publish(script: str) -> str | None:
    match = re.search(r"\bp?npm publish\b([^\n;&|]{0,200})", script)
    return match[1] if match and not re.search("provenance|--dry-run", match[1]) else None


def _files(script: str) -> Iterator[tuple[str, bool]]:
    for match in _SCRIPT_FILE.finditer(script):
        before = script[max(match.start() - 80, 0) : match.start()].rpartition("\n")[2]
        yield match[0], bool(_COMMAND_STARTS.search(before))


def _requirement(script: str) -> str:
    if match := _REQUESTS.search(script):
        return f"runs `{match[0]}`"
    if "ID_TOKEN" not in script and "getIDToken" not in script:
        return ""
    lines = [line[:1000] for line in script.splitlines() if _READS.search(line)]
    if any(map(_CHECKS_FIRST.search, lines)) and not _THEN_GIVES_UP.search(script):
        return ""
    for line in lines:
        if "curl" in line or not _ONLY_SHOWS_OR_PASSES.search(line):
            variable = re.search(_VARIABLE, line)
            return f"reads {variable[0]}" if variable else "calls getIDToken()"
    return ""


@dataclass(frozen=True, kw_only=True)
class OidcProgram:
    command: str  # a pattern
    flags: str  # those that bring credentials, or make them needless
    variables: str  # likewise


_PROGRAMS = (
    OidcProgram(
        command=r"uv publish",
        flags="-t --token -u --username -p --password --keyring-provider --index --publish-url "
        "--trusted-publishing --dry-run",
        variables="UV_PUBLISH_TOKEN UV_PUBLISH_USERNAME UV_PUBLISH_PASSWORD UV_PUBLISH_INDEX "
        "UV_PUBLISH_URL UV_KEYRING_PROVIDER",
    ),
    OidcProgram(
        command=r"twine upload",
        flags="-p --password -r --repository --repository-url --config-file",
        variables="TWINE_PASSWORD TWINE_REPOSITORY TWINE_REPOSITORY_URL",
    ),
    OidcProgram(
        command=r"cosign (?:sign|attest)(?:-blob)?",
        flags="--key --sk --identity-token",
        variables="COSIGN_KEY COSIGN_IDENTITY_TOKEN SIGSTORE_ID_TOKEN",
    ),
    OidcProgram(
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
class CallWithoutCredentials:
    """A call that shows no credentials. The environment may still hold them."""

    words: str
    variables: frozenset[str]


def bare_calls(script: str) -> Iterator[CallWithoutCredentials]:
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
                yield CallWithoutCredentials(
                    words=words, variables=frozenset(map(str.lower, variables))
                )
                break

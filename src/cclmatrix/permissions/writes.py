"""The commands in a script that write to GitHub, and the scopes that each one takes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from cclmatrix.errors import Place
from cclmatrix.expressions.evaluate import Context, interpolate
from cclmatrix.expressions.values import (
    Uncertainty,
    Value,
    as_written,
    either,
    options_of,
    uncertainty_of,
)
from cclmatrix.permissions.credentials import GIT, GITHUB_REGISTRY, is_job_token, login
from cclmatrix.permissions.needs import Hop, Necessity, Need, Needs
from cclmatrix.permissions.scripts import without_comments
from cclmatrix.permissions.table import as_given

# Issues and pull requests share their comments and labels, and either scope may write those.
_EITHER = ("issues", "pull-requests")
_GH_COMMANDS = {
    r"release (?:create|upload|edit|delete|delete-asset)|pr merge": ("contents",),
    r"issue (?:create|delete|pin|unpin)": ("issues",),
    r"pr (?:create|close|reopen|ready|review)": ("pull-requests",),
    r"(?:issue|pr) (?:comment|edit|lock|unlock)|issue (?:close|reopen)": _EITHER,
    r"label (?:create|edit|delete|clone)": _EITHER,
    r"workflow (?:run|enable|disable)|run (?:cancel|rerun|delete)|cache delete": ("actions",),
}
# For `gh api`. The first that matches the path decides.
_API_PATHS = {
    r"/actions/(?:runs|jobs|workflows|caches|artifacts)": ("actions",),
    r"/pulls/.*/merge|/releases|/git/|/contents/|/merges|/dispatches": ("contents",),
    r"/pulls": ("pull-requests",),
    r"/issues/|/labels|/milestones": _EITHER,
    r"/issues": ("issues",),
    r"/statuses/": ("statuses",),
    r"/check-runs": ("checks",),
    r"/deployments": ("deployments",),
}
# For actions/github-script.
_OCTOKIT_METHODS = {
    r"issues\.create": ("issues",),
    r"issues\.(?:update|lock|unlock|(?:create|update|delete|add|remove|set)[A-Z]\w+)": _EITHER,
    r"reactions\.createForIssue(?:Comment)?": _EITHER,
    r"pulls\.merge|git\.(?:create|update|delete)\w+": ("contents",),
    r"repos\.(?:(?:create|update|delete|upload)Release\w*|createDispatchEvent)": ("contents",),
    r"pulls\.(?:update|(?:create|dismiss|submit)\w*|requestReviewers)": ("pull-requests",),
    r"repos\.createCommitStatus": ("statuses",),
    r"repos\.createDeployment(?:Status)?": ("deployments",),
    r"checks\.(?:create|update)": ("checks",),
    r"actions\.(?:createWorkflowDispatch|(?:cancel|reRun|delete)(?:Work|Art|Act)\w+)": ("actions",),
}

_HEREDOC = re.compile(r"""<<-? *['"]?(\w+)['"]?.*\n(?:(?!\s*\1$).*\n){0,500}\s*\1$""", re.M)
_COMMAND = re.compile(
    r"(?P<before>(?:^|[;&|(])[ \t]*(?:(?:if|!|then|do|else|sudo|time|xargs)[ \t]+){0,3})"
    r"(?P<program>gh|git|docker|podman|buildah|helm|oras) +(?P<arguments>[^\n;&|]{0,2000})"
    r"(?=(?P<fallback>\|\|(?! *(?:exit|\{|\()))?)",
    re.MULTILINE,
)
_API_METHOD = re.compile(r"""(?:-X|--method)[= ]*["']?(\w+)""")
_API_BODY = re.compile(r" (?:-[fF]|--field|--raw-field|--input)[ =]")
_PUSHES_AN_IMAGE = re.compile(r"(?:image |manifest )?push |buildx imagetools create |.* --push\b")
_EXPRESSION = re.compile(r"\$\{\{.{0,200}?\}\}")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_STARTS_WITH_A_VARIABLE = re.compile(r"""[ =]["']?\$""")
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export |local )?(\w+)=["']?([^\s"'(]+)["']?$""", re.M)
_SETS_GH_TOKEN = re.compile(r"\b(?:GH|GITHUB)_TOKEN=|\bgh auth login\b")
_SETS_GIT_CREDENTIALS = re.compile(
    r"\bgit (?:-C \S+ )?(?:clone|init|remote (?:add|set-url))\b|\bgh (?:auth setup-git|repo clone)"
    r"|extraheader|insteadOf|credential\.helper|GIT_ASKPASS|GIT_SSH|\.netrc"
)


@dataclass(frozen=True, kw_only=True)
class _Write:
    words: str  # for a message
    scopes: tuple[str, ...]  # any one of them is enough
    login: str | None = None  # the service whose saved login it uses; None takes a token
    tolerated: bool = False  # the script goes on when it fails
    image: str = ""  # the arguments that name what is pushed


@dataclass(frozen=True, kw_only=True)
class _Login:
    service: str
    command: str = ""  # the line that holds the registry and the password


def shell_needs(script: str, place: Place, context: Context) -> Needs:
    env = {"env": as_given(context.get("env"))}
    token = interpolate("${{ env.GH_TOKEN || env.GITHUB_TOKEN }}", env)
    needs: list[Need] = []
    for each in _shell_writes(script):
        if isinstance(each, _Login):
            needs += _login(each, place, context)
        elif each.login == GITHUB_REGISTRY:
            needs += _needs(each, place, _names_the_registry(each.image, context))
        else:
            needs += _needs(each, place, each.login == GIT or is_job_token(token))
    return Needs(tuple(needs))


def octokit_needs(script: str, place: Place, token: Value) -> Needs:
    own = is_job_token(token)
    return Needs(
        tuple(need for each in _octokit_writes(script) for need in _needs(each, place, own))
    )


def may_write(script: str) -> bool:
    return bool(_shell_writes(script))


def _needs(write: _Write, place: Place, applies: Value) -> Iterator[Need]:
    necessity = Necessity.REQUIRED if applies is True else Necessity.POSSIBLE
    for scope in write.scopes if applies is not False else ():
        yield Need(
            scope=scope,
            level="write",
            chain=(Hop(place=place, text=f"the script runs `{write.words}`"),),
            necessity=Necessity.OPTIONAL if write.tolerated else necessity,
            any_of=write.scopes,
            login=write.login,
        )


def _login(each: _Login, place: Place, context: Context) -> Iterator[Need]:
    registry = each.service == GIT or _names_the_registry(each.command, context)
    verdicts = [is_job_token(value) for value in _values_in(each.command, context)]
    own = True if True in verdicts else next(filter(None, verdicts), False)
    if registry is not False:
        necessity = Necessity.REQUIRED if registry is True else Necessity.POSSIBLE
        yield login(each.service, own, place, necessity)


def _names_the_registry(command: str, context: Context) -> Value:
    """True, False, or either where a variable that we cannot see may hold the name."""
    values = [v for v in _values_in(command, context) if is_job_token(v) is not True]
    options = [option for value in values for option in options_of(value)]
    if GITHUB_REGISTRY in " ".join([command, *map(as_written, options)]):
        return True
    may_be_hidden = uncertainty_of(*options) and _STARTS_WITH_A_VARIABLE.search(command)
    return either(Uncertainty.HIDDEN) if may_be_hidden else False


def _values_in(command: str, context: Context) -> list[Value]:
    """Of its expressions, and of the variables that it reads."""
    variables = (f"${{{{ env.{name} }}}}" for name in _VARIABLE.findall(command))
    return [interpolate(each, context) for each in (*_EXPRESSION.findall(command), *variables)]


@lru_cache(maxsize=4096)
def _shell_writes(script: str) -> tuple[_Write | _Login, ...]:
    script = _HEREDOC.sub("", without_comments(script))
    found: list[_Write | _Login] = []
    if _SETS_GIT_CREDENTIALS.search(script):
        found.append(_Login(service=GIT))
    assigned = dict(_ASSIGNMENT.findall(script))
    for match in _COMMAND.finditer(script):
        program = match["program"]
        arguments = _VARIABLE.sub(lambda m: assigned.get(m[1], m[0]), match["arguments"].strip())
        line = script[script.rfind("\n", 0, match.start() + 1) + 1 : match.end()]
        if re.match(r"(?:registry )?login\b", arguments):
            found.append(_Login(service=GITHUB_REGISTRY, command=line))
        elif _is_quoted(line[: line.rfind(match["arguments"])]) or "--dry-run" in arguments:
            continue
        elif program == "gh" and _SETS_GH_TOKEN.search(script):
            continue  # the step's `env` does not say which token it is
        elif write := _write(program, arguments):
            tolerated = bool(match["fallback"]) or "if" in match["before"] or "set +e" in script
            found.append(replace(write, tolerated=tolerated))
    return tuple(found)


def _is_quoted(start_of_line: str) -> bool:
    text = start_of_line.rpartition("$(")[2]
    return text.count('"') % 2 == 1 or text.count("'") % 2 == 1


def _write(program: str, arguments: str) -> _Write | None:
    if program == "gh":
        return _gh_write(arguments)
    if program == "git":
        # A push to another remote, or to a URL, brings its own credentials.
        if match := re.match(r"push(?: +-\S+)*(?: +origin\b| *$)", arguments):
            return _Write(words=f"git {match[0].strip()}", scopes=("contents",), login=GIT)
    elif _PUSHES_AN_IMAGE.match(arguments):
        words = f"{program} {arguments.split()[0]}"
        return _Write(words=words, scopes=("packages",), login=GITHUB_REGISTRY, image=arguments)
    return None


def _gh_write(arguments: str) -> _Write | None:
    for command, scopes in _GH_COMMANDS.items():
        if match := re.match(rf"(?:{command})(?!\S)", arguments):
            return _Write(words=f"gh {match[0]}", scopes=scopes)
    method = _API_METHOD.search(arguments)
    writes = method[1].upper() != "GET" if method else _API_BODY.search(arguments)
    path = re.search(r"repos/(?:\$\{\{.*?\}\}|\S)+", arguments)
    if not (arguments.startswith("api ") and writes and path):
        return None
    for pattern, scopes in _API_PATHS.items():
        if match := re.search(pattern, path[0]):
            return _Write(words=f"gh api ...{match[0]}", scopes=scopes)
    return None


def _octokit_writes(script: str) -> Iterator[_Write]:
    """Of an actions/github-script step, whose client is named `github`."""
    script = without_comments(script)
    tolerated = bool(re.search(r"\bcatch\b", script))
    for method, scopes in _OCTOKIT_METHODS.items():
        if match := re.search(rf"\bgithub\.(?:rest\.)?({method})\(", script):
            yield _Write(words=match[1], scopes=scopes, tolerated=tolerated)

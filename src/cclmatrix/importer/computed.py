"""Learn the outputs of a job whose script only picks values by event, as `set-matrix` jobs do.

The script runs in bash's restricted mode, in an empty folder, with a few programs that only filter
text. There it cannot start anything else or write anywhere else. One that tries is not computed.
"""

from __future__ import annotations

import re
import shlex
import shutil
import tempfile
from functools import lru_cache
from pathlib import Path

from cclmatrix import process
from cclmatrix.errors import CclmatrixError
from cclmatrix.expressions.evaluate import Context, interpolate
from cclmatrix.expressions.functions import from_data
from cclmatrix.expressions.syntax import Tree, parse_template
from cclmatrix.expressions.values import as_text, member
from cclmatrix.gha.step_files import read_assignments
from cclmatrix.importer import rewrite
from cclmatrix.importer.rewrite import Data, Keys, NotImportable, listed, mapping, text_of
from cclmatrix.importer.runs import verdict
from cclmatrix.importer.shelltext import Quoting, quoting_of

_FILTERS = ("cat", "cut", "grep", "head", "jq", "paste", "tail", "tr")
_DISABLED_BUILTINS = ". builtin command eval exec fc hash history kill source trap enable"
# What the sample runs vary. A ref may only be tested, since no sample stands for every name.
_SAMPLED = {("github", "event_name"), ("github", "event", "action")}
_SAMPLED_AS_A_TEST = {
    *(("github", name) for name in ("ref", "ref_name", "ref_type")),
    *(("github", "event", "pull_request", name) for name in ("draft", "labels")),
}
_REDIRECTION = re.compile(
    r""">>? *(?P<q>["']?)(?P<file>\$\{?GITHUB_OUTPUT\}?|/dev/null|\w[\w.-]*)(?P=q)(?![\w/$])"""
)
_READS_A_FILE = re.compile(r"(?<!<)<(?![<(])")
_VARIES = re.compile(
    r"\$\{?(?:GITHUB_(?!OUTPUT|EVENT_NAME)|RUNNER_|S?RANDOM|EPOCH|HOSTNAME)\w*|%\("
)
_STAND_INS = {
    # The one thing that a matrix can also ask of git.
    "git": 'case "$#$1$2" in 2rev-parseHEAD:*) echo "{tree:${2#HEAD:}}" ;; *) echo git >&9 ;; esac',
    "mv": 'case "$#$1$2" in 2*/*|2-*) ;; 2*) exec MV -- "$1" "$2" ;; esac; echo mv >&9',
}


def outputs_of(job: Keys, context: Context) -> Keys:
    """Raises `NotImportable` with the reason why only a real run can tell them."""
    if job.keys() & {"uses", "strategy"}:
        raise NotImportable("is computed by another workflow or by a matrix")
    env = _evaluated_env(job, context)
    steps: Keys = {}
    for step in map(mapping, listed(job.get("steps"))):
        if text_of(step.get("uses")).startswith("actions/checkout@"):
            continue
        if "run" not in step or not text_of(step.get("shell", "bash")).startswith(("bash", "sh")):
            raise NotImportable("is computed by an action or a program")
        inner = {**context, "success()": True, "env": from_data(env), "steps": from_data(steps)}
        _check_sampled(rewrite.condition_of(step), is_a_test=True)
        if verdict(step, inner):
            variables = {**env, **_evaluated_env(step, inner)}
            variables["GITHUB_EVENT_NAME"] = str(member(context["github"], "event_name"))
            written = _run(_evaluated(step["run"], inner), tuple(variables.items()))
            steps[text_of(step.get("id"))] = {"outputs": written}
    inner = {**context, "env": from_data(env), "steps": from_data(steps)}
    return {name: _evaluated(value, inner) for name, value in mapping(job.get("outputs")).items()}


def _evaluated_env(owner: Keys, context: Context) -> dict[str, str]:
    return {name: _evaluated(value, context) for name, value in mapping(owner.get("env")).items()}


def _evaluated(data: Data, context: Context) -> str:
    text = ""
    for part in parse_template(text_of(data)):
        if isinstance(part, str):
            text += part
            continue
        value = interpolate(rewrite.joined([part]), context)
        _check_sampled(part, is_a_test=isinstance(value, bool))
        if not isinstance(value := as_text(value), str):
            raise NotImportable(f"depends on {rewrite.unparse(part)}")
        text += value
    return text


def _check_sampled(tree: Tree, *, is_a_test: bool) -> None:
    for path in sorted(rewrite.paths_in(tree)):
        sampled = path in _SAMPLED or (is_a_test and path in _SAMPLED_AS_A_TEST)
        if not sampled and path[0] not in ("env", "steps"):
            raise NotImportable(f"depends on {'.'.join(path)}")


@lru_cache(maxsize=256)
def _run(script: str, variables: tuple[tuple[str, str], ...]) -> dict[str, str]:
    script, files = _with_descriptors(script)
    with tempfile.TemporaryDirectory(prefix="cclmatrix-import-") as name:
        folder = Path(name)
        programs, work = _programs(folder / "bin"), folder / "work"
        work.mkdir()
        opened = " ".join(f"{number}>>{shlex.quote(file)}" for file, number in files.items())
        (folder / "script").write_text(
            f"exec 9>>../refused {opened}\n"
            'command_not_found_handle() { echo "$1" >&9; return 127; }\n'
            f"enable -n {_DISABLED_BUILTINS}\nset -er\n{script}\n",
            encoding="utf-8",
        )
        env = {k: v for k, v in variables if not re.match(r"BASH|LD_|ENV$|SHELLOPTS$", k)}
        try:
            command = [shutil.which("bash") or "bash", "--noprofile", "--norc", "../script"]
            result = process.capture(command, cwd=work, env={**env, "PATH": programs}, timeout=20)
            refused = (folder / "refused").read_text("utf-8").split()
        except CclmatrixError as error:
            raise NotImportable(f"is computed by a script, and {error}") from None
        if refused:
            lacking = ", which is not installed here" * (refused[0] in _FILTERS)
            raise NotImportable(f"is computed by a script that runs `{refused[0]}`{lacking}")
        if result.returncode or re.search(r": restricted|No such file|not open", result.stderr):
            raise NotImportable("is computed by a script that needs more than the event")
        output = folder / "output"
        try:
            return read_assignments(output.read_text("utf-8") if output.exists() else "")
        except ValueError as error:
            raise NotImportable(f"is computed by a script whose output {error}") from None


def _with_descriptors(script: str) -> tuple[str, dict[str, int]]:
    """Restricted bash opens no file for writing, so the few that we allow are opened for it."""
    quoting = quoting_of(script)
    for match in _VARIES.finditer(script):
        if quoting[match.start()] is not Quoting.COMMENT:
            raise NotImportable(f"depends on {match[0].strip('${')}")
    if any(quoting[match.start()] is Quoting.NONE for match in _READS_A_FILE.finditer(script)):
        raise NotImportable("is computed from a file")
    files: dict[str, int] = {}

    def replace(match: re.Match[str]) -> str:
        if quoting[match.start()] is not Quoting.NONE:
            return match[0]
        file = "../output" if "GITHUB_OUTPUT" in match["file"] else match["file"]
        return f">&{files.setdefault(file, 10 + len(files))}"

    return _REDIRECTION.sub(replace, script), files


def _programs(folder: Path) -> str:
    folder.mkdir()
    for name in _FILTERS:
        if found := shutil.which(name):
            (folder / name).symlink_to(found)
    for name, body in _STAND_INS.items():
        body = body.replace("MV", shlex.quote(shutil.which("mv") or "false"))
        (folder / name).write_text(f"#!/bin/sh\n{body}\n", encoding="utf-8")
        (folder / name).chmod(0o755)
    return str(folder)

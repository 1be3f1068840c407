"""Turn the expressions in a job's steps into variables, so that all its rows share one script."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Collection, Mapping

from cclmatrix.expressions.syntax import Constant, Lookup, Operation, Tree, parse_template, subtrees
from cclmatrix.gha.step_files import DEFAULT_VARIABLES
from cclmatrix.importer import rewrite
from cclmatrix.importer.rewrite import (
    Data,
    KeyPath,
    Keys,
    NotImportable,
    knowing,
    lookup,
    mapping,
    path_of,
    paths_in,
    rewritten,
    text_of,
    transformed,
    tree_of,
)
from cclmatrix.importer.rows import OldRow
from cclmatrix.importer.shelltext import Quoting, is_plain_in, quoting_of
from cclmatrix.matrix.plan import SCRIPTS_STEP

MATRIX_PREFIX = "MATRIX_"

_PREFIXES = {"matrix": MATRIX_PREFIX, "inputs": "INPUT_", "secrets": "SECRET_", "vars": "VAR_"}
_SLOT = "\0"  # stands for an expression while a script's quoting is read
# Where the shell reads the text before it expands variables: in a name, or in a {1..9} range.
_BEFORE_EXPANSION = re.compile(r"(\$(\{[#!]?)?\w*|\{\w*\.\.)\0|\0\.\.|^\s*\w*\0\w*=")
_COMMAND_START = re.compile(r"(^|[;&|(]|\b(then|do|else))\s*(\w+=\S*\s+)*$")


class StaysRaw(Exception):
    """A script holds an expression for which no variable can stand."""


class RowVariables:
    """Collects the `env` of one row. `aliases` maps matrix keys to variables that every job has."""

    def __init__(
        self, row: OldRow, rows: list[OldRow], env: Keys, aliases: Mapping[str, str]
    ) -> None:
        self._row, self.rows, self._aliases = row, rows, aliases
        self._declared = env
        self.env: Keys = row.bound(env)
        self.script_ids: Collection[str] = ()
        self._words = "\n".join(rewrite.strings([row.keys.get("steps"), row.keys.get("with")]))
        self._step_names = {
            n for s in rewrite.listed(row.keys.get("steps")) for n in mapping(mapping(s).get("env"))
        }

    def copy(self) -> RowVariables:
        other = copy.copy(self)
        other.env = dict(self.env)
        return other

    def script(self, text: str, own_env: Keys, *, is_shell: bool) -> str:
        """`text` with variables for its expressions. Some of those join `own_env`."""
        text = text_of(
            rewritten(f"{_SLOT}{text}{_SLOT}", self._same_in_every_row(keep=self._aliases))
        )[1:-1]
        parts = parse_template(text)
        probe = "".join(part if isinstance(part, str) else _SLOT for part in parts)
        quoting = quoting_of(probe)
        result, at = "", 0
        for part in parts:
            if isinstance(part, str):
                result, at = result + part, at + len(part)
                continue
            here = quoting[at] if is_shell else Quoting.LITERAL
            result += self._in_script(part, probe[:at], probe[at + 1 :], here, own_env, text)
            at += 1
        return re.sub(r"""(?<=[\s=])''("\$\{?\w+\}?")''(?!\S)""", r"\1", result)

    def for_script(self, data: Data) -> Data:
        """A value that is evaluated while the scripts run."""
        tree = transformed(tree_of(data), self._same_in_every_row())
        parts = rewrite.pieces(tree)
        return rewrite.joined(
            p if isinstance(p, str) else self._lowered(p, self._script_sees) for p in parts
        )

    def script_condition(self, condition: Tree) -> Tree:
        return self._condition(transformed(condition, self._same_in_every_row()), self._script_sees)

    def raw_step(self, step: Keys) -> Keys:
        """The step, reading its row through `env`, and scripts' outputs from our own step."""
        step = mapping(rewritten(rewritten(step, self._same_in_every_row()), self._script_outputs))
        if self._row.why_unknown:  # the generated job has the same `matrix`
            return step
        result = {}
        for key, value in step.items():
            if key in ("run", "with", "env", "name", "working-directory"):
                result[key] = self._raw_value(value)
            elif key == "if":
                condition = self._condition(rewrite.condition_of(step), _is_not_the_matrix)
                result |= rewrite.with_condition({}, condition)
            else:
                result[key] = self._row.bound(value)
        return result

    def changes_during_the_job(self, tree: Tree) -> bool:
        return rewrite.calls(tree) or any(
            path[0] in ("env", "job")
            or (path[0] == "steps" and "".join(path[1:2]) in self.script_ids)
            for path in paths_in(tree)
        )

    def _in_script(
        self, tree: Tree, before: str, after: str, quoting: Quoting, own_env: Keys, script: str
    ) -> str:
        left, right = before.rpartition("\n")[2], after.partition("\n")[0]
        continued = before.removesuffix(left).endswith("\\\n")
        near = f"{left.replace(_SLOT, '-')}{_SLOT}{right.replace(_SLOT, '-')}"
        if quoting is not Quoting.SINGLE and _BEFORE_EXPANSION.search(near):
            quoting = Quoting.LITERAL
        starts = bool(_COMMAND_START.search(left))

        def is_plain(row: OldRow) -> bool:
            texts = [
                p for p in rewrite.pieces(self._value_in(row, tree, own_env)) if isinstance(p, str)
            ]
            splits = (
                quoting is Quoting.NONE
                and re.search(r"(^|\s)\w+=\S*$", left)
                and re.search(r"\s", "".join(texts))
            )
            return not splits and all(is_plain_in(quoting, t, starts_command=starts) for t in texts)

        value = self._value_in(self._row, tree, own_env)
        is_a_line = quoting is Quoting.NONE and not (continued or left.strip() or right.strip())
        if is_a_line and (paths_in(value) or not all(map(is_plain, self.rows))):
            return f'eval "${self._name_in_script(tree, own_env, script)}"'
        if quoting is Quoting.LITERAL or not is_plain(self._row):
            parts = rewrite.pieces(value)
            names = (
                rewrite.unparse(part)[4:]
                for part in subtrees(tree)
                if path_of(part)[:1] == ("env",)
            )
            may_change = "GITHUB_ENV" in self._words and any(
                self._is_assigned(n) and n not in own_env for n in names
            )
            if (
                may_change
                or parts == [tree]
                or (quoting is Quoting.LITERAL and not all(isinstance(p, str) for p in parts))
            ):
                raise StaysRaw
            return "".join(
                p
                if isinstance(p, str)
                else self._in_script(p, before, after, quoting, own_env, script)
                for p in parts
            )
        name = self._name_in_script(tree, own_env, script)
        may_be_unset = path_of(tree)[:1] == ("env",) and name not in {**self.env, **own_env}
        if may_be_unset and re.search(r"\bset +-\w*u|nounset", script):
            name += ":-"
        needs_braces = re.match(r"[\w\[]", after) or name.endswith(":-")
        reference = f"${{{name}}}" if needs_braces else f"${name}"
        return f"""'"{reference}"'""" if quoting is Quoting.SINGLE else reference

    def _value_in(self, row: OldRow, tree: Tree, own_env: Keys) -> Tree:
        """As it is when the job starts."""
        env = {**self._declared, **own_env}
        fixed: dict[KeyPath, Data] = {("env", name.lower()): value for name, value in env.items()}
        matrix: dict[KeyPath, Data] = {
            ("env", _variable_name(("matrix", key)).lower()): value
            for key, value in row.values.items()
        }
        tree = transformed(transformed(tree, knowing(fixed)), knowing({**matrix, **fixed}))
        return transformed(tree, row.matrix)

    def _name_in_script(self, tree: Tree, own_env: Keys, script: str) -> str:
        path = path_of(tree)
        assert isinstance(tree, Lookup) or not path
        if isinstance(tree, Lookup) and len(path) == len(tree.keys) + 1 == 2:
            if path in DEFAULT_VARIABLES:
                return DEFAULT_VARIABLES[path]
            if path[0] == "matrix" and path[1] in self._aliases:
                return self._aliases[path[1]]
            typed = rewrite.unparse(tree).removeprefix("env.")
            name = next((n for n in (*own_env, *self.env) if n.lower() == path[1]), typed)
            # The expression has the value from before the script, whatever the script assigns.
            if (
                path[0] == "env"
                and name.isidentifier()
                and not re.search(rf"(?<![\w-])({name}\+?=|(for|read|unset) {name}\b)", script)
            ):
                return name
        if not self.changes_during_the_job(tree):
            return self._job_variable(tree)
        # One of a script's own variables cannot read another.
        own = knowing({("env", name.lower()): value for name, value in own_env.items()})
        value = text_of(rewritten(self.for_script(rewrite.joined([tree])), own))
        name = _unused_name(_name_for(tree), value, {**self.env, **own_env})
        own_env[name] = value
        return name

    def _job_variable(self, tree: Tree, name: str | None = None) -> str:
        written = rewrite.joined([tree])
        for declared, value in self._declared.items():
            same = isinstance(value, str) and tree_of(value) == tree
            if same and not self._is_assigned(declared) and declared not in self._step_names:
                return declared
        value = self._row.bound(written)
        name = _unused_name(name or _name_for(tree), value, self.env)
        self.env[name] = value
        return name

    def _is_assigned(self, name: str) -> bool:
        return bool(re.search(rf"(?<![\w-]){re.escape(name)}(\+?=|<<)", self._words))

    def _same_in_every_row(self, keep: Collection[str] = ()) -> rewrite.Replace:
        def replace(tree: Lookup) -> Tree | None:
            if tree.base != "matrix" or "".join(path_of(tree)[1:]) in keep:
                return None
            values = {row.matrix(tree) for row in self.rows}
            return values.pop() if len(values) == 1 else None

        return replace

    def _script_sees(self, tree: Tree) -> bool:
        return not rewrite.calls(tree, ["hashfiles"]) and all(
            map(self._script_sees_path, paths_in(tree))
        )

    def _script_sees_path(self, path: KeyPath) -> bool:
        is_own_step = path[0] == "steps" and "".join(path[1:2]) in self.script_ids
        is_given = (
            path in DEFAULT_VARIABLES
            or path[:2] == ("github", "event")
            or path == ("job", "status")
        )
        return (
            is_own_step
            or path[0] == "env"
            or (is_given and path[:3] != ("github", "event", "inputs"))
        )

    def _lowered(self, tree: Tree, sees: Callable[[Tree], bool]) -> Tree:
        if sees(tree):
            return tree
        reads_only_the_row = self._reads_only_the_row(tree)
        if isinstance(tree, Operation) and (
            self.changes_during_the_job(tree)
            or (sees is _is_not_the_matrix and not reads_only_the_row)
        ):
            if tree.name in ("&&", "!") and len(tree.arguments) > 1:
                tests = (self._condition(part, sees) for part in tree.arguments[:-1])
                return Operation(tree.name, (*tests, self._lowered(tree.arguments[-1], sees)))
            return Operation(tree.name, tuple(self._lowered(part, sees) for part in tree.arguments))
        if self.changes_during_the_job(tree) or (
            sees is _is_not_the_matrix and not reads_only_the_row
        ):
            return transformed(tree, self._row.matrix)
        if (
            any(not isinstance(self._row_value(row, tree), str | None) for row in self.rows)
            and sees is _is_not_the_matrix
        ):
            return transformed(tree, self._row.matrix)  # it is not text
        return lookup("env", self._job_variable(tree))

    def _condition(self, tree: Tree, sees: Callable[[Tree], bool]) -> Tree:
        if sees(tree) or not isinstance(tree, Operation | Lookup):
            return tree
        if isinstance(tree, Operation) and tree.name in ("&&", "||", "!"):
            return Operation(
                tree.name, tuple(self._condition(part, sees) for part in tree.arguments)
            )
        reads_only_the_row = self._reads_only_the_row(tree)
        looked_up = [
            part for part in getattr(tree, "arguments", [tree]) if not isinstance(part, Constant)
        ]
        compares_text = reads_only_the_row and all(
            isinstance(part, Lookup) and isinstance(self._row_value(row, part), str | None)
            for part in looked_up
            for row in self.rows
        )
        if (
            compares_text
            or self.changes_during_the_job(tree)
            or (sees is _is_not_the_matrix and not reads_only_the_row)
        ):
            if isinstance(tree, Lookup):
                return self._lowered(tree, sees)
            return Operation(tree.name, tuple(self._lowered(part, sees) for part in tree.arguments))
        # A variable is text, and 'false' is true. So the variable holds the answer.
        is_boolean = isinstance(tree, Operation) or all(
            isinstance(self._row_value(row, tree), bool) for row in self.rows
        )
        answer = (
            tree
            if is_boolean and not rewrite.calls(tree, ["hashfiles", "fromjson", "format"])
            else Operation("!", (Operation("!", (tree,)),))
        )
        return rewrite.equals(
            lookup("env", self._job_variable(answer, f"IF_{_name_for(tree)}")), "true"
        )

    def _reads_only_the_row(self, tree: Tree) -> bool:
        return not self._row.why_unknown and all(path[0] == "matrix" for path in paths_in(tree))

    def _row_value(self, row: OldRow, tree: Tree) -> Data:
        return row.bound(rewrite.joined([tree]))

    def _raw_value(self, data: Data) -> Data:
        if isinstance(data, dict):
            return {key: self._raw_value(value) for key, value in data.items()}
        if not isinstance(data, str) or "${{" not in data:
            return self._row.bound(data)
        parts = rewrite.pieces(tree_of(data))
        return text_of(
            self._row.bound(
                rewrite.joined(
                    p if isinstance(p, str) else self._lowered(p, _is_not_the_matrix) for p in parts
                )
            )
        )

    def _script_outputs(self, tree: Lookup) -> Tree | None:
        path = path_of(tree)
        if path[0] != "steps" or "".join(path[1:2]) not in self.script_ids:
            return None
        if len(path) != (4 if path[2:3] == ("outputs",) else 3):
            raise NotImportable(f"a step reads all of {'.'.join(path)}")
        return lookup(
            "steps", SCRIPTS_STEP, "outputs", "--".join(path[1:]).replace("--outputs", "", 1)
        )


def env_entry(value: Data, inputs: Collection[str]) -> Data:
    """A variable's value as the matrix writes it."""
    if rewrite.is_constant(value):
        return value if type(value) is int else text_of(value)
    tree = tree_of(value)
    path = path_of(tree) if len(path_of(tree)) == len(getattr(tree, "keys", ())) + 1 else ()
    name = rewrite.unparse(tree).rpartition(".")[2]
    if path == ("github", "token"):
        return {"secret": "GITHUB_TOKEN"}
    if path[:-1] in (("secrets",), ("vars",)) and name.isidentifier():
        return {path[0].removesuffix("s"): name}
    if path[:-1] in (("inputs",), ("github", "event", "inputs")):
        return {"input": next((each for each in inputs if each.lower() == path[-1]), name)}
    return {"expression": rewrite.unparse(tree)}


def _is_not_the_matrix(tree: Tree) -> bool:
    return all(path[0] != "matrix" for path in paths_in(tree))


def _name_for(tree: Tree) -> str:
    paths = [path_of(part) for part in subtrees(tree) if path_of(part)]
    name = _variable_name(paths[0]) if paths else "VALUE"
    return name if isinstance(tree, Lookup) else f"{name.removeprefix(MATRIX_PREFIX)}_VALUE"


def _variable_name(path: KeyPath) -> str:
    """A prefix keeps it apart from the variables that programs read, such as CUDA_VERSION."""
    path = path[2:] if path[:3] == ("github", "event", "inputs") else path
    words = [word for word in path[1:] if word not in ("outputs", "event")] or ["ALL"]
    prefix = _PREFIXES.get(path[0], "RUN_" if path[0] == "github" else f"{path[0]}_")
    return re.sub(r"\W", "_", prefix + "_".join(words), flags=re.ASCII).upper()


def _unused_name(name: str, value: Data, env: Keys) -> str:
    names = (name if number == 1 else f"{name}_{number}" for number in range(1, len(env) + 2))
    return next(each for each in names if each not in env or env[each] == value)

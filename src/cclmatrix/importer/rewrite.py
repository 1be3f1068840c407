"""Rewrite the expressions in a workflow: put in what is known, and simplify what that decides."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from cclmatrix import yamlfile
from cclmatrix.errors import Place
from cclmatrix.expressions.evaluate import interpolate, value_of
from cclmatrix.expressions.syntax import (
    STATUS_FUNCTIONS,
    UNREADABLE,
    Constant,
    Lookup,
    Operation,
    Tree,
    parse_condition,
    parse_template,
    subtrees,
)
from cclmatrix.expressions.values import as_text, truth

# A piece of a workflow as plain Python. Users' files may hold any shape at any place.
Data = Any
Keys = dict[str, Any]
KeyPath = tuple[str, ...]  # `needs.a.result` is ("needs", "a", "result")
Replace = Callable[[Lookup], Tree | None]

TRUE, FALSE = Constant(True), Constant(False)

_PRECEDENCE = {"||": 1, "&&": 2, "==": 3, "!=": 3, "<": 4, "<=": 4, ">": 4, ">=": 4}
_SPELLING = {n.lower(): n for n in ("startsWith", "endsWith", "fromJSON", "toJSON", "hashFiles")}


class NotImportable(Exception):
    """Why a job cannot be a stage, or a workflow cannot be a matrix file."""


def data_of(node: yamlfile.Node) -> Data:
    """Scalars are typed as GitHub types them, so a bare 3.10 is 3.1."""
    if isinstance(node, yamlfile.Mapping):
        return {key: data_of(value) for key, value in node.values.items()}
    if isinstance(node, yamlfile.Sequence):
        return [data_of(item) for item in node.items]
    return node.text if "${{" in node.text else plain(value_of(node, {}))


def node_of(data: Data) -> yamlfile.Node:
    place = Place("")
    if isinstance(data, dict):
        values = {key: node_of(value) for key, value in data.items()}
        return yamlfile.Mapping(place, False, values, dict.fromkeys(values, place))
    if isinstance(data, list):
        return yamlfile.Sequence(place, False, [node_of(item) for item in data])
    return yamlfile.Scalar(place, text_of(data), '"' if isinstance(data, str) else "")


def plain(value: Data) -> Data:
    """The evaluator's numbers are all floats. Whole ones become ints."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
    return int(value) if is_whole else value


def text_of(data: Data) -> str:
    return str(data) if type(data) is int else str(as_text(data))


def mapping(data: Data) -> Keys:
    return data if isinstance(data, dict) else {}


def listed(data: Data) -> list[Data]:
    return data if isinstance(data, list) else [] if data is None else [data]


def strings(data: Data) -> Iterator[str]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from strings(item)
    elif isinstance(data, str):
        yield data


def is_constant(data: Data) -> bool:
    return not any("${{" in text for text in strings(data))


def unparse(tree: Tree, around: int = 0) -> str:
    """The source of `tree`, where the operator around it has the precedence `around`."""
    if isinstance(tree, Constant):
        if isinstance(tree.value, str):
            return "'" + tree.value.replace("'", "''") + "'"
        return "null" if tree.value is None else text_of(tree.value)
    if isinstance(tree, Lookup):
        base = tree.base if isinstance(tree.base, str) else unparse(tree.base, 9)
        return base + "".join(map(_unparse_key, tree.keys))
    if tree.name == "!":
        return f"!{unparse(tree.arguments[0], 8)}" if around < 9 else f"({unparse(tree)})"
    if own := _PRECEDENCE.get(tree.name):
        # An `&&` inside an `||` needs no brackets, but people write them.
        source = f" {tree.name} ".join(unparse(part, max(own, 2)) for part in tree.arguments)
        return f"({source})" if own <= around else source
    return f"{_SPELLING.get(tree.name, tree.name)}({', '.join(map(unparse, tree.arguments))})"


def _unparse_key(key: Tree | None) -> str:
    if isinstance(key, Constant) and re.fullmatch(r"[A-Za-z_][\w-]*", str(key.value), re.ASCII):
        return f".{key.value}" if isinstance(key.value, str) else f"[{unparse(key)}]"
    return ".*" if key is None else f"[{unparse(key)}]"


def lookup(context: str, *keys: str) -> Lookup:
    return Lookup(context, tuple(map(Constant, keys)))


def path_of(tree: Tree) -> KeyPath:
    """A lookup's context and keys in lower case, up to the first key that is computed."""
    if not isinstance(tree, Lookup) or not isinstance(tree.base, str):
        return ()
    path = [tree.base]
    for key in tree.keys:
        if not isinstance(key, Constant):
            break
        path.append(text_of(key.value).lower())
    return tuple(path)


def paths_in(tree: Tree) -> set[KeyPath]:
    return set(filter(None, map(path_of, subtrees(tree))))


def calls(tree: Tree, names: Iterable[str] = STATUS_FUNCTIONS) -> bool:
    return any(isinstance(part, Operation) and part.name in names for part in subtrees(tree))


def paths_read_by(data: Data) -> set[KeyPath]:
    found: set[KeyPath] = set()
    rewritten(data, lambda tree: found.add(path_of(tree)))
    return found - {()}


def tree_of(data: Data) -> Tree:
    """One expression with the value of `data`."""
    if isinstance(data, dict | list):
        if not is_constant(data):
            raise NotImportable("it uses a whole list or mapping that holds expressions")
        return Operation("fromjson", (Constant(json.dumps(data)),))
    if not isinstance(data, str) or "${{" not in data:
        return Constant(float(data) if type(data) is int else data)
    parts = parse_template(data)
    trees = [part for part in parts if not isinstance(part, str)]
    if len(trees) == 1 and data.startswith("${{") and data.rstrip().endswith("}}"):
        return trees[0]
    slots = (f"{{{index}}}" for index in range(len(trees)))
    pattern = (
        re.sub("[{}]", r"\g<0>\g<0>", p) if isinstance(p, str) else next(slots) for p in parts
    )
    return Operation("format", (Constant("".join(pattern)), *trees))


def data_from(tree: Tree) -> Data:
    """The reverse of `tree_of`."""
    if _is_known(tree) and is_constant(known := _known_data(tree)):
        return known
    return joined(pieces(tree))


def pieces(tree: Tree) -> list[str | Tree]:
    """The text that `tree` gives, as literal parts and the expressions between them."""
    if isinstance(tree, Constant) and "${{" not in text_of(tree.value):
        return [text_of(tree.value)]
    if isinstance(tree, Operation) and tree.name == "format":
        pattern, *arguments = tree.arguments
        if isinstance(pattern, Constant) and "${{{{" not in text_of(pattern.value):
            slots = {f"{{{index}}}": pieces(each) for index, each in enumerate(arguments)}
            slots |= {"{{": ["{"], "}}": ["}"]}
            parts = re.split(r"(\{\{|\}\}|\{\d+\})", text_of(pattern.value))
            return [piece for part in parts if part for piece in slots.get(part, [part])]
    return [tree]


def joined(parts: Iterable[str | Tree]) -> str:
    return "".join(p if isinstance(p, str) else f"${{{{ {unparse(p)} }}}}" for p in parts)


def condition_of(owner: Keys) -> Tree:
    """The `if` of a job or a step."""
    source = owner.get("if")
    if source is None or source == "":
        return TRUE
    if not isinstance(source, str):
        return Constant(bool(source))
    parts = parse_condition(source)
    return parts[0] if len(parts) == 1 and not isinstance(parts[0], str) else tree_of(source)


def with_condition(owner: Keys, condition: Tree) -> Keys:
    if condition == TRUE:
        return {key: value for key, value in owner.items() if key != "if"}
    source = unparse(condition)
    return {
        **owner,
        "if": f"${{{{ {source} }}}}" if source[0] == "!" or condition == FALSE else source,
    }


def operands(tree: Tree, operator: str) -> list[Tree]:
    if isinstance(tree, Operation) and tree.name == operator:
        return [each for part in tree.arguments for each in operands(part, operator)]
    return [tree]


def all_of(*conditions: Tree) -> Tree:
    return _as_condition(Operation("&&", conditions))


def any_of(*conditions: Tree) -> Tree:
    return _as_condition(Operation("||", conditions))


def negation(condition: Tree) -> Tree:
    return _fold(Operation("!", (condition,)))


def equals(left: Tree, text: str) -> Tree:
    return Operation("==", (left, Constant(text)))


def _as_condition(tree: Tree) -> Tree:
    """Where only the truth counts, a constant operand either decides or can go."""
    if isinstance(tree, Constant):
        return Constant(truth(tree.value) is True)
    if not isinstance(tree, Operation) or tree.name not in ("&&", "||"):
        return tree
    decides, neutral = (FALSE, TRUE) if tree.name == "&&" else (TRUE, FALSE)
    parts = [each for part in tree.arguments for each in operands(_as_condition(part), tree.name)]
    parts = [part for part in dict.fromkeys(parts) if part != neutral]
    if decides in parts:
        # A status function switches off the implied `success()`, even where it decides nothing.
        return Operation("always") if decides == TRUE and calls(tree) else decides
    return Operation(tree.name, tuple(parts)) if len(parts) > 1 else next(iter(parts), neutral)


def transformed(tree: Tree, replace: Replace) -> Tree:
    """`tree` with each lookup that `replace` knows replaced, and then simplified."""
    if tree == UNREADABLE:
        raise NotImportable("it holds an expression that is not valid")
    if isinstance(tree, Operation):
        return _fold(Operation(tree.name, tuple(transformed(a, replace) for a in tree.arguments)))
    if isinstance(tree, Constant):
        return tree
    keys = tuple(key and transformed(key, replace) for key in tree.keys)
    if isinstance(tree.base, str):
        return replace(Lookup(tree.base, keys)) or Lookup(tree.base, keys)
    base = transformed(tree.base, replace)
    return _member(_known_data(base), keys) if _is_known(base) else Lookup(base, keys)


def rewritten(data: Data, replace: Replace) -> Data:
    if isinstance(data, list):
        return [rewritten(item, replace) for item in data]
    if isinstance(data, dict):
        result = {k: v if k == "if" else rewritten(v, replace) for k, v in data.items()}
        if "if" in data:
            return with_condition(result, _as_condition(transformed(condition_of(data), replace)))
        return result
    if isinstance(data, str) and "${{" in data:
        return data_from(transformed(tree_of(data), replace))
    return data


def knowing(values: Mapping[KeyPath, Data]) -> Replace:
    """Replaces each lookup at or below one of the paths."""

    def replace(tree: Lookup) -> Tree | None:
        path = path_of(tree)
        for length in range(len(path), 0, -1):
            if path[:length] in values:
                return _member(values[path[:length]], tree.keys[length - 1 :])
        return None

    return replace


def _member(data: Data, keys: tuple[Tree | None, ...]) -> Tree:
    for index, key in enumerate(keys):
        if not isinstance(key, Constant) or (isinstance(data, str) and "${{" in data):
            return Lookup(tree_of(data), keys[index:])
        members = enumerate(data) if isinstance(data, list) else mapping(data).items()
        data = {str(name).lower(): item for name, item in members}.get(text_of(key.value).lower())
    return tree_of(data)


def _is_known(tree: Tree) -> bool:
    if not isinstance(tree, Operation) or tree.name != "fromjson" or len(tree.arguments) != 1:
        return isinstance(tree, Constant)
    try:
        return isinstance(tree.arguments[0], Constant) and _known_data(tree) is not None
    except ValueError:
        return False


def _known_data(tree: Tree) -> Data:
    """JSON is read here, and not by the evaluator, so that keys keep their letter case."""
    if isinstance(tree, Operation):
        return plain(json.loads(text_of(_known_data(tree.arguments[0]))))
    assert isinstance(tree, Constant)
    return plain(tree.value)


def _fold(tree: Operation) -> Tree:
    if tree.name in ("&&", "||"):
        *leading, last = tree.arguments
        kept: list[Tree] = []
        for part in leading:
            if not isinstance(part, Constant):
                kept.append(part)
            elif truth(part.value) is (tree.name == "||"):
                last = part
                break
        if last == TRUE and tree.name == "||" and calls(tree) and not any(map(calls, kept)):
            return Operation("always")
        return Operation(tree.name, (*kept, last)) if kept else last
    if paths_in(tree) or calls(tree, (*STATUS_FUNCTIONS, "hashfiles")):
        return tree
    value = interpolate(f"${{{{ {unparse(tree)} }}}}", {})
    return Constant(value) if isinstance(value, bool | float | str | None) else tree

"""YAML as a checked tree of nodes that know their file and line. No object is ever built from a tag."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from splatapp.core.errors import InputError

_LARGEST_FILE, _MOST_NODES, _DEEPEST = 1 << 20, 100_000, 32
_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_TAG + name for name in ("map", "seq", "str", "int", "float", "bool", "null", "timestamp", "merge")}
_DIGITS = "[0-9]+(?:_[0-9]+)*"
# PyYAML's own pattern takes 1e-4 for text, 010 for 8 and 1:30 for 90.
_NUMBER = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?$")


class _Loader(yaml.SafeLoader):
    pass


class _Dumper(yaml.SafeDumper):
    """Quotes any text that `_Loader` would take for a number."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


for _kind in (_Loader, _Dumper):
    _kind.add_implicit_resolver(_TAG + "float", _NUMBER, list("-+.0123456789"))


def read_nodes(path: Path) -> Node | None:
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    if len(content) > _LARGEST_FILE:
        raise InputError(f"{path}: over 1 MB, so this is not a config file.")
    return parse_nodes(content, str(path))


def parse_nodes(content: bytes | str, source: str) -> Node | None:
    try:
        loader = _Loader(content)
        loader.name = source
        root = loader.get_single_node()
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        advice = " Use spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        if error.problem_mark and "\xa0" in (error.problem_mark.buffer or ""):
            advice += " It has no-break spaces, as text from a web page may. Type ordinary ones."
        raise InputError(f"{source}{line}: not valid YAML: {error.problem}.{advice}") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{source}: not valid YAML in UTF-8: {str(error).splitlines()[0]}.") from None
    if root is not None:
        _check(root, source)
    return root


def _check(root: Node, source: str) -> None:
    """Walks the tree as aliases expand it, and gives up as soon as that is too large."""
    waiting, count = [(root, 0)], 0
    while waiting:
        node, depth = waiting.pop()
        if node.tag not in _PLAIN_TAGS and node.value != "=":
            raise InputError(f"{place(node)}: the tag {node.tag.replace(_TAG, '!!')} is not allowed. Leave it out.")
        if isinstance(node, ScalarNode):
            count += len(node.value) // 100
        else:
            children = node.value if isinstance(node, SequenceNode) else [x for pair in node.value for x in pair]
            waiting += [(child, depth + 1) for child in children]
            count += len(children)
        if count > _MOST_NODES or depth > _DEEPEST:
            raise InputError(f"{source}: too large or too deep for a config once its aliases are expanded.")


def place(node: Node) -> str:
    return f"{node.start_mark.name}, line {node.start_mark.line + 1}"


def is_null(node: Node | None) -> bool:
    return node is None or node.tag == _TAG + "null"


def entries(node: Node, expected: str) -> dict[str, Node]:
    """A mapping's values by key, with those that `<<` brings in. Nothing at all counts as an empty mapping."""
    if is_null(node):
        return {}
    if not isinstance(node, MappingNode):
        raise InputError(f"{place(node)}: expected {expected}.")
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, value in node.value:
        if not isinstance(key, ScalarNode):
            raise InputError(f"{place(key)}: expected {expected}.")
        if key.value in own:
            raise InputError(f"{place(key)}: {key.value} is given twice.")
        if key.tag == _TAG + "merge":
            for other in items(value):
                merged = entries(other, expected) | merged
        else:
            own[key.value] = value
    return merged | own


def items(node: Node) -> list[Node]:
    """One value counts as a list of one."""
    return node.value if isinstance(node, SequenceNode) else [node]


def json_value(node: Node) -> Any:
    if isinstance(node, MappingNode):
        return {key: json_value(value) for key, value in entries(node, "names and values").items()}
    if isinstance(node, SequenceNode):
        return [json_value(item) for item in node.value]
    kind, text = node.tag.removeprefix(_TAG), node.value
    if kind == "null":
        return None
    if kind == "bool":
        return text.lower() in ("true", "yes", "on")
    if kind not in ("int", "float") or ":" in text:
        return text
    if not (_NUMBER.match(text) and len(text) < 400 and math.isfinite(float(text))):
        raise InputError(f"{place(node)}: {text} is not a finite decimal number. If it is text, put it in quotes.")
    return float(text) if set(text) & set(".eE") else int(text)


def dump(values: Mapping[str, Any]) -> str:
    # PyYAML writes these line breaks in a way that it reads back as spaces.
    readable = not re.search(r"\\x85|\\u202[89]", repr(values))
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=readable, width=math.inf)

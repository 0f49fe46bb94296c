"""Reads and writes YAML with ruamel.yaml, within limits on size and without tags.

Reading stops at ruamel's tree of nodes. A node keeps its file, its line and its text as typed, so an error can say
where it is, and a folder named 010 or 1.10 is not turned into a number.
"""

import io
import math
import re
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scanner import Scanner
from ruamel.yaml.tag import Tag

from splatapp.core.errors import InputError

_MAX_FILE_BYTES, _MAX_NODES, _MAX_DEPTH = 1 << 20, 100_000, 32
_TAG = "tag:yaml.org,2002:"
_DATA_TAGS = {_TAG + x for x in ("map", "seq", "str", "int", "float", "bool", "null", "timestamp", "merge")}
_DECIMAL = re.compile(r"[-+]?(\d+(_\d+)*(\.(\d+(_\d+)*)?)?|\.\d+(_\d+)*)([eE][-+]?\d+)?", re.ASCII)
_TWO_NUMBERS = re.compile(r"-?\d+,\d+([eE][-+]?\d+)?")
# ruamel takes 1:30, -_1 and 3_e5 for numbers, but in the configs of existing runs they are text.
_ONLY_LOOKS_NUMERIC = re.compile(r".*:|[-+.]_|[-+]?[\d_.]+[eE]")


class _Resolver(VersionedResolver):
    """YAML 1.1, in which `yes` and `off` are booleans, except that 09 and -.5 are numbers too."""

    processing_version = (1, 1)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is ScalarNode and implicit[0] and _DECIMAL.fullmatch(value):  # implicit[0]: it has no quotes
            return Tag(suffix=_TAG + ("float" if set(value) & set(".eE") else "int"))
        return super().resolve(kind, value, implicit)


class _Scanner(Scanner):
    """Ends a key at its colon in `{seed:[0, 1]}` and `{default:, sparse: ...}`. ruamel makes the colon part of it."""

    def scan_plain(self) -> Any:
        token, reader = super().scan_plain(), self.reader
        if self.flow_level and token.value.endswith(":") and reader.peek() in ",[]{}":
            token.value = token.value[:-1].rstrip(" \n")
            reader.pointer, reader.index, reader.column = reader.pointer - 1, reader.index - 1, reader.column - 1
        return token


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner, yaml.Resolver, yaml.version = _Scanner, _Resolver, _Resolver.processing_version
    return yaml


def read_nodes(path: Path) -> Node | None:
    """The root of a YAML file, or None if the file is empty."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    if len(content) > _MAX_FILE_BYTES:
        raise InputError(f"{path}: over 1 MB, so this is not a config file.")
    return parse_nodes(content, str(path))


def parse_nodes(content: bytes | str, source: str) -> Node | None:
    """The root of a YAML document, given as text or as UTF-8 or UTF-16. `source` names it in messages."""
    yaml = _yaml()
    yaml.composer.warn_double_anchors = False  # `_check` refuses them
    try:
        root = yaml.compose(content)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        advice = " Use spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        if error.problem_mark and "\xa0" in error.problem_mark.buffer:
            advice += " It has no-break spaces, as text from a web page may. Type ordinary ones."
        raise InputError(f"{source}{line}: not valid YAML: {error.problem}.{advice}") from None
    except (YAMLError, RecursionError, ValueError, OverflowError, AssertionError) as error:
        raise InputError(f"{source}: not valid YAML in UTF-8: {str(error).splitlines()[0]}.") from None
    if root is not None:
        _check(root, source)
    return root


def _check(root: Node, source: str) -> None:
    """Refuses tags, redefined anchors, and a tree that is too large once its aliases are expanded."""
    waiting, count = [(root, 0)], 0
    anchors: dict[str, Node] = {}
    while waiting:
        node, depth = waiting.pop()
        node.start_mark.name = source  # ruamel knows the name only of a file that it reads itself
        if (tag := str(node.tag)) not in _DATA_TAGS and node.value != "=":  # a bare = gets a tag of its own
            raise InputError(f"{place(node)}: the tag {tag.replace(_TAG, '!!')} is not allowed. Leave it out.")
        if node.anchor and anchors.setdefault(node.anchor, node) is not node:
            raise InputError(f"{place(anchors[node.anchor])}: the anchor &{node.anchor} is defined twice. Rename one.")
        if isinstance(node, ScalarNode):
            count += len(node.value) // 100
        else:
            children = node.value if isinstance(node, SequenceNode) else [x for pair in node.value for x in pair]
            _refuse_split_number(node, source)
            waiting += [(child, depth + 1) for child in children]
            count += len(children)
        if count > _MAX_NODES or depth > _MAX_DEPTH:
            raise InputError(f"{source}: too large or too deep for a config once its aliases are expanded.")


def _refuse_split_number(node: Node, source: str) -> None:
    """Inside brackets, the comma of 1,500 or 0,5 ends a value. That is meant in [0,1,2], but not in [1,500, 3,000]."""
    if isinstance(node, MappingNode):
        neighbours = [(value, key) for (_, value), (key, after) in pairwise(node.value) if is_null(after)]
    else:
        neighbours = list(pairwise(node.value))
    touching = [(a, b) for a, b in neighbours if b.start_mark.index == a.end_mark.index + 1]
    for a, b in touching:
        text = f"{a.value},{b.value}" if isinstance(a, ScalarNode) and isinstance(b, ScalarNode) else ""
        has_quotes = a.start_mark.index + len(text) != b.end_mark.index
        if has_quotes or not _TWO_NUMBERS.fullmatch(text):
            continue
        # A list that has a space after some commas is only sloppy, unless every one of its numbers has a partner.
        in_pairs = len(touching) < len(neighbours) and 2 * len(touching) == len(node.value)
        grouped = len(touching) < len(neighbours) and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text)
        if isinstance(node, MappingNode) or in_pairs or grouped or re.match(r"0\d\d", b.value):
            raise InputError(
                f"{source}, line {a.start_mark.line + 1}: {text} may be one number or two. Write a number without a "
                "comma, as in 1500 or 0.5, and put a space after a comma that separates two."
            )


def place(node: Node) -> str:
    return f"{node.start_mark.name}, line {node.start_mark.line + 1}"


def is_null(node: Node | None) -> bool:
    return node is None or node.tag == _TAG + "null"


def entries(node: Node, expected: str) -> dict[str, Node]:
    """A mapping's values by key, with those that `<<` merges in. Null counts as an empty mapping.

    ruamel's constructor is not used for this: it misses a duplicate key beside a `<<`, and refuses a second `<<`.
    """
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
    """A list's items. Any other value counts as a list of one."""
    return node.value if isinstance(node, SequenceNode) else [node]


def json_value(node: Node) -> Any:
    """A plugin's option as plain data. Numbers are decimal, so 010 is ten; dates, `y` and `n` are text."""
    if isinstance(node, MappingNode):
        return {key: json_value(value) for key, value in entries(node, "names and values").items()}
    if isinstance(node, SequenceNode):
        return [json_value(item) for item in node.value]
    kind, text = str(node.tag).removeprefix(_TAG), node.value
    if kind == "null":
        return None
    if kind == "bool" and len(text) > 1:
        return text.lower() in ("true", "yes", "on")
    is_decimal = _DECIMAL.fullmatch(text)
    if kind not in ("int", "float") or (not is_decimal and _ONLY_LOOKS_NUMERIC.match(text)):
        return text
    if not (is_decimal and len(text) < 400 and math.isfinite(float(text))):
        raise InputError(f"{place(node)}: {text} is not a finite decimal number. If it is text, put it in quotes.")
    return float(text) if set(text) & set(".eE") else int(text)


def dump(values: Mapping[str, Any]) -> str:
    """Block YAML 1.1 with the keys in the order given, and no line folded."""
    yaml, stream = _yaml(), io.StringIO()
    yaml.default_flow_style, yaml.width = False, _MAX_FILE_BYTES
    yaml.representer.sort_base_mapping_type_on_output = False
    # Unless they are escaped, these line breaks are written in a way that reads back as spaces.
    yaml.allow_unicode = not re.search(r"\\x85|\\u202[89]", repr(values))
    yaml.dump(values, stream)
    return stream.getvalue().removeprefix("%YAML 1.1\n---\n")

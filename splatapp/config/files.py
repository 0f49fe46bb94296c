"""Reads layers of options from YAML files, `--set` and Python keywords, and writes a config as YAML."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import MappingNode, Node, ScalarNode

from splatapp.config.layers import NESTED, Options, merge_options, stack_options, unknown_option
from splatapp.config.options import SCHEMA_VERSION, Config, stored_name
from splatapp.config.plugins import OBJECT, split_plugin
from splatapp.config.yaml_nodes import dump, entries, is_null, items, json_value, parse_nodes, place, read_nodes
from splatapp.core.errors import InputError
from splatapp.system.shell import quoted

__all__ = ["Options", "keyword_options", "merge_options", "parse_assignments", "read_options", "to_yaml"]

EXPECTED = "lines of `option: value`, such as `steps: 2000`"
_PATH_OPTIONS = ("capture", "init", "common_mask")
_MAX_EXTENDS_DEPTH = 32


class ConfigFile(NamedTuple):
    """What a file says, including what it inherits through `extends`."""

    options: Options
    sweep: Node | None  # the value of its `sweep` key


class ConfigReader:
    """Reads config files and the files that they extend. Each is parsed once, however many others extend it."""

    def __init__(self) -> None:
        self._read: dict[str, ConfigFile] = {}
        self._reading: dict[str, Path] = {}  # the chain of `extends` that is being followed

    def file(self, path: Path) -> ConfigFile:
        identity = os.path.realpath(path)
        if identity in self._reading or len(self._reading) > _MAX_EXTENDS_DEPTH:
            chain = " -> ".join(file.name for file in (*self._reading.values(), path))
            raise InputError(f"{path}: extends forms a cycle, or too long a chain: {chain}. Remove one link.")
        if identity not in self._read:
            self._reading[identity] = path
            self._read[identity] = self._parse(path)
            del self._reading[identity]
        return self._read[identity]

    def _parse(self, path: Path) -> ConfigFile:
        root = read_nodes(path)
        if not isinstance(root, MappingNode):
            raise InputError(f"{path}: expected {EXPECTED}.")
        nodes = entries(root, EXPECTED)
        if (version := nodes.pop("schema_version", None)) and version.value != str(SCHEMA_VERSION):
            raise InputError(f"{path}: schema_version {json_value(version)} is unknown to this splatapp. Upgrade it.")
        own = nodes.pop("sweep", None)
        options, inherited = self.section(nodes, str(path))
        sweep = own or inherited
        return ConfigFile(options, None if is_null(sweep) else sweep)

    def section(self, nodes: Mapping[str, Node], source: str) -> ConfigFile:
        """The options in `nodes`, stacked on those of the files that its `extends` key names."""
        named = [] if is_null(nodes.get("extends")) else items(nodes["extends"])
        parents = [self._parent(node) for node in named]
        own = [_option(key, node) for key, node in nodes.items() if key != "extends"]
        options = stack_options(*(parent.options for parent in parents), _one_layer(source, own))
        return ConfigFile(options, next((parent.sweep for parent in reversed(parents) if parent.sweep), None))

    def _parent(self, node: Node) -> ConfigFile:
        if not isinstance(node, ScalarNode):
            raise InputError(f"{place(node)}: extends takes a file, or a list of files.")
        path = _absolute(node.value, Path(node.start_mark.name).parent, f"{place(node)}: extends")
        if not path.is_file():
            raise InputError(f"{place(node)}: extends names {path}, but there is no such file.")
        return self.file(path)


def read_options(path: Path) -> Options:
    """A YAML file's options, with those that it inherits. Paths are relative to the file that states them."""
    options, sweep = ConfigReader().file(path)
    if sweep:
        raise InputError(f"{path}: this is a sweep of several runs. Start it with: splat sweep {quoted(path)}")
    return options


def parse_assignments(assignments: Iterable[str]) -> Options:
    """The layer that `--set KEY=VALUE` arguments make. Paths are relative to the working folder."""
    layers = []
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set {assignment}: expected KEY=VALUE, such as --set sh_degree=2.")
        name, dot, inner = key.partition(".")
        name = name.replace("-", "_")
        if name in NESTED:
            node = parse_nodes(text, f"--set {key}")
            value = _nested(inner, node and json_value(node))
        else:
            name += dot + inner
            value = None if text == "null" else _with_absolute_path(name, text, Path(), "--set")
        layers.append(Options("--set", {name: value}))
    return _one_layer("--set", layers)


def keyword_options(source: str, values: Mapping[str, Any]) -> Options:
    """The layer that the keyword arguments of the function `source` make. Paths are relative to the working folder."""
    texts = {key: os.fspath(value) for key, value in values.items() if isinstance(value, str | os.PathLike)}
    absolute = {key: _with_absolute_path(key, text, Path(), source) for key, text in texts.items()}
    return Options(source, {**values, **absolute})


def to_yaml(config: Config) -> str:
    """Every option under its stored name. `schema_version` comes first, which marks the file as a run's config."""
    return dump({"schema_version": SCHEMA_VERSION, **config.model_dump(mode="json")})


def _option(key: str, node: Node) -> Options:
    """A layer of one option. Its value stays text for `Config` to convert, since YAML would read `off` as false."""
    name, _, inner = key.partition(".")
    if name in NESTED:
        return Options(place(node), {name: _nested(inner, json_value(node))})
    if stored_name(key) not in Config.model_fields:
        raise unknown_option(place(node), key, {"extends", "sweep", "variants"} - {key})
    if not isinstance(node, ScalarNode):
        raise InputError(
            f"{place(node)}: an option takes one value, not a list or a mapping. To try several, put {key} in `sweep:`."
        )
    folder = Path(node.start_mark.name).parent
    return Options(
        place(node), {key: None if is_null(node) else _with_absolute_path(key, node.value, folder, place(node))}
    )


def _one_layer(source: str, singles: list[Options]) -> Options:
    """Joins layers of one option each. Unlike in a stack, `steps` does not unset `time_limit`, so a clash is seen."""
    values: dict[str, Any] = {}
    places = {}
    for single in singles:
        (key,) = single.values
        values[key] = stack_options(Options(source, {key: values.get(key)}), single).values[key]
        places[key] = single.source
    return Options(source, values, places)


def _nested(dotted: str, value: Any) -> Any:
    """Turns "a.b" and 1 into {"a": {"b": 1}}."""
    for key in reversed(dotted.split(".") if dotted else []):
        value = {key: value}
    return value


def _with_absolute_path(key: str, text: str, folder: Path, where: str) -> Any:
    """The value `text` of the option `key`, with any path in it made absolute from `folder`."""
    if key in _PATH_OPTIONS:
        return _absolute(text, folder, f"{where}: {key}")
    if key in NESTED.values() and not text.startswith(f"{OBJECT}:"):
        with suppress(ValueError):  # a built-in name, or a mistake for `Config` to explain
            file, name = split_plugin(text)
            return f"{_absolute(str(file), folder, f'{where}: {key}')}:{name}"
    return text


def _absolute(text: str, folder: Path, what: str) -> Path:
    """Resolves the folders in a path, so that a run is recognised from anywhere. A link at its end keeps its name."""
    if not text or "\0" in text:
        raise InputError(f"{what} is {text!r}, but it should be a path.")
    try:
        os.fsencode(text)
    except UnicodeEncodeError as error:
        raise InputError(
            f"{what} is {text!r}, which this locale's {error.encoding} cannot spell. Set PYTHONUTF8=1."
        ) from None
    path = folder / os.path.expanduser(text)  # noqa: PTH111
    return Path(os.path.realpath(path)) if path.name in ("", "..") else Path(os.path.realpath(path.parent), path.name)

"""Reads, merges and writes options, and explains what is wrong with them."""

import difflib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError

from splatapp.core.config import SCHEMA_VERSION, Config
from splatapp.core.errors import InputError

_LARGEST_FILE = 1 << 20
_ENDINGS = ("steps", "time_limit")


class Options(NamedTuple):
    """Values, and where they came from."""

    source: str
    values: Mapping[str, Any]


def read_options(path: Path) -> Options:
    """A YAML file's options. A relative `capture` is relative to the file."""
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    if len(content) > _LARGEST_FILE:
        raise InputError(f"{path}: over 1 MB, so this is not a config file.")
    values: dict[str, Any] = _parse(content, path)
    version = values.pop("schema_version", SCHEMA_VERSION)
    if str(version) != str(SCHEMA_VERSION):
        raise InputError(f"{path}: schema_version {version} is unknown to this splatapp. Upgrade it.")
    if values.get("capture") is not None:
        values["capture"] = path.parent / os.path.expanduser(values["capture"])  # noqa: PTH111
    return Options(str(path), values)


def _parse(content: bytes, path: Path) -> dict[str, str | None]:
    """Values stay as they were typed, for `Config` to convert: YAML would read 010 as 8 and `no` as false."""
    try:
        root = yaml.compose(content, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not valid YAML in UTF-8: {str(error).splitlines()[0]}.") from None
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path}: expected lines of `option: value`, such as `steps: 2000`.")
    values: dict[str, str | None] = {}
    for key, value in root.value:
        place = f"{path}, line {key.start_mark.line + 1}"
        if not (isinstance(key, yaml.ScalarNode) and isinstance(value, yaml.ScalarNode)):
            raise InputError(f"{place}: an option takes one value, not a list or a mapping.")
        if key.value in values:
            raise InputError(f"{place}: {key.value} is given twice.")
        values[key.value] = None if value.tag.endswith(":null") else value.value
    return values


def parse_assignments(assignments: Iterable[str]) -> Options:
    values: dict[str, str | None] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set {assignment}: expected KEY=VALUE, such as --set sh_degree=2.")
        values[key.replace("-", "_")] = None if value == "null" else value
    return Options("--set", values)


def merge_options(*layers: Options) -> Config:
    """Later layers win. One that says when the run ends, by steps or by time, also overrides the other way."""
    values: dict[str, Any] = {}
    for layer in layers:
        if any(layer.values.get(key) is not None for key in _ENDINGS):
            values |= dict.fromkeys(_ENDINGS)
        values |= layer.values
    sources = {key: layer.source for layer in layers for key in layer.values}
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
    cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not problem["loc"]:
        raise InputError(f"{cause}.")
    key = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        nearest = difflib.get_close_matches(key.lower(), Config.model_fields, n=1, cutoff=0)[0]
        raise InputError(f"{sources[key]}: there is no option {key!r}. Did you mean {nearest}?")
    given = "empty" if values[key] is None else repr(values[key])
    raise InputError(f"{sources[key]}: {key} is {given}, but {cause}.")


def to_yaml(config: Config) -> str:
    values = {"schema_version": SCHEMA_VERSION, **config.model_dump(mode="json")}
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)

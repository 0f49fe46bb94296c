"""Expands a sweep file into a grid. Each key under `sweep` is an axis, and each cell of the grid is one run."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import MappingNode, Node, ScalarNode, SequenceNode

from splatapp.config.files import EXPECTED, ConfigReader, Options, merge_options
from splatapp.config.layers import ENDINGS, NESTED
from splatapp.config.options import Config, stored_name
from splatapp.config.plugins import split_plugin
from splatapp.config.strategies import STRATEGIES
from splatapp.config.yaml_nodes import entries, items, json_value, place
from splatapp.core.errors import InputError
from splatapp.experiments.names import as_text, file_names, path_labels
from splatapp.system.shell import quoted

LOGS, SUMMARY, EVERY_RUN, PLOT = "logs", "results.md", "results.csv", "results.png"
BESIDE_THE_RUNS = (LOGS, SUMMARY, EVERY_RUN, PLOT)
_MOST_CELLS = 10_000


@dataclass(frozen=True)
class Cell:
    """One run of a sweep."""

    index: int
    name: str  # the name of its run folder, which is made of its values and so stays the same when an axis grows
    config: Config


@dataclass(frozen=True)
class _Choice:
    """One point on an axis: its part of a run's name, and the options that it sets."""

    label: str
    nodes: Mapping[str, Node]  # by option


def started_with(run: Path) -> Path:
    """The config file that a sweep last started this run with. Unlike the run's own, it leaves unset options unset."""
    return run.parent / LOGS / f"{run.name}.yaml"


def read_sweep(path: Path, overrides: Options) -> list[Cell]:
    """The cells of a sweep file, with `overrides` applied to each. The last axis varies fastest."""
    reader = ConfigReader()
    base, sweep = reader.file(path)
    lists = entries(sweep, "options with lists of values, such as `seed: [0, 1]`") if sweep else {}
    if not lists:
        raise InputError(
            f"{path}: nothing is swept. Add `sweep: {{seed: [0, 1]}}`, or: splat train --config {quoted(path)}"
        )
    fixed = {stored_name(key): value for key, value in overrides.values.items()}
    for key, node in lists.items():
        ends_otherwise = key in ENDINGS and any(fixed.get(ending) for ending in ENDINGS)
        if ends_otherwise or _lookup(fixed, stored_name(key)) is not _ABSENT:
            raise InputError(f"{place(node)}: {key} is swept, so {overrides.place_of(key)} cannot fix it too.")
    axes = [_axis(key, node, reader) for key, node in lists.items()]
    if (count := math.prod(map(len, axes))) > _MOST_CELLS:
        raise InputError(f"{path}: {count:,} runs are too many for one sweep, which takes {_MOST_CELLS:,}. Split it.")
    combinations = list(itertools.product(*axes))
    labels = ["_".join(choice.label for choice in choices) for choices in combinations]
    if len(set(labels)) < len(labels):
        raise InputError(f"{path}: two runs would have the same name. Rename a variant.")
    names = file_names([*labels, *BESIDE_THE_RUNS])
    cells = []
    for index, choices in enumerate(combinations):
        own = reader.section(_side_by_side(choices), str(path)).options
        config = merge_options(base, own, overrides)
        if config.capture is None:
            raise InputError(f"{path}: {names[index]} has no capture. Add `capture: FOLDER`, or --set capture=FOLDER.")
        cells.append(Cell(index, names[index], config))
    return cells


def _axis(key: str, node: Node, reader: ConfigReader) -> list[_Choice]:
    choices = _variants(node) if key == "variants" else _values(key, node, reader)
    if not choices:
        raise InputError(f"{place(node)}: {key} lists nothing, so there would be no run.")
    seen = set()
    for choice in choices:
        if choice.label in seen:
            raise InputError(f"{place(node)}: {key} lists {choice.label.removeprefix(_prefix(key))} twice.")
        seen.add(choice.label)
    return choices


def _variants(node: Node) -> list[_Choice]:
    """The `variants` axis: a mapping from names to options, or a list of mappings that each have a `name`."""
    if not isinstance(node, SequenceNode):
        named = entries(node, "names, each with its options")
        return [_Choice(name, entries(options, EXPECTED)) for name, options in named.items()]
    choices = []
    for item in node.value:
        nodes = entries(item, "a variant such as {name: sparse, max_gaussians: 20_000}")
        name = nodes.pop("name", None)
        if not isinstance(name, ScalarNode):
            raise InputError(f"{place(item)}: this variant needs a `name`.")
        choices.append(_Choice(name.value, nodes))
    return choices


def _values(key: str, node: Node, reader: ConfigReader) -> list[_Choice]:
    """The axis of one option. A capture may bring options of its own, as in {capture: garden, images: images_4}."""
    sections = [
        entries(item, EXPECTED) if key == "capture" and isinstance(item, MappingNode) else {key: item}
        for item in items(node)
    ]
    values = []
    for item, nodes in zip(items(node), sections, strict=True):
        options = reader.section(nodes, place(item)).options
        if key == "capture" and options.values.get(key) is None:
            raise InputError(f"{place(item)}: this entry names no capture. Add `capture: FOLDER`.")
        values.append(_label_value(key, item, options))
    paths = [value for value in values if isinstance(value, Path)]
    shortened = dict(zip(paths, path_labels(paths), strict=True))
    labels = [_prefix(key) + (shortened[value] if isinstance(value, Path) else as_text(value)) for value in values]
    return [_Choice(label, nodes) for label, nodes in zip(labels, sections, strict=True)]


def _prefix(key: str) -> str:
    """How the labels of an axis begin. An alias gives the stored name, so respelling an axis renames no run folder."""
    return "" if key in ("capture", "extends") else f"{stored_name(key)}-"


def _label_value(key: str, node: Node, options: Options) -> Any:
    """The value that a label shows: validated, so that 1e-4 and 0.0001 look alike, and a Path if it names a file."""
    if key == "extends":
        return Path("+".join(item.value.removesuffix(".yaml") for item in items(node)) or "none")
    if key.partition(".")[0] in NESTED:
        return json_value(node)
    value = getattr(merge_options(Options(place(node), {key: options.values[key]})), stored_name(key))
    if key in NESTED.values() and value not in (None, *STRATEGIES):
        file, name = split_plugin(value)
        return file.with_suffix("") / name
    return value


def _side_by_side(choices: Sequence[_Choice]) -> dict[str, Node]:
    """The options of one choice from each axis. No two axes may set the same option."""
    nodes: dict[str, Node] = {}
    for choice in choices:
        for key, node in choice.nodes.items():
            if key in nodes:
                raise InputError(f"{place(node)}: {key} is also set at {place(nodes[key])}. Sweep it in one place.")
            nodes[key] = node
    return nodes


_ABSENT = object()


def _lookup(values: Any, dotted: str) -> Any:
    """The value at a key such as "loss_options.weight", or `_ABSENT`."""
    for key in dotted.split("."):
        values = values.get(key, _ABSENT) if isinstance(values, Mapping) else _ABSENT
    return values

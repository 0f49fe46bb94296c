"""Groups runs that differ only in their seed, and warns of what makes their scores incomparable."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePosixPath
from statistics import fmean, stdev
from typing import Any, NamedTuple, TypeVar

from splatapp.core.progress import Warn
from splatapp.experiments.compare.entries import Entry, read_entries
from splatapp.experiments.names import as_text, printable
from splatapp.runs.inputs import recorded_digests

_Item = TypeVar("_Item")
# Runs on different captures count as one recipe even if these options differ.
_PER_CAPTURE_OPTIONS = ("capture", "images", "init", "frames", "downscale", "holdout", "steps", "max_gaussians")


class MeanStd(NamedTuple):
    mean: float
    std: float | None  # the sample's standard deviation, given two runs or more


@dataclass(frozen=True)
class Row:
    """A row of the table: one run, several seeds of one recipe, or a recipe's mean over captures."""

    name: str
    options: dict[str, Any]  # the options that differ between rows
    measures: dict[str, MeanStd]  # the measures that all of the row's runs have
    entries: list[Entry]
    overall: bool = False  # True for a mean over captures of the means over seeds


@dataclass(frozen=True)
class Comparison:
    options: list[str]
    measures: list[str]
    rows: list[Row]
    warnings: list[str]


def compare_runs(paths: Sequence[Path], warn: Warn, *, each: bool = False) -> Comparison:
    """Compares the finished runs under `paths`. Seeds of one recipe share a row, unless `each` is set."""
    entries = read_entries(paths, warn)
    keys = [key for key in _differing_options(entries) if each or key != "seed"]
    groups = _grouped(
        entries, lambda x: x.name if each else (_option_texts(x, keys), _split(x), _sizes(x), _fingerprint(x))
    )
    rows = [
        Row(_shared_name(group), {key: group[0].options.get(key) for key in keys}, _mean_std(group), group)
        for group in groups
    ]
    measures = [key for key in entries[0].measures if any(key in row.measures for row in rows)]
    return Comparison(keys, measures, rows + ([] if each else _means_over_captures(rows, keys)), _warnings(entries))


def _grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    groups: dict[Hashable, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _option_texts(item: Entry | Row, keys: Iterable[str]) -> tuple[str, ...]:
    return tuple(as_text(item.options.get(key)) for key in keys)


def _differing_options(items: Sequence[Entry] | Sequence[Row]) -> list[str]:
    keys = dict.fromkeys(key for item in items for key in item.options)
    return [key for key in keys if len({_option_texts(item, [key]) for item in items}) > 1]


def _shared_name(entries: Sequence[Entry]) -> str:
    if len(entries) == 1:
        return entries[0].name
    return _common_words([re.sub(r"[_-]?seed[_-]?\d+", "", x.name) for x in entries]) or f"{entries[0].name} ..."


def _common_words(names: Sequence[str]) -> str:
    """The whole words that all `names` begin with, or failing that, end with."""
    words = [re.split(r"([_/-])", name) for name in names]
    start, end = _common_start(words), _common_start([parts[::-1] for parts in words])[::-1]
    return "".join(start).strip("_/-") or "".join(end).strip("_/-")


def _common_start(lists: Sequence[list[str]]) -> list[str]:
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*lists, strict=False))]


def _mean_std(entries: Sequence[Entry]) -> dict[str, MeanStd]:
    found = {}
    for key in entries[0].measures:
        values = [value for entry in entries if (value := entry.measures[key]) is not None]
        if len(values) == len(entries):
            found[key] = MeanStd(fmean(values), stdev(values)) if len(values) > 1 else MeanStd(values[0], None)
    return found


def _means_over_captures(rows: Sequence[Row], keys: Sequence[str]) -> list[Row]:
    """A row of means for each recipe that was run on every capture, as benchmarks report them."""
    captures = _grouped(rows, lambda row: row.options.get("capture"))
    if len(captures) < 2:
        return []
    common = {
        key: set.intersection(*({_option_texts(row, [key]) for row in group} for group in captures)) for key in keys
    }

    def recipe(row: Row) -> Hashable:
        return tuple(
            None
            if key in _PER_CAPTURE_OPTIONS and _option_texts(row, [key]) not in common[key]
            else _option_texts(row, [key])
            for key in keys
        )

    means = []
    for group in _grouped(rows, recipe):
        if len(group) == len(captures) == len({row.options["capture"] for row in group}):
            options = {key: value for key, value in group[0].options.items() if key not in _differing_options(group)}
            measures = {
                key: MeanStd(fmean(row.measures[key].mean for row in group), None)
                for key in group[0].measures
                if all(key in row.measures for row in group)
            }
            entries = [entry for row in group for entry in row.entries]
            name = _common_words([row.name for row in group])
            means.append(
                Row(f"{name} (mean of {len(group)} captures)".lstrip(), options, measures, entries, overall=True)
            )
    return means


def _split(entry: Entry) -> Hashable:
    """Identifies the train/test split. Suffixes are dropped, since a folder such as images_4 may use others."""
    metrics = entry.run.metrics
    return metrics.train_views, tuple(PurePosixPath(view.name).with_suffix("") for view in metrics.views)


def _fingerprint(entry: Entry) -> str:
    return entry.run.metrics.capture_fingerprint


def _sizes(entry: Entry) -> tuple[tuple[int, int], ...]:
    return tuple(sorted({(view.width, view.height) for view in entry.run.metrics.views}))


def _warnings(entries: Sequence[Entry]) -> list[str]:
    captures = _grouped(entries, lambda entry: entry.options["capture"])
    found = []
    if len(captures) > 1:
        found.append(f"these runs are of {len(captures)} captures, each with its own split. Compare scores within one.")
    for group in captures:
        if pair := _differing_pair(group, _split):
            a, b = (f"{x.name} ({x.run.metrics.train_views} + {len(x.run.metrics.views)} photos)" for x in pair)
            found.append(f"different splits, so scores are not comparable: {a} and {b} hold out different photos.")
        if pair := _differing_pair([entry for entry in group if _sizes(entry)], lambda entry: _sizes(entry)[-1]):
            a, b = (f"{x.name} at {'x'.join(map(str, _sizes(x)[-1]))}" for x in pair)
            found.append(f"different photo sizes, so scores are not comparable: {a}, and {b}.")
        elif pair := _differing_pair(group, _fingerprint):
            found.append(f"the capture's photos or poses changed between {pair[0].name} and {pair[1].name}.")
        if pair := _differing_pair(group, lambda entry: _option_texts(entry, ["masks", "background"])):
            found.append(f"{pair[0].name} and {pair[1].name} are scored with different masks or backgrounds.")
    found += [text for option in ("loss", "strategy", "init") for text in _changed_input(entries, option)]
    known = [entry for entry in entries if entry.run.metrics.hardware]
    if pair := _differing_pair(known, lambda entry: as_text(entry.run.metrics.hardware.get("cpu"))):
        found.append(f"{pair[0].name} and {pair[1].name} ran on different machines, so times are not comparable.")
    return [printable(text) for text in found]


def _changed_input(entries: Sequence[Entry], option: str) -> list[str]:
    """A warning for each file that `option` names, and that had other content in one run than in another."""
    digests = {x.name: digest for x in entries if (digest := recorded_digests(x.run.folder).get(option))}
    groups = _grouped([x for x in entries if x.name in digests], lambda x: x.options[option])
    pairs = [_differing_pair(group, lambda x: digests[x.name]) for group in groups]
    return [f"{a.options[option]} changed between {a.name} and {b.name}." for a, b in filter(None, pairs)]


def _differing_pair(entries: Sequence[Entry], key: Callable[[Entry], Hashable]) -> list[Entry]:
    """Two entries whose keys differ, or none if all keys are equal."""
    groups = _grouped(entries, key)
    return [group[0] for group in groups[:2]] if len(groups) > 1 else []

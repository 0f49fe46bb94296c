"""Formats a comparison as aligned columns or Markdown, which are rounded, or as CSV or JSON, which are not."""

import csv
import io
import json
import re
import textwrap
from typing import Any, NamedTuple

from splatapp.experiments.compare.comparison import Comparison, Row
from splatapp.experiments.names import as_text, printable


class _Column(NamedTuple):
    heading: str
    digits: int
    unit: float = 1


_COLUMNS = {
    "psnr": _Column("PSNR", 2),
    "ssim": _Column("SSIM", 4),
    "lpips_vgg": _Column("LPIPS (VGG)", 4),
    "seconds": _Column("Seconds", 1),
    "steps_done": _Column("Steps done", 0),
    "gaussians": _Column("Gaussians", 0),
    "peak_memory_bytes": _Column("Memory GB", 2, 1e9),
    "peak_gpu_memory_bytes": _Column("GPU GB", 2, 1e9),
}
_ABSENT = "-"
_MOST_OPTION_COLUMNS, _WRAP = 6, 110


def as_columns(comparison: Comparison) -> str:
    lines = ["  ".join(line).rstrip() for line in _aligned(_cells(comparison), 1 + len(_option_columns(comparison)))]
    changes = [
        textwrap.fill(text, _WRAP, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)
        for text in _option_changes(comparison)
    ]
    return "\n".join(lines + _legend(comparison) + (["", *changes] if changes else []))


def as_markdown(comparison: Comparison) -> str:
    text_columns = 1 + len(_option_columns(comparison))
    heading, *body = _aligned([[_markdown_escaped(cell) for cell in line] for line in _cells(comparison)], text_columns)
    rule = ["-" * (len(cell) - 1) + ("-" if column < text_columns else ":") for column, cell in enumerate(heading)]
    notes = [*_legend(comparison), *_option_changes(comparison), *(f"Warning: {text}" for text in comparison.warnings)]
    table = "\n".join(f"| {' | '.join(line)} |" for line in (heading, rule, *body))
    return "\n\n".join([table, *map(_markdown_escaped, notes)]) + "\n"


def as_csv(comparison: Comparison) -> str:
    parts = ("mean", "std") if _has_std(comparison) else ("mean",)
    headings = [key + ("_std" if part == "std" else "") for key in comparison.measures for part in parts]
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(map(_spreadsheet_safe, ["run", *comparison.options, "runs", *headings]))
    for row in comparison.rows:
        numbers = [getattr(row.measures.get(key), part, None) for key in comparison.measures for part in parts]
        writer.writerow(
            map(_spreadsheet_safe, [row.name, *map(row.options.get, comparison.options), len(row.entries), *numbers])
        )
    return file.getvalue()


def as_json(comparison: Comparison) -> str:
    def described(row: Row) -> dict[str, Any]:
        runs = [
            {"path": str(entry.run.folder.path), "seed": entry.run.config.seed, **entry.measures}
            for entry in row.entries
        ]
        measures = {key: spread._asdict() for key, spread in row.measures.items()}
        return {"name": row.name, "options": row.options, **measures, "runs": runs}

    content = {
        "schema_version": 1,
        "rows": [described(row) for row in comparison.rows if not row.overall],
        "over_captures": [described(row) for row in comparison.rows if row.overall],
        "warnings": comparison.warnings,
    }
    return json.dumps(content, indent=2) + "\n"


def _option_columns(comparison: Comparison) -> list[str]:
    return comparison.options if len(comparison.options) <= _MOST_OPTION_COLUMNS else []


def _option_changes(comparison: Comparison) -> list[str]:
    """If too many options differ for columns, a line for each row on how it differs from the most similar above it."""
    if _option_columns(comparison) == comparison.options:
        return []
    lines, above = [], dict[str, list[str]]()
    for row in (row for row in comparison.rows if not row.overall):
        own = [f"{key}={_option(key, row.options[key])}" for key in comparison.options]
        differences = {name: [x for x in own if x not in theirs] for name, theirs in above.items()}
        nearest = min(differences, key=lambda name: len(differences[name]), default=None)
        changes = (
            own if nearest is None else [f"as {nearest}" + ", but" * bool(differences[nearest]), *differences[nearest]]
        )
        lines.append(printable(f"{row.name}: {' '.join(changes)}"))
        above[row.name] = own
    return lines


def _cells(comparison: Comparison) -> list[list[str]]:
    keys = _option_columns(comparison)
    lines = [["Run", *keys, "Runs", *(_COLUMNS[key].heading for key in comparison.measures)]]
    for row in comparison.rows:
        options = [_option(key, row.options.get(key)) for key in keys]
        lines.append([row.name, *options, str(len(row.entries)), *(_measure(key, row) for key in comparison.measures)])
    return [[printable(cell) for cell in line] for line in lines]


def _option(key: str, value: Any) -> str:
    if value is None:
        return _ABSENT
    # A whole path would crowd out the results.
    return "/".join(re.split(r"[\\/]", value)[-2:]) if key in ("loss", "strategy", "init") else as_text(value)


def _measure(key: str, row: Row) -> str:
    if key not in row.measures:
        return _ABSENT
    _, digits, unit = _COLUMNS[key]
    return " ± ".join(f"{value / unit:,.{digits}f}" for value in row.measures[key] if value is not None)


def _aligned(lines: list[list[str]], text_columns: int) -> list[list[str]]:
    """Pads the cells. The first `text_columns` are aligned left, and the numbers after them right."""
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    return [[(x.ljust if n < text_columns else x.rjust)(widths[n]) for n, x in enumerate(line)] for line in lines]


def _has_std(comparison: Comparison) -> bool:
    return any(spread.std is not None for row in comparison.rows for spread in row.measures.values())


def _legend(comparison: Comparison) -> list[str]:
    return ["Mean ± standard deviation over a row's runs, which share all but their seed."] * _has_std(comparison)


def _markdown_escaped(text: str) -> str:
    """Escapes Markdown's special characters, except for underscores within a word, which have no effect."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def _spreadsheet_safe(value: Any) -> Any:
    """Puts a quote before text that a spreadsheet would run as a formula. Some start a new cell at a semicolon."""
    if value is None or (isinstance(value, int | float) and not isinstance(value, bool)):
        return value
    return re.sub(r"""(^|;)(?=[\s"]*[=+@-])""", r"\1'", printable(as_text(value)))

"""Works out a table's layout from its first lines: where the rows start, and what their columns hold."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from splatapp.capture.text_cloud import columns
from splatapp.capture.text_cloud.cells import Dialect, find_dialect, is_comment, number, number_places, split
from splatapp.core.errors import InputError
from splatapp.core.progress import Warn

_SAMPLED_LINES, _LINES_FOR_DIALECT = 1000, 200
_ADD_HEADING = "Put a heading above the rows that names each column, such as: id x y z red green blue"

Line = tuple[int, str]  # its number in the file, and its text


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    first_line: int  # the number of the first line that is read as a row or as a count of rows
    width: int  # the cells in a row
    span: int  # the cells up to a row's last number; text after that may be of any length
    used: tuple[int, ...]  # the columns of x, y and z, and then of any colours
    heading: str = ""  # it comes again where files were joined


def find_layout(path: Path, lines: Sequence[Line], warn: Warn) -> Layout:
    sample = [line for line in lines if line[1].strip()][:_SAMPLED_LINES]
    dialect = find_dialect([text for _, text in sample[-_LINES_FOR_DIALECT:]])
    table = [(line, split(line[1], dialect.delimiter)) for line in sample]
    table = [(line, cells) for line, cells in table if any(cells) and not is_comment(line[1], dialect.delimiter)]
    shaped = [(cells, places[-1] + 1) for _, cells in table if len(places := number_places(cells)) >= 3]
    shaped = shaped or [(cells, len(cells)) for _, cells in table if len(cells) >= 3 and number_places(cells)]
    if not shaped:
        found = f", and starts with {sample[0][1][:60]!r}" if sample else ""
        raise InputError(f"{path}: it has no rows of numbers x y z{found}.\nCopy or export the point cloud again.")
    width, span = Counter((len(cells), span) for cells, span in shaped).most_common(1)[0][0]
    first = next((line[0] for line, cells in table if _starts_the_rows(cells, width)), table[0][0][0])
    above = [line for line in sample if line[0] < first and not columns.is_units_row(line[1])]
    heading = _heading(above, dialect, width)
    if heading and len(columns.named_axes(columns.heading_names(heading[1], dialect.delimiter))) == 3:
        # Whatever follows a heading is a row, even if no cell of it is a number.
        first = min([first, *(line[0] for line in above if line > heading)])
    rows = [cells[:span] for cells, own_span in shaped if own_span == span]
    values = np.array([[number(cell) for cell in cells] for cells in rows], float)  # [rows, span], NaN for text
    numeric = [place for place in range(span) if 2 * sum(number(row[place]) is not None for row in rows) >= len(rows)]
    used = _by_heading(path, heading, dialect, values, width) if heading else None
    if used is None:
        used = _by_content(path, values, numeric if len(numeric) >= 3 else list(range(span)), warn)
        if heading and not is_comment(heading[1], dialect.delimiter):
            _check_guess(path, heading, dialect, used, warn)
    counts = [line[0] for line, cells in table if line[0] < first and stated_count(cells) is not None]
    return Layout(dialect, min([first, *counts]), width, span, tuple(used), heading[1] if heading else "")


def stated_count(cells: Sequence[str]) -> int | None:
    """The count of rows on a line that holds nothing else. A spreadsheet pads it with empty cells."""
    value = None if any(cells[1:]) else number(cells[0])
    return int(value) if value is not None and value >= 0 and value.is_integer() else None


def _starts_the_rows(cells: Sequence[str], width: int) -> bool:
    """Whether a line is meant as a row, even a bad one, and not as a title."""
    places = number_places(cells)
    is_first, is_full = places[:1] == [0], len(cells) == width and all(cells)
    return (len(places) >= 2 and (is_first or len(cells) == width)) or (is_first and is_full)


def _heading(above: Sequence[Line], dialect: Dialect, width: int) -> Line | None:
    """The line above the rows that names the most axes, or else the last one with a cell for each column."""

    def rank(line: Line) -> tuple[int, bool, int]:
        names = columns.heading_names(line[1], dialect.delimiter)
        axes = len(columns.named_axes(names))
        fits = len(names) == width and sum(map(bool, names)) >= 2
        return axes * (axes == 3 or fits), fits, line[0]

    best = max(above, key=rank, default=None)
    return best if best and any(rank(best)[:2]) else None


def _by_heading(path: Path, heading: Line, dialect: Dialect, values: np.ndarray, width: int) -> list[int] | None:
    """The columns that the heading names, or None if it does not name each column and all three axes."""
    names, span = columns.heading_names(heading[1], dialect.delimiter), values.shape[1]
    if len(names) == span - 1 and (columns.starts_with_ids(values) or np.isnan(values[:, 0]).all()):
        names = ["", *names]  # R gives the column of row names no heading
    axes = list(columns.named_axes(names).values())
    if len(axes) == 3 and (repeated := [names[place] for place in axes if names.count(names[place]) > 1]):
        raise _unclear(path, heading, f"it names {repeated[0]} twice", "Rename or delete one of those columns")
    if len(names) < span and dialect.delimiter == "," and (values == np.rint(values)).all():
        cause = f"it names {len(names)} columns, but the rows have {span}, so their commas may be decimal marks"
        raise _unclear(path, heading, cause, "Save the table with decimal points, or with semicolons between cells")
    # Blanks may also part the words of one name, so then only a name for each column shows which is which.
    if len(axes) < 3 or len(names) < span or (dialect.delimiter is None and len(names) > width):
        return None
    return axes + [place for place in columns.named_colors(names) if max(columns.named_colors(names)) < span]


def _by_content(path: Path, values: np.ndarray, numeric: list[int], warn: Warn) -> list[int]:
    if columns.starts_with_ids(values[:, numeric]):
        warn(f"{path}: column {numeric[0] + 1} seems to number the rows, so it is not taken as x. {_ADD_HEADING}.")
        numeric = numeric[1:]
    axes, rest = numeric[:3], numeric[3:]
    colors = columns.likely_colors(values[:, rest], path.suffix.lower())
    if len(colors) > 1:
        warn(f"{path}: it is unclear which columns are colours, so none are read. {_ADD_HEADING}.")
    return axes + ([rest[place] for place in colors[0]] if len(colors) == 1 else [])


def _check_guess(path: Path, heading: Line, dialect: Dialect, used: Sequence[int], warn: Warn) -> None:
    """Refuse columns that contradict a heading which is understood only in part, and warn of any others."""
    names = columns.heading_names(heading[1], dialect.delimiter)
    if {"lat", "latitude"} & set(names):
        raise _unclear(path, heading, "it gives degrees", "Convert the points to the capture's coordinates")
    axes = columns.named_axes(names)
    if any(used[axis] != place for axis, place in axes.items()):
        raise _unclear(path, heading, "it does not show which columns are x, y and z", _ADD_HEADING)
    if len(axes) < 3:
        taken = ", ".join(str(place + 1) for place in used[:3])
        warn(f"{path}, line {heading[0]}: the heading does not name x, y and z, so columns {taken} are taken as those.")


def _unclear(path: Path, heading: Line, cause: str, fix: str) -> InputError:
    return InputError(f"{path}, line {heading[0]}: the heading is {heading[1][:60]!r}: {cause}.\n{fix}.")

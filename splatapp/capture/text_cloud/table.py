"""Reads the rows of a table of points in blocks. Every line is a row, a count, a comment, or an error that names it.

Open3D's readers are not used, because they ignore headings, and skip or make up the rows that they cannot parse.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from splatapp.capture.text_cloud.cells import is_comment, number, number_places, split
from splatapp.capture.text_cloud.layout import Layout, Line, stated_count
from splatapp.core.errors import InputError

LARGEST_FILE = 4_000_000_000  # bytes, which is about 80 million coloured points
_LONGEST_LINE = 1 << 16
_BLOCK = 1 << 18  # characters
_SUMMARY = re.compile(r'\n"?(?:grand |sub)?(?:totals?|sum|average|mean)"?[\t,;|]', re.IGNORECASE)
_ROLES = ("x", "y", "z", "a colour", "a colour", "a colour")


def read_table(path: Path, layout_of: Callable[[list[Line]], Layout], most_rows: int) -> tuple[np.ndarray, int]:
    """The used columns [P, 3 or more] of at most `most_rows` evenly spaced rows, and the count of all the rows.

    `layout_of` is given the file's first lines.
    """
    if (size := path.stat().st_size) > LARGEST_FILE:
        raise InputError(
            f"{path}: at {size / 1e9:.1f} GB, it is over the limit of {LARGEST_FILE / 1e9:g} GB for points as text.\n"
            "Subsample it, or convert it to LAZ or binary PLY."
        )
    blocks = _blocks(path)
    _, opening = next(blocks, (1, []))
    layout = layout_of(list(enumerate(opening, 1)))
    parser, kept, step = _Parser(path, layout), [], 1
    for first, lines in chain([(layout.first_line, opening[layout.first_line - 1 :])], blocks):
        start = -parser.count % step
        kept.append(parser.parse(first, lines)[start::step].copy())
        while parser.count > most_rows * step:
            kept, step = [np.concatenate(kept)[::2].copy()], 2 * step
    require_rows(path, parser.stated, parser.count)
    return np.concatenate(kept), parser.count


def require_rows(path: Path, stated: int, rows: int) -> None:
    if stated > rows:
        raise InputError(
            f"{path}: the file is cut short: its header promises {stated:,} points.\n"
            "Copy or export the point cloud again."
        )


def _blocks(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Blocks of whole lines, each with the number of its first."""
    first = 1
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        while text := file.read(_BLOCK) + file.readline(_LONGEST_LINE):
            lines = text.removesuffix("\n").split("\n")
            if "\0" in text:
                line_number = first + text.count("\n", 0, text.index("\0"))
                raise InputError(
                    f"{path}, line {line_number}: not UTF-8 text, or damaged.\n"
                    "Save the file as UTF-8, which a spreadsheet calls CSV UTF-8, or copy it again."
                )
            if max(map(len, lines)) >= _LONGEST_LINE:
                raise InputError(
                    f"{path}: not a table of points: it has a line of over {_LONGEST_LINE:,} characters.\n"
                    "Export it with one point on each line."
                )
            yield first, lines
            first += len(lines)


@dataclass
class _Parser:
    path: Path
    layout: Layout
    count: int = 0  # the rows so far
    stated: int = 0  # the rows that the file has promised so far

    def parse(self, first: int, lines: list[str]) -> np.ndarray:  # [rows, used]
        if found := _SUMMARY.search(text := "\n".join(["", *lines])):
            place = text.count("\n", 0, found.start())
            raise self._bad((first + place, lines[place]), "this sums up the rows, and is not a point")
        values = self._plain(lines)
        if values is None:
            rows: list[list[float]] = []
            for line in enumerate(lines, first):
                if row := self._row(line, is_first=not (self.count or rows)):
                    rows.append(row)
            values = np.reshape(rows, (-1, len(self.layout.used)))
        self.count += len(values)
        return values

    def _plain(self, lines: list[str]) -> np.ndarray | None:
        """The values of a block of nothing but plain rows, which NumPy reads ten times as fast. Otherwise None."""
        dialect, used, text = self.layout.dialect, self.layout.used, "\n".join(filter(None, lines))
        if "#" in text or "//" in text or not text.strip() or (dialect.decimal == "," and "." in text):
            return None
        lines = (text.replace(",", ".") if dialect.decimal == "," != dialect.delimiter else text).split("\n")
        row = [(str(place), "f8" if place in used else "U1") for place in range(self.layout.width)]
        try:
            table = np.loadtxt(lines, row, comments=None, delimiter=dialect.delimiter, quotechar='"', ndmin=1)
            # A quote that is never closed takes in the rows after it.
            return np.column_stack([table[str(place)] for place in used]) if len(table) == len(lines) else None
        except ValueError:
            return None

    def _row(self, line: Line, is_first: bool) -> list[float] | None:
        """The values on a line, or None if it is not meant as a row."""
        layout, text = self.layout, line[1]
        cells = split(text, layout.dialect.delimiter)
        if not any(cells) or is_comment(text, layout.dialect.delimiter) or text.lstrip("\ufeff") == layout.heading:
            return None
        if (is_first or self.path.suffix.lower() == ".pts") and (count := stated_count(cells)) is not None:
            self.stated += count  # a PTS file has one before each scan
            return None
        if len(cells) != layout.width and layout.dialect.delimiter == "\t" and len(text.split()) == layout.span:
            cells = text.split()  # typed with spaces, among rows with tabs
        if len(cells) <= max(layout.used) or (
            len(cells) != layout.width and number_places(cells)[-1:] != [layout.span - 1]
        ):
            raise self._bad(line, f"expected numbers in {layout.span} columns, as in the other rows")
        values = []
        for role, place in zip(_ROLES, layout.used, strict=False):
            if (value := number(cell := cells[place])) is None:
                raise self._bad(line, f"expected numbers, but {role} is {repr(cell[:30]) if cell else 'missing'}")
            if layout.dialect.is_ambiguous(cell):
                fix = "Save the table with decimal points and no marks between thousands"
                raise self._bad(line, f"the mark in {cell} may set off decimals or thousands", fix)
            values.append(value)
        return values

    def _bad(self, line: Line, cause: str, fix: str = "Correct or delete that line") -> InputError:
        return InputError(f"{self.path}, line {line[0]}: {cause}. The line is {line[1][:80]!r}.\n{fix}.")

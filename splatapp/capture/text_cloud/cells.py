"""Splits a line of a table into cells, and reads numbers as spreadsheets of any locale write them."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

# None is any run of blanks. Of two that fit a table equally well, the earlier is used.
DELIMITERS = (";", "\t", "|", None, ",")
_GROUPED = re.compile(r"([-+]?[1-9]\d{0,2}(?:([ \xa0\u202f'\u2019])\d{3})(?:\2\d{3})*)([.,]\d*)?")
_GROUPED_BY_MARK = re.compile(r"([-+]?[1-9]\d{0,2}(?:([.,])\d{3})(?:\2\d{3})*)((?!\2)[.,]\d+)")
_AMBIGUOUS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}([.,])\d{3}")  # 1,234 is a thousand times more in some locales
_SPREADSHEET_ERROR = re.compile(r"#[^a-z\d\s,;|.+-][^a-z\s,;|]*[\s,;|]")  # such as #DIV/0!, #N/A and #WERT!
_PADDING = " \t\r\xa0\u200b\ufeff\x1a"  # with the mark that starts a joined file, and the one that ends a DOS file


def split(line: str, delimiter: str | None) -> list[str]:
    """The line's cells, without their quotes or padding."""
    if '"' not in line:
        cells = line.split(delimiter)
    else:
        spaced = line.replace("\r", "") if delimiter else " ".join(line.split())
        cells = next(csv.reader([spaced], delimiter=delimiter or " ", skipinitialspace=True))
    return [cell.strip(_PADDING) for cell in cells]


def number(cell: str) -> float | None:
    """The cell's value, or None if it is not a number. A lone point or comma is taken as the decimal mark."""
    if "_" in cell:  # Python alone reads 1_000
        return None
    try:
        return float(cell)
    except ValueError:
        cell = cell.replace("\u2212", "-")
    if found := _GROUPED.fullmatch(cell) or _GROUPED_BY_MARK.fullmatch(cell):
        cell = found[1].replace(found[2], "") + (found[3] or "")
    try:
        return None if cell.startswith(",") or cell.endswith(",") else float(cell.replace(",", "."))
    except ValueError:
        return None


def number_places(cells: Sequence[str]) -> list[int]:
    return [place for place, cell in enumerate(cells) if number(cell) is not None]


def is_comment(line: str, delimiter: str | None) -> bool:
    """Whether a line is a comment. A row whose first cell is a spreadsheet's error starts like one, but is not."""
    line = line.lstrip(_PADDING + '"')
    if _SPREADSHEET_ERROR.match(line):
        cells = [cell for cell in split(line, delimiter) if cell]
        return len(cells) < 3 or (len(number_places(cells)) < 2 and not all(map(_is_error, cells)))
    return line.startswith(("#", "//"))


def _is_error(cell: str) -> bool:
    return number(cell) is not None or bool(_SPREADSHEET_ERROR.fullmatch(cell + " "))


@dataclass(frozen=True)
class Dialect:
    delimiter: str | None
    decimal: str  # the table's decimal mark

    def is_ambiguous(self, cell: str) -> bool:
        """Whether a cell such as 1,234 has a mark that is not the table's decimal one, and so may mark thousands."""
        found = _AMBIGUOUS.fullmatch(cell)
        return found is not None and found[1] != self.decimal


def find_dialect(lines: Sequence[str]) -> Dialect:
    """The delimiter that makes numbers of most of these lines, and the decimal mark that those numbers show."""

    def fit(delimiter: str | None) -> float:
        rows = ([cell for cell in split(line, delimiter) if cell] for line in lines)
        return sum(count / len(row) for row in rows if (count := len(number_places(row))) >= 2)

    delimiter = max(DELIMITERS, key=fit)
    rows = (split(line, delimiter) for line in lines if not is_comment(line, delimiter))
    return Dialect(delimiter, _decimal_mark((cell for row in rows for cell in row), delimiter))


def _decimal_mark(cells: Iterable[str], delimiter: str | None) -> str:
    marked = [cell for cell in cells if ("," in cell or "." in cell) and number(cell) is not None]
    telling = [cell for cell in marked if not _AMBIGUOUS.fullmatch(cell)]
    # Spreadsheets put semicolons between cells where the comma is the decimal mark.
    voters = telling or (marked if delimiter == ";" else [])
    return "," if 2 * sum(cell.rfind(",") > cell.rfind(".") for cell in voters) > len(voters) else "."

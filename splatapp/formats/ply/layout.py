"""Reads and writes the PLY container: its header, its rows, and the metadata in its comments.

No library is used, because plyfile is under the GPL and Open3D accepts truncated files. Here the header's counts are
checked against the file's length before anything is allocated.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from splatapp.core.errors import InputError
from splatapp.core.model import Vector
from splatapp.core.progress import Warn
from splatapp.formats.guards import cut_short, direction, vector

BLOCK_ROWS = 4096  # small enough for the CPU's cache, and a multiple of a compressed PLY's chunk
_LONGEST_HEADER = 1 << 20
_BYTE_ORDERS: dict[str, Any] = {"binary_little_endian": "<", "binary_big_endian": ">", "ascii": "="}
_TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"},
    **{"float": "f4", "double": "f8"},
    **{name: name for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "float32", "float64")},
}
# nerfstudio writes z for a scene whose +z is up; Brush writes y for one whose -y is.
_VERTICAL_AXES: dict[str, Vector] = {"y": (0.0, -1.0, 0.0), "z": (0.0, 0.0, 1.0)}


@dataclass(frozen=True)
class Element:
    count: int
    row: np.dtype | None  # None where a list makes rows vary in length

    @property
    def names(self) -> tuple[str, ...]:
        return () if self.row is None else self.row.names or ()


@dataclass(frozen=True)
class Header:
    path: Path
    binary: bool
    comments: list[str]
    elements: dict[str, Element]
    size: int  # bytes


def header_bytes(comments: Iterable[str], elements: Mapping[str, tuple[int, Sequence[str]]]) -> bytes:
    """A binary little-endian header. `elements` maps each name to its count and its properties, such as `float x`."""
    lines = ["ply", "format binary_little_endian 1.0", *(f"comment {comment}" for comment in comments)]
    for name, (count, properties) in elements.items():
        lines += [f"element {name} {count}", *(f"property {text}" for text in properties)]
    return "\n".join([*lines, "end_header", ""]).encode("ascii")


def frame_comments(origin: Sequence[float], up: Sequence[float] | None) -> list[str]:
    """The comments that record an origin, unless it is zero, and which way is up, if that is known."""
    stated = {"origin": origin if any(origin) else None, "up": up}
    return [" ".join([key, *(repr(float(x)) for x in values)]) for key, values in stated.items() if values is not None]


def splat_comments(origin: Sequence[float], antialiased: bool, up: Sequence[float] | None) -> list[str]:
    return [f"SplatRenderMode: {'mip' if antialiased else 'default'}", *frame_comments(origin, up)]


def header_metadata(header: Header) -> dict[str, Any]:
    """The `origin`, `up` and `antialiased` that the header's comments give, as keywords for a Model."""
    metadata: dict[str, Any] = {}
    for comment in header.comments:
        text = " ".join(comment.lower().split())
        if found := re.fullmatch(r"splatrendermode: ?(\w+)|postshot\.anti_aliasing=(\d)", text):
            metadata["antialiased"] = found[1] == "mip" or found[2] == "1"
        elif found := re.fullmatch(r"(origin|up)((?: (?:[-+.,\de]+|-?nan|-?inf))+)", text):
            metadata[found[1]] = (vector if found[1] == "origin" else direction)(
                found[2].split(), header.path, found[1]
            )
        elif found := re.fullmatch(r"vertical axis: ?([yz])", text):
            metadata.setdefault("up", _VERTICAL_AXES[found[1]])
    return metadata


def is_ply(start: bytes) -> bool:
    return start[:4].rstrip() == b"ply"


def read_header(file: BinaryIO, path: Path) -> Header:
    start = file.read(_LONGEST_HEADER)
    if not (end := re.search(rb"[\r\n][ \t]*end_header[ \t]*(\r\n|\n|\r)", start)):
        raise cut_short(path, "its PLY header has no end")
    order, comments = None, []
    declared: dict[str, tuple[int, dict[str, str]]] = {}
    for line in start[: end.start()].splitlines()[1:]:
        text = line.decode("utf-8", "replace")
        match text.split():
            case ["format", name, _] if name in _BYTE_ORDERS:
                order = _BYTE_ORDERS[name]
            case ["comment" | "obj_info", *words]:
                comments.append(" ".join(words))
            case ["element", name, count] if re.fullmatch("[0-9]{1,30}", count) and name not in declared:
                fields: dict[str, str] = {}
                declared[name] = int(count), fields
            case ["property", "list", _, _, name] if declared:
                fields[name] = "list"
            case ["property", kind, name] if declared and kind in _TYPES and name not in fields:
                fields[name] = _TYPES[kind]
            case []:
                pass
            case _:
                raise InputError(f"{path}: its PLY header is damaged at {text[:60]!r}. Export or copy it again.")
    if order is None:
        raise InputError(f"{path}: its PLY header has no format line. Export or copy it again.")
    elements = {
        name: Element(count, None if "list" in fields.values() else np.dtype([*fields.items()]).newbyteorder(order))
        for name, (count, fields) in declared.items()
    }
    return Header(path, order != "=", comments, elements, end.end())


def row_blocks(file: BinaryIO, header: Header, name: str) -> Iterator[np.ndarray]:
    """An element's rows, as structured arrays. The file's length is checked now, before anything is allocated."""
    size, start, lines = os.fstat(file.fileno()).st_size, header.size, 0
    wanted = None
    for key, element in header.elements.items():
        if key == name:
            wanted = start, lines
        if element.row is None and element.count and header.binary:
            if wanted is None:
                raise InputError(f"{header.path}: lists come before its Gaussians, which no splat file has.")
            break
        row_size = element.row.itemsize if header.binary and element.row is not None else len(element.names) or 1
        start, lines = start + element.count * row_size, lines + element.count
        if start > size:
            raise cut_short(header.path, f"its header promises {element.count:,} rows, too many for {size:,} bytes")
    assert wanted is not None
    element = header.elements[name]
    return _binary_blocks(file, element, wanted[0]) if header.binary else _text_blocks(file, header, element, wanted[1])


def warn_of_surplus(file: BinaryIO, header: Header, warn: Warn) -> None:
    """Warn if data follows the last row, which shows a wrong header or a binary file that was copied as text."""
    if _has_surplus(file, header):
        warn(f"{header.path} is longer than its header says. If it looks wrong, export it again or copy it as binary.")


def _has_surplus(file: BinaryIO, header: Header) -> bool:
    elements = [element for element in header.elements.values() if element.count]
    if not header.binary:
        return sum(1 for _ in _text_rows(file, header)) > sum(element.count for element in elements)
    sizes = [element.count * element.row.itemsize for element in elements if element.row is not None]
    return len(sizes) == len(elements) and os.fstat(file.fileno()).st_size > header.size + sum(sizes) + len(b"\r\n")


def _text_rows(file: BinaryIO, header: Header) -> Iterator[tuple[int, bytes]]:
    """The lines after the header that are not blank, with their numbers."""
    file.seek(0)
    first = len(file.read(header.size).splitlines()) + 1
    lines = (line for piece in file for line in piece.splitlines())
    return (row for row in enumerate(lines, first) if row[1].strip())


def _binary_blocks(file: BinaryIO, element: Element, offset: int) -> Iterator[np.ndarray]:
    assert element.row is not None
    file.seek(offset)
    for done in range(0, element.count, BLOCK_ROWS):
        count = min(BLOCK_ROWS, element.count - done)
        yield np.fromfile(file, element.row, count)


def _text_blocks(file: BinaryIO, header: Header, element: Element, skipped: int) -> Iterator[np.ndarray]:
    rows = islice(_text_rows(file, header), skipped, None)
    for done in range(0, element.count, BLOCK_ROWS):
        count = min(BLOCK_ROWS, element.count - done)
        if len(block := list(islice(rows, count))) < count:
            raise cut_short(
                header.path, f"its header promises {element.count:,} rows, and it has {done + len(block):,}"
            )
        if (values := _parse_rows([line for _, line in block], element)) is None:
            number, line = next(row for row in block if _parse_rows([row[1]], element) is None)
            found = line[:60].decode("utf-8", "replace")
            raise cut_short(
                header.path, f"line {number} is not the {len(element.names)} numbers that its header names: {found!r}"
            )
        yield values


def _parse_rows(lines: list[bytes], element: Element) -> np.ndarray | None:
    """The rows in float64, as text may have more digits than a `float` holds. None if one does not fit its types."""
    assert element.row is not None
    try:
        values = np.loadtxt(lines, [(name, np.float64) for name in element.names], comments=None, ndmin=1)
    except ValueError:
        return None
    with np.errstate(invalid="ignore"):
        integers = (name for name in element.names if element.row[name].kind in "iu")
        fits = all(np.array_equal(values[name].astype(element.row[name]), values[name]) for name in integers)
    return values if fits and len(values) == len(lines) else None

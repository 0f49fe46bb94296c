"""Reads versions 2 to 4 of Niantic's SPZ, and defines the layout that the writer shares."""

import gzip
import io
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import zstandard

from splatapp.core.errors import InputError
from splatapp.core.model import Model, Vector
from splatapp.core.params import sh_count
from splatapp.core.progress import Warn
from splatapp.formats import packing
from splatapp.formats.axes import flipped
from splatapp.formats.guards import cut_short, direction, from_arrays, usable_sh_count, vector, warn_of_unused

MAGIC, GZIP_MAGIC = b"NGSP", b"\x1f\x8b"
HEADER = struct.Struct("<4sIIBBBB")  # magic, version, count, SH degree, fraction bits, flags, streams
HEADER_TAIL = struct.Struct("<I12x")  # from version 4: where the table of streams starts
STREAM_SIZES, RECORD = struct.Struct("<QQ"), struct.Struct("<II")
ANTIALIASED, HAS_RECORDS = 1, 2
FRAME_RECORD, FRAME = 0x53410001, struct.Struct("<6d")  # our extension: the origin, then up or zeros
AXES_RECORD, AXES = 0xADBE0003, struct.Struct("<I")  # SPZ_ADOBE_coordinate_system
PLY_AXES, _DEFAULT_AXES = 6, 4  # right-down-front, right-up-back
# A gzip header whose extra field has one subfield, ours. It holds records, where no other reader looks for them.
GZIP_HEADER = struct.Struct("<3sB6xH2sH")  # magic and method, flags, the field's size, the subfield's name and size
GZIP_HAS_EXTRA, GZIP_SUBFIELD = 4, b"SA"
_OTHER_RECORDS = {
    0xADBE0002: "SPZ_ADOBE_safe_orbit_camera",
    0xADBE0005: "SPZ_ADOBE_environment_map",
    0x4E530001: "SPZ_NIANTIC_georeference",
    0x4E530002: "SPZ_NIANTIC_custom_attribute",
}
_MOST_TRAILING_BYTES = 1 << 22
QUAT_BITS, COLOR_SCALE = (2, 10, 10, 10), 0.15


def is_spz(path: Path, start: bytes) -> bool:
    """Whether a file starts as SPZ does. A .splat has no header, so it can start with gzip's two bytes by chance."""
    return start.startswith(MAGIC) or (start.startswith(GZIP_MAGIC) and path.suffix.lower() != ".splat")


def read_spz(path: Path, warn: Warn) -> Model:
    try:
        return _decode(path.read_bytes(), path, warn)
    except (EOFError, struct.error):
        raise cut_short(path, "its SPZ data ends early") from None
    except (zlib.error, gzip.BadGzipFile, zstandard.ZstdError):
        raise cut_short(path, "its SPZ data does not decompress") from None


def _decode(content: bytes, path: Path, warn: Warn) -> Model:
    source: Any = io.BytesIO(content)
    if content.startswith(GZIP_MAGIC):
        source = gzip.GzipFile(fileobj=source)
    magic, version, count, sh_degree, bits, flags, stream_count = HEADER.unpack(source.read(HEADER.size))
    if magic != MAGIC:
        raise InputError(f"{path}: a gzip archive, but not an SPZ file. Unpack it first.")
    if version not in (2, 3, 4):
        raise InputError(f"{path}: SPZ version {version} is not supported. Convert it to version 2, 3 or 4, or to PLY.")
    if sh_degree > 4 or bits > 24:
        raise cut_short(path, "its SPZ header makes no sense")
    widths = [9, 1, 3, 3, 3 if version == 2 else 4, 3 * (sh_count(sh_degree) - 1)]
    records: dict[int, bytes] = {}
    if version == 4:
        (table,) = HEADER_TAIL.unpack(source.read(HEADER_TAIL.size))
        zone = source.read(max(0, table - source.tell()))
        records = dict(_split_records(zone if flags & HAS_RECORDS else b""))
        sizes = [STREAM_SIZES.unpack(source.read(STREAM_SIZES.size))[0] for _ in range(stream_count)]
        packed = [_take(source, size) for size in sizes] + [b""] * len(widths)
        sources = [zstandard.ZstdDecompressor().stream_reader(stream) for stream in packed[: len(widths)]]
    else:
        sources = [source] * len(widths)
    positions, alphas, colors, scales, rotations, rest = (
        np.frombuffer(_take(stream, count * width), np.uint8).reshape(count, width)
        for stream, width in zip(sources, widths, strict=True)
    )
    if version < 4:
        if len(zone := source.read(_MOST_TRAILING_BYTES + 1)) > _MOST_TRAILING_BYTES:
            raise cut_short(path, f"over {_MOST_TRAILING_BYTES >> 20} MB follow its Gaussians")
        records = _gzip_header_records(content) | dict(_split_records(zone if flags & HAS_RECORDS else b""))
    for stream in sources:
        stream.read(1)  # reaching the end checks the checksum
    unused = (kind for kind in records if kind not in (AXES_RECORD, FRAME_RECORD))
    warn_of_unused([_OTHER_RECORDS.get(kind, f"extension {kind:#010x}") for kind in unused], path, warn)
    padded = np.zeros((count, 3, 4), np.uint8)
    padded[:, :, 1:] = positions.reshape(count, 3, 3)  # in the high bytes, which carry the sign
    sh = np.empty((count, usable_sh_count(sh_count(sh_degree), path, warn), 3), np.float32)
    sh[:, 0] = (colors / np.float32(255) - 0.5) / COLOR_SCALE
    sh[:, 1:] = rest.reshape(count, widths[-1] // 3, 3)[:, : sh.shape[1] - 1] / np.float32(128) - 1
    gaussians = from_arrays(
        means=padded.view("<i4")[:, :, 0] * 2.0 ** -(bits + 8),
        log_scales=scales / np.float32(16) - 10,
        quats=np.roll(_xyzw(rotations), 1, axis=1),
        logit_opacities=packing.logits_of(alphas[:, 0] / 255),
        sh=sh,
    )
    frame = FRAME.unpack_from(records.get(FRAME_RECORD, bytes(FRAME.size)))
    return Model(
        gaussians=flipped(gaussians, _signs_to_ply(records, path, warn)),
        origin=vector(frame[:3], path, "origin"),
        antialiased=bool(flags & ANTIALIASED),
        up=direction(frame[3:], path, "up"),
    )


def _take(source: IO[bytes], size: int) -> bytearray:
    """Read `size` bytes in pieces, so that a size from a damaged header allocates no more than the file holds."""
    taken = bytearray()
    while len(taken) < size:
        if not (piece := source.read(min(size - len(taken), 1 << 24))):
            raise EOFError
        taken += piece
    return taken


def _xyzw(rotations: np.ndarray) -> np.ndarray:  # [N, 3 or 4] uint8 -> [N, 4]
    if rotations.shape[1] == 3:
        xyz = rotations / 127.5 - 1
        return np.column_stack([xyz, np.sqrt((1 - (xyz**2).sum(1)).clip(0))])
    fields = packing.split_bits(rotations.view("<u4")[:, 0], QUAT_BITS)
    return packing.from_smallest_three(fields[:, 0], (fields[:, 1:] & 511) / np.where(fields[:, 1:] & 512, -511, 511))


def _split_records(zone: bytes) -> Iterator[tuple[int, bytes]]:
    start = 0
    while start < len(zone):
        kind, size = RECORD.unpack_from(zone, start)
        start += RECORD.size + size
        if start > len(zone):
            raise EOFError
        yield kind, zone[start - size : start]


def _gzip_header_records(content: bytes) -> dict[int, bytes]:
    start, flags, _, name, size = GZIP_HEADER.unpack_from(content)
    is_ours = start.startswith(GZIP_MAGIC) and flags & GZIP_HAS_EXTRA and name == GZIP_SUBFIELD
    return dict(_split_records(content[GZIP_HEADER.size : GZIP_HEADER.size + size])) if is_ours else {}


def _signs_to_ply(records: dict[int, bytes], path: Path, warn: Warn) -> Vector:
    """The sign for each axis that converts from the file's axes to a PLY's."""
    (code,) = AXES.unpack(records.get(AXES_RECORD, bytes(AXES.size)))
    if code == 0:
        code = _DEFAULT_AXES
        warn(
            f"{path} does not name its axes, so y is up, as SPZ specifies. Some tools write y down: "
            "if it is upside down, export it with --up y --upright."
        )
    elif code > 8:
        warn(f"{path}: its axes are of the z-up kind, and are read as stored. It may be turned or mirrored.")
        return 1.0, 1.0, 1.0
    right, up, front = ((code - 1) >> bit & 1 for bit in range(3))
    return 2.0 * right - 1, 1 - 2.0 * up, 2.0 * front - 1

"""Niantic's SPZ. Versions 2 to 4 are read, and 4 is written, with a PLY's axes as in PlayCanvas's tools and Open3D."""

import gzip
import io
import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
import zstandard

from splatapp.core.errors import InputError
from splatapp.core.gaussians import Gaussians
from splatapp.core.model import Model, selected
from splatapp.core.progress import Warn
from splatapp.core.table import sh_count
from splatapp.formats import packing
from splatapp.formats.guards import cut_short, direction, from_arrays, usable_sh_count, vector

MAGIC, GZIP_MAGIC = b"NGSP", b"\x1f\x8b"
_HEADER = struct.Struct("<4sIIBBBB")  # magic, version, count, SH degree, fraction bits, flags, streams
_HEADER_TAIL = struct.Struct("<I12x")  # from version 4: where the table of streams starts
_STREAM_SIZES, _RECORD = struct.Struct("<QQ"), struct.Struct("<II")
_ANTIALIASED, _HAS_RECORDS = 1, 2
_FRAME_RECORD, _FRAME = 0x53410001, struct.Struct("<6d")  # our vendor extension: the origin, then up or zeros
_AXES_RECORD = 0xADBE0003
_QUAT_BITS, _COLOR_SCALE = (2, 10, 10, 10), 0.15
_LOG_SCALE_RANGE = (-10, 255 / 16 - 10)
_SH_STEP = 4  # of a byte's 256 levels: six bits, which compress well
_USUAL_FRACTION_BITS, _LARGEST_FIXED = 12, 2**23 - 1
_SPARE_BITS = 3
_NOTICEABLE_SHARE = 0.01


def encode_spz(model: Model, warn: Warn) -> Iterator[bytes]:
    """The model has been through `within_range`."""
    g = model.gaussians
    # The usual 12 bits after the point reach only 2048, and are too coarse for a tiny scene.
    bits = min(max(_bits_needed(g), _USUAL_FRACTION_BITS), _bits_reaching(g.means.abs().max().item()))
    _warn_of_clipping(g, warn)
    fixed = np.rint(g.means.numpy().astype(np.float64, order="C") * 2.0**bits).astype("<i4")
    largest, others = packing.smallest_three(packing.unit_quats(g.quats).roll(-1, 1).numpy())
    signed = np.rint(np.abs(others) * 511) + 512 * (others < 0)
    streams = [
        fixed.view(np.uint8).reshape(-1, 4)[:, :3],
        packing.to_bytes(255 * g.logit_opacities.sigmoid().numpy()),
        packing.to_bytes(255 * (_COLOR_SCALE * g.sh[:, 0].numpy() + 0.5)),
        packing.to_bytes(16 * (g.log_scales.numpy() + 10)),
        packing.join_bits(np.column_stack([largest, signed]), _QUAT_BITS).astype("<u4"),
    ]
    if g.sh_degree:
        streams.append(packing.to_bytes(128 + _SH_STEP * np.rint(g.sh[:, 1:].numpy() * (128 / _SH_STEP))))
    packed = [zstandard.ZstdCompressor(level=9, write_checksum=True).compress(stream.tobytes()) for stream in streams]
    records = b""
    if any(model.origin):  # only then, because other readers warn of records that they do not know
        records = _RECORD.pack(_FRAME_RECORD, _FRAME.size) + _FRAME.pack(*model.origin, *(model.up or (0, 0, 0)))
    flags = _ANTIALIASED * model.antialiased | _HAS_RECORDS * bool(records)
    yield _HEADER.pack(MAGIC, 4, len(g), g.sh_degree, bits, flags, len(streams))
    yield _HEADER_TAIL.pack(_HEADER.size + _HEADER_TAIL.size + len(records)) + records
    yield from (_STREAM_SIZES.pack(len(small), whole.nbytes) for small, whole in zip(packed, streams, strict=True))
    yield from packed


def within_range(model: Model, warn: Warn) -> Model:
    """Without the few far outliers, if any, that would coarsen the positions of all the rest."""
    distances, needed = model.gaussians.means.abs().amax(1).numpy(), _bits_needed(model.gaussians)
    if _bits_reaching(distances.max()) >= max(0, needed):
        return model
    bits = max(0, min(needed, _bits_reaching(np.quantile(distances, 1 - _NOTICEABLE_SHARE, method="lower"))))
    inside = distances <= _LARGEST_FIXED / 2**bits
    if bits < needed - _SPARE_BITS or inside.mean() < 0.5:
        raise InputError(
            "this scene reaches too far from zero for SPZ's 24-bit positions, given the size of its Gaussians. "
            "Crop it, or export a .compressed.ply."
        )
    if not inside.all():
        warn(f"left out {(~inside).sum():,} Gaussians beyond SPZ's range, here +-{2 ** (23 - bits):,}. PLY keeps them.")
    return selected(model, torch.from_numpy(inside))


def _bits_needed(g: Gaussians) -> int:
    """After the point, to place a small Gaussian to within a small part of its length."""
    small = np.quantile(g.log_scales.amax(1).clamp(min=_LOG_SCALE_RANGE[0]).numpy(), 0.1)
    return math.ceil(-small / math.log(2)) + _SPARE_BITS


def _bits_reaching(distance: float) -> int:
    return math.floor(math.log2(_LARGEST_FIXED / max(float(distance), 1)))


def _warn_of_clipping(g: Gaussians, warn: Warn) -> None:
    longest = g.log_scales.amax(1)
    low, high = _LOG_SCALE_RANGE
    # One huge Gaussian can be the whole sky, whereas a few tiny ones go unseen.
    if (longest > high + 0.1).any() or (longest < low).float().mean() > _NOTICEABLE_SHARE:
        warn(
            f"SPZ holds sizes from {math.exp(low):.1g} to {math.exp(high):.0f}, so "
            f"{int(((longest < low) | (longest > high)).sum()):,} Gaussians change size. A .compressed.ply keeps them."
        )
    limits = torch.tensor([0.5 / _COLOR_SCALE] + [1.0] * (g.sh.shape[1] - 1))
    if (share := float((g.sh.abs().amax(2) > 1.25 * limits).any(1).float().mean())) > 5 * _NOTICEABLE_SHARE:
        warn(f"{share:.0%} of the Gaussians have colours beyond SPZ's range. A .compressed.ply keeps them.")


def read_spz(content: bytes, path: Path, warn: Warn) -> Model:
    try:
        return _decode(content, path, warn)
    except (EOFError, struct.error):
        raise cut_short(path, "its SPZ data ends early") from None
    except (zlib.error, gzip.BadGzipFile, zstandard.ZstdError):
        raise cut_short(path, "its SPZ data does not decompress") from None


def _decode(content: bytes, path: Path, warn: Warn) -> Model:
    source: Any = io.BytesIO(content)
    if content.startswith(GZIP_MAGIC):
        source = gzip.GzipFile(fileobj=source)
    magic, version, count, degree, bits, flags, stream_count = _HEADER.unpack(source.read(_HEADER.size))
    if magic != MAGIC:
        raise InputError(f"{path}: a gzip archive, but not an SPZ file. Unpack it first.")
    if version not in (2, 3, 4):
        raise InputError(f"{path}: SPZ version {version} is not supported. Convert it to version 2, 3 or 4, or to PLY.")
    if degree > 4 or bits > 24:
        raise cut_short(path, "its SPZ header makes no sense")
    widths = [9, 1, 3, 3, 3 if version == 2 else 4, 3 * (sh_count(degree) - 1)]
    facts: dict[str, Any] = {}
    if version == 4:
        (table,) = _HEADER_TAIL.unpack(source.read(_HEADER_TAIL.size))
        records = source.read(max(0, table - source.tell()))
        facts = _recorded_facts(records, path, warn) if flags & _HAS_RECORDS else {}
        sizes = [_STREAM_SIZES.unpack(source.read(_STREAM_SIZES.size))[0] for _ in range(stream_count)]
        packed = [_take(source, size) for size in sizes] + [b""] * len(widths)
        sources = [zstandard.ZstdDecompressor().stream_reader(stream) for stream in packed[: len(widths)]]
    else:
        sources = [source] * len(widths)
    positions, alphas, colors, scales, rotations, rest = (
        np.frombuffer(_take(stream, count * width), np.uint8).reshape(count, width)
        for stream, width in zip(sources, widths, strict=True)
    )
    for stream in sources:
        stream.read(1)  # reaching the end checks the checksum
    padded = np.zeros((count, 3, 4), np.uint8)
    padded[:, :, 1:] = positions.reshape(count, 3, 3)  # in the high bytes, which carry the sign
    sh = np.empty((count, usable_sh_count(sh_count(degree), path, warn), 3), np.float32)
    sh[:, 0] = (colors / np.float32(255) - 0.5) / _COLOR_SCALE
    sh[:, 1:] = rest.reshape(count, widths[-1] // 3, 3)[:, : sh.shape[1] - 1] / np.float32(128) - 1
    gaussians = from_arrays(
        means=padded.view("<i4")[:, :, 0] * 2.0 ** -(bits + 8),
        log_scales=scales / np.float32(16) - 10,
        quats=np.roll(_xyzw(rotations), 1, axis=1),
        logit_opacities=packing.logits_of(alphas[:, 0] / 255),
        sh=sh,
    )
    return Model(gaussians=gaussians, antialiased=bool(flags & _ANTIALIASED), **facts)


def _take(source: IO[bytes], size: int) -> bytearray:
    """In pieces, so that a size from a damaged header allocates no more than the file really holds."""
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
    fields = packing.split_bits(rotations.view("<u4")[:, 0], _QUAT_BITS)
    return packing.from_smallest_three(fields[:, 0], (fields[:, 1:] & 511) / np.where(fields[:, 1:] & 512, -511, 511))


def _recorded_facts(records: bytes, path: Path, warn: Warn) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    start = 0
    while start < len(records):
        kind, size = _RECORD.unpack_from(records, start)
        start += _RECORD.size
        if kind == _FRAME_RECORD:
            values = _FRAME.unpack_from(records, start)
            facts = {"origin": vector(values[:3], path, "origin"), "up": direction(values[3:], path, "up")}
        elif kind == _AXES_RECORD:
            warn(f"{path}: it names its own axes, and is read as stored. It may be turned or mirrored.")
        start += size
    return facts

"""Writes SPZ versions 3 and 4 in a PLY's axes, which is what most readers show upright."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
import zstandard

from splatapp.core.errors import InputError
from splatapp.core.gaussians import Gaussians
from splatapp.core.model import Model, selected
from splatapp.core.progress import Warn
from splatapp.formats import packing
from splatapp.formats.registry import SplatFormat
from splatapp.formats.spz.reader import (
    ANTIALIASED,
    AXES,
    AXES_RECORD,
    COLOR_SCALE,
    FRAME,
    FRAME_RECORD,
    GZIP_HAS_EXTRA,
    GZIP_HEADER,
    GZIP_MAGIC,
    GZIP_SUBFIELD,
    HAS_RECORDS,
    HEADER,
    HEADER_TAIL,
    MAGIC,
    PLY_AXES,
    QUAT_BITS,
    RECORD,
    STREAM_SIZES,
    is_spz,
    read_spz,
)

_LOG_SCALE_RANGE = (-10, 255 / 16 - 10)
_SH_STEP = 4  # of a byte's 256 levels: six bits, which compress well
_USUAL_FRACTION_BITS, _LARGEST_FIXED = 12, 2**23 - 1
_SPARE_BITS = 4
_NOTICEABLE_SHARE = 0.01
_PLAIN_GZIP_HEADER_SIZE = 10


def encode_version_3(model: Model, warn: Warn) -> Iterator[bytes]:
    """Yield the bytes of a gzip file, whose records only splatapp sees.

    Babylon.js turns a file upside down if it can see the label of its axes, and its fallback parser takes the flag
    that announces records for the antialiased flag.
    """
    bits, streams = _quantised(model.gaussians, warn)
    records, g = _records(model), model.gaussians
    yield (
        GZIP_HEADER.pack(GZIP_MAGIC + b"\x08", GZIP_HAS_EXTRA, len(records) + 4, GZIP_SUBFIELD, len(records)) + records
    )
    # The gzip module cannot write an extra field, so zlib's own plain header is replaced with the one above.
    deflater = zlib.compressobj(wbits=16 + zlib.MAX_WBITS)
    start = deflater.compress(HEADER.pack(MAGIC, 3, len(g), g.sh_degree, bits, ANTIALIASED * model.antialiased, 0))
    yield (start + deflater.flush(zlib.Z_SYNC_FLUSH))[_PLAIN_GZIP_HEADER_SIZE:]
    yield from (deflater.compress(stream.tobytes()) for stream in streams)
    yield deflater.flush()


def encode_version_4(model: Model, warn: Warn) -> Iterator[bytes]:
    """Yield the bytes of a file of zstd streams, whose label of its axes every reader can see."""
    bits, streams = _quantised(model.gaussians, warn)
    records, g = _records(model), model.gaussians
    packed = [zstandard.ZstdCompressor(level=9, write_checksum=True).compress(stream.tobytes()) for stream in streams]
    flags = ANTIALIASED * model.antialiased | HAS_RECORDS
    yield HEADER.pack(MAGIC, 4, len(g), g.sh_degree, bits, flags, len(streams))
    yield HEADER_TAIL.pack(HEADER.size + HEADER_TAIL.size + len(records)) + records
    yield from (STREAM_SIZES.pack(len(small), whole.nbytes) for small, whole in zip(packed, streams, strict=True))
    yield from packed


def _records(model: Model) -> bytes:
    records = RECORD.pack(AXES_RECORD, AXES.size) + AXES.pack(PLY_AXES)
    if any(model.origin) or model.up:
        records += RECORD.pack(FRAME_RECORD, FRAME.size) + FRAME.pack(*model.origin, *(model.up or (0, 0, 0)))
    return records


def _quantised(g: Gaussians, warn: Warn) -> tuple[int, list[np.ndarray]]:
    """The fraction bits, and each attribute's bytes. The Gaussians must have passed through `within_range`."""
    # The usual 12 fraction bits reach only 2048, and are too coarse for a tiny scene.
    bits = min(max(_bits_needed(g), _USUAL_FRACTION_BITS), _bits_reaching(g.means.abs().max().item()))
    _warn_of_clipping(g, warn)
    fixed = np.rint(g.means.numpy().astype(np.float64, order="C") * 2.0**bits).astype("<i4")
    largest, others = packing.smallest_three(packing.unit_quats(g.quats).roll(-1, 1).numpy())
    signed = np.rint(np.abs(others) * 511) + 512 * (others < 0)
    streams = [
        fixed.view(np.uint8).reshape(-1, 4)[:, :3],
        packing.to_bytes(255 * g.logit_opacities.sigmoid().numpy()),
        packing.to_bytes(255 * (COLOR_SCALE * g.sh[:, 0].numpy() + 0.5)),
        packing.to_bytes(16 * (g.log_scales.numpy() + 10)),
        packing.join_bits(np.column_stack([largest, signed]), QUAT_BITS).astype("<u4"),
    ]
    if g.sh_degree:
        streams.append(packing.to_bytes(128 + _SH_STEP * np.rint(g.sh[:, 1:].numpy() * (128 / _SH_STEP))))
    return bits, streams


def within_range(model: Model, warn: Warn) -> Model:
    """The model without any few far outliers that would coarsen the 24-bit positions of all the rest."""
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
    """The fraction bits needed to place a small Gaussian to within a sixteenth of its length."""
    small = np.quantile(g.log_scales.amax(1).clamp(min=_LOG_SCALE_RANGE[0]).numpy(), 0.1)
    return math.ceil(-small / math.log(2)) + _SPARE_BITS


def _bits_reaching(distance: float) -> int:
    """The most fraction bits with which a 24-bit position still reaches `distance`."""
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
    limits = torch.tensor([0.5 / COLOR_SCALE] + [1.0] * (g.sh.shape[1] - 1))
    if (share := float((g.sh.abs().amax(2) > 1.25 * limits).any(1).float().mean())) > 5 * _NOTICEABLE_SHARE:
        warn(f"{share:.0%} of the Gaussians have colours beyond SPZ's range. A .compressed.ply keeps them.")


SPZ = SplatFormat(name="SPZ", encode=encode_version_3, fit=within_range, read=read_spz, recognise=is_spz)
SPZ_VERSIONS = {3: SPZ, 4: replace(SPZ, encode=encode_version_4)}

"""PlayCanvas's compressed PLY, in which each chunk of 256 Gaussians is quantised within its own bounds."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import BinaryIO

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from splatapp.core.gaussians import SH_DC
from splatapp.core.model import Model
from splatapp.core.progress import Warn
from splatapp.formats import packing
from splatapp.formats.guards import cut_short, from_arrays, require_nonzero_end
from splatapp.formats.ply.dialects import warn_of_unread
from splatapp.formats.ply.layout import Header, header_bytes, header_metadata, is_ply, row_blocks, splat_comments
from splatapp.formats.ply.standard import is_compressed, read_splat_ply, require_properties, rest_names
from splatapp.formats.registry import SplatFormat

_CHUNK = 256
_WORDS = ("packed_position", "packed_rotation", "packed_scale", "packed_color")
_TRIPLES = (("x", "y", "z"), ("scale_x", "scale_y", "scale_z"), ("r", "g", "b"))
_BOUNDS = tuple(f"{end}_{name}" for triple in _TRIPLES for end in ("min", "max") for name in triple)
_VECTOR_BITS, _QUAT_BITS, _COLOR_BITS = (11, 10, 11), (2, 10, 10, 10), (8, 8, 8, 8)
_LOG_SCALE_LIMIT = 20
_SH_LEVELS = ((np.r_[0, np.arange(1, 255) + 0.5, 256] / 256 - 0.5) * 8).astype(np.float32)  # what each byte means


def encode_compressed_ply(model: Model, warn: Warn) -> Iterator[bytes]:
    g = model.gaussians
    order = _spatial_order(g.means.numpy(), np.arange(len(g)))
    means, mean_bounds = _quantise(g.means.numpy()[order], _VECTOR_BITS)
    log_scales = g.log_scales.clamp(-_LOG_SCALE_LIMIT, _LOG_SCALE_LIMIT).numpy()
    scales, scale_bounds = _quantise(log_scales[order], _VECTOR_BITS)
    colors, color_bounds = _quantise(0.5 + SH_DC * g.sh[:, 0].numpy()[order], _COLOR_BITS[:3])
    alphas = packing.to_bytes(255 * g.logit_opacities.sigmoid().numpy()[order])
    largest, others = packing.smallest_three(packing.unit_quats(g.quats).numpy()[order])
    words = [
        packing.join_bits(means, _VECTOR_BITS),
        packing.join_bits(np.column_stack([largest, np.rint((others + 1) / 2 * 1023)]), _QUAT_BITS),
        packing.join_bits(scales, _VECTOR_BITS),
        packing.join_bits(np.column_stack([colors, alphas]), _COLOR_BITS),
    ]
    rest = packing.to_bytes(g.sh[:, 1:].numpy() * 32 + 127.5).transpose(0, 2, 1)[order]
    elements = {
        "chunk": (len(mean_bounds), [f"float {name}" for name in _BOUNDS]),
        "vertex": (len(g), [f"uint {name}" for name in _WORDS]),
    }
    if rest.size:
        elements["sh"] = (len(g), [f"uchar f_rest_{i}" for i in range(rest[0].size)])
    yield header_bytes(splat_comments(model.origin, model.antialiased, model.up), elements)
    yield np.hstack([mean_bounds, scale_bounds, color_bounds]).astype("<f4").tobytes()
    yield np.column_stack(words).astype("<u4").tobytes()
    yield rest.tobytes()


def _spatial_order(means: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Order `rows` into compact chunks by splitting the longest side. Unlike Morton order, outliers do no harm."""
    if len(rows) <= _CHUNK:
        return rows
    points = means[rows].T.copy()
    half = -(-len(rows) // (2 * _CHUNK)) * _CHUNK
    rows = rows[points[np.ptp(points, axis=1).argmax()].argsort(kind="stable")]
    return np.concatenate([_spatial_order(means, rows[:half]), _spatial_order(means, rows[half:])])


def _quantise(values: np.ndarray, bits: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:  # [N, 3]
    """The quantised values [N, 3], and each chunk's lowest and highest values [chunks, 6]."""
    starts, chunk = np.arange(0, len(values), _CHUNK), np.arange(len(values)) // _CHUNK
    low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    shares = (values - low[chunk]) / np.where(high > low, high - low, 1)[chunk]
    return np.rint(shares * (2 ** np.array(bits) - 1)), np.hstack([low, high])


def read_compressed_ply(file: BinaryIO, header: Header, warn: Warn) -> Model:
    def columns(element: str, names: Sequence[str], dtype: type) -> np.ndarray:
        require_properties(names, header.elements[element].names, header.path)
        blocks = row_blocks(file, header, element)
        nothing: np.ndarray = np.empty((0, len(names)), dtype)
        return np.concatenate([nothing, *(structured_to_unstructured(block[list(names)], dtype) for block in blocks)])

    words = columns("vertex", _WORDS, np.uint32)
    require_nonzero_end(words[-1:], header.path)
    count, coloured = len(words), "min_r" in header.elements["chunk"].names  # early files have no colour bounds
    bounds = columns("chunk", _BOUNDS if coloured else _BOUNDS[:12], np.float32)
    harmonics = header.elements.get("sh")
    if len(bounds) * _CHUNK < count or (harmonics and harmonics.count != count):
        raise cut_short(header.path, f"its chunks or harmonics do not match its {count:,} Gaussians")
    warn_of_unread(header, {"chunk": _BOUNDS, "vertex": _WORDS, "sh": ()}, warn)
    chunk = np.arange(count) // _CHUNK

    def restored(levels: np.ndarray, bits: tuple[int, ...], triple: int) -> np.ndarray:
        shares = levels.astype(np.float32) / (2 ** np.array(bits, np.float32) - 1)
        if 6 * triple == bounds.shape[1]:
            return shares
        low, high = np.hsplit(bounds[:, 6 * triple : 6 * triple + 6], 2)
        with np.errstate(invalid="ignore", over="ignore"):
            return low[chunk] * (1 - shares) + high[chunk] * shares

    quats, colors = packing.split_bits(words[:, 1], _QUAT_BITS), packing.split_bits(words[:, 3], _COLOR_BITS)
    sh = (restored(colors[:, :3], _COLOR_BITS[:3], 2) - 0.5) / SH_DC
    if harmonics and (rest := rest_names(harmonics.names, header.path, warn)):
        levels = columns("sh", rest, np.uint8)
        require_nonzero_end(levels[-1:], header.path)
        sh = np.hstack([sh, _SH_LEVELS[levels]])
    gaussians = from_arrays(
        means=restored(packing.split_bits(words[:, 0], _VECTOR_BITS), _VECTOR_BITS, 0),
        log_scales=restored(packing.split_bits(words[:, 2], _VECTOR_BITS), _VECTOR_BITS, 1),
        quats=packing.from_smallest_three(quats[:, 0], quats[:, 1:] / 511.5 - 1),
        logit_opacities=packing.logits_of(colors[:, 3] / 255),
        sh=sh.reshape(count, sh.shape[1] // 3, 3),
    )
    return Model(gaussians=gaussians, **header_metadata(header))


COMPRESSED_PLY = SplatFormat(
    name="compressed PLY",
    encode=encode_compressed_ply,
    read=partial(read_splat_ply, read_compressed_ply),
    recognise=lambda path, start: is_ply(start) and is_compressed(path),
)

"""Conversions that the compact formats share."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from splatapp.formats.guards import LOGIT_LIMIT
from splatapp.simd.threads import thread_count

_OTHERS = np.array([[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]])


def to_bytes(values: np.ndarray) -> np.ndarray:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def logits_of(opacities: np.ndarray) -> np.ndarray:
    return torch.from_numpy(opacities).logit().clamp(-LOGIT_LIMIT, LOGIT_LIMIT).numpy()


def unit_quats(quats: Tensor) -> Tensor:  # [N, 4] wxyz
    """Normalise quaternions. One of zero length becomes the identity, which is how it is drawn."""
    lengths = quats.double().norm(dim=1, keepdim=True)
    return torch.where(lengths > 0, quats / lengths, lengths.new_tensor([1, 0, 0, 0])).to(quats.dtype)


def smallest_three(quats: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # [N, 4] unit
    """The index [N] of the largest component, and the other three [N, 3], scaled to -1..1 as if it were positive."""
    largest = np.abs(quats).argmax(1)
    signs = np.sign(np.take_along_axis(quats, largest[:, None], 1))
    return largest.astype(np.uint32), (np.take_along_axis(quats, _OTHERS[largest], 1) * signs * 2**0.5).clip(-1, 1)


def from_smallest_three(largest: np.ndarray, others: np.ndarray) -> np.ndarray:  # [N], [N, 3] -> [N, 4]
    others = others.astype(np.float32) * np.float32(0.5**0.5)
    quats = np.sqrt((1 - np.einsum("ij,ij->i", others, others)).clip(0))[:, None].repeat(4, 1)
    np.put_along_axis(quats, _OTHERS[largest], others, 1)
    return quats


def join_bits(fields: np.ndarray, widths: tuple[int, ...]) -> np.ndarray:  # [N, F] -> [N] uint32
    """Pack each row's fields into one word, with the first field in the highest bits."""
    words = np.zeros(len(fields), np.uint32)
    for field, width in zip(fields.T, widths, strict=True):
        words = words << np.uint32(width) | field.astype(np.uint32)
    return words


def split_bits(words: np.ndarray, widths: tuple[int, ...]) -> np.ndarray:  # [N] -> [N, F] uint32
    shifts = 32 - np.cumsum(widths)
    return words[:, None] >> shifts.astype(np.uint32) & (2 ** np.array(widths) - 1).astype(np.uint32)


def morton_order(points: np.ndarray) -> np.ndarray:  # [N, 3] -> [N]
    """Neighbours in space become neighbours in memory, which helps both caches and compression."""
    # Cells go by rank, which ignores strays. Each cell's ten bits are spread out to every third place.
    spread = sum((np.arange(1024) >> bit & 1) << 3 * bit for bit in range(10))
    by_rank = np.take(spread, np.arange(len(points)) * 1024 // len(points))
    codes = np.zeros(len(points), np.int64)
    with ThreadPoolExecutor(thread_count()) as pool:
        for axis, order in enumerate(pool.map(lambda values: values.argsort(kind="stable"), points.T.copy())):
            codes[order] += by_rank << axis
    return codes.argsort(kind="stable")

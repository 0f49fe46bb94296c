"""Launching, and moving rows four floats at a time.

A thread works on one row. Column by column, a warp would touch 32 cache lines for every float.
"""

import zlib
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from splatapp.core import densify_stats, harmonics
from splatapp.render import conventions

THREADS = 128  # of a program, at Triton's default of four warps
_NUMBERS = [
    (name, value)
    for module in (conventions, harmonics, densify_stats)
    for name, value in vars(module).items()
    if isinstance(value, int | float)
]
CONSTANTS_DIGEST = zlib.crc32(repr(_NUMBERS).encode())


def launch(kernel: Any, grid: tuple[int, ...], first: Tensor, /, *others: Any, **constants: int) -> None:
    """Triton launches on the current device, which need not be that of the tensors.

    Its cache on disk overlooks constants that a kernel reads from another module. So each takes their `digest`,
    or after an upgrade it could run with the old ones.
    """
    if all(grid):
        with torch.cuda.device_of(first):
            kernel[grid](first, *others, **constants, digest=CONSTANTS_DIGEST, enable_fp_fusion=True)


def programs(count: int, each: int = THREADS) -> int:
    return -(-count // each)


def eighths(rows: Tensor) -> int:
    """The width of `rows` divided by 8. A kernel that multiplies it by 8 again knows that each row is aligned."""
    assert rows.is_contiguous() and rows.shape[1] % 8 == 0
    return rows.shape[1] // 8


def row_limits(gate: Tensor | None, count: Tensor | None, index: Tensor) -> tuple[Tensor, Tensor, int]:
    """The arguments of `rows_in_use`. Stand-ins for those that are None keep a kernel from compiling twice."""
    is_open, no_limit = _stand_ins(index.device)
    return is_open if gate is None else gate, no_limit if count is None else count, len(index)


@cache
def _stand_ins(device: torch.device) -> tuple[Tensor, Tensor]:
    return torch.ones((), dtype=torch.bool, device=device), torch.full((), 2**62, dtype=torch.int64, device=device)


@triton.jit
def rows_in_use(gate: tl.tensor, limit: tl.tensor, count: tl.tensor) -> tl.tensor:
    return tl.where(tl.load(gate) != 0, tl.minimum(tl.load(limit), count), 0)


@triton.jit
def program_rows(block: tl.constexpr) -> tl.tensor:
    return tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)


@triton.jit
def load_quad(starts: tl.tensor, mask: tl.tensor) -> tl.tuple:
    values = tl.load(starts[:, None] + tl.arange(0, 4)[None, :], mask=mask[:, None], other=0.0)
    even, odd = tl.split(tl.reshape(values, [starts.shape[0], 2, 2]))
    first, third = tl.split(even)
    second, fourth = tl.split(odd)
    return first, second, third, fourth


@triton.jit
def store_quad(starts: tl.tensor, mask: tl.tensor, quad: tl.tuple) -> None:
    values = tl.reshape(tl.join(tl.join(quad[0], quad[2]), tl.join(quad[1], quad[3])), [starts.shape[0], 4])
    tl.store(starts[:, None] + tl.arange(0, 4)[None, :], values, mask=mask[:, None])

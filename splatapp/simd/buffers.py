"""Recycled memory for the arrays of a step. Fresh pages cost about as much as the kernels that fill them."""

import math
import weakref
from collections import defaultdict

import numpy as np
from numpy.typing import DTypeLike

_ALIGNMENT = 64
_HEADROOM = 1.25
_idle: defaultdict[str, list[memoryview]] = defaultdict(list)


def recycled(purpose: str, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
    """An uninitialised array, aligned to a cache line.

    Its memory serves the same `purpose` again once the array and every view or tensor of it are gone.
    """
    count = math.prod(shape)
    needed = count * np.dtype(dtype).itemsize
    idle = _idle[purpose]
    try:
        block = idle.pop()
    except IndexError:
        block = None
    if block is None or len(block) < needed:
        fresh = np.empty(int(needed * _HEADROOM) + _ALIGNMENT, np.uint8)
        block = fresh[-fresh.ctypes.data % _ALIGNMENT :].data
    # Behind a memoryview, NumPy keeps `lease` as the base of all its views instead of skipping to the memory's owner.
    lease = np.frombuffer(block, dtype, count)
    weakref.finalize(lease, idle.append, block).atexit = False
    return lease.reshape(shape)


def release_idle() -> None:
    for idle in list(_idle.values()):  # another thread may add a purpose meanwhile
        idle.clear()

"""The widest vectors that this CPU has: two groups of eight lanes with AVX-512, and otherwise one.

The operations of `lanes.py` work on them. These functions make them, and take them apart.
"""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from splatapp.simd import lanes
from splatapp.simd.jit import inlined
from splatapp.simd.memory import address_of, emit_totals, load_vector, loader, stacker, store_vector
from splatapp.simd.vectors import LanesType, operation, shuffled

# Numba keeps machine code by these same features, so a cached kernel always has this width.
_FEATURES = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
GROUPS = 2 if "+avx512f" in _FEATURES.split(",") else 1
WIDTH = GROUPS * lanes.WIDTH

_NUMBERS = np.arange(WIDTH, dtype=np.float32)
_PLACES, _GROUP_NUMBERS = _NUMBERS % lanes.WIDTH, _NUMBERS // lanes.WIDTH

load, stack_block = loader(WIDTH), stacker(WIDTH)


@operation(LanesType, LanesType, width=WIDTH)
def fill(builder: Any, value: Any) -> Any:
    return value


@inlined
def lane_numbers() -> lanes.Lanes:
    return load(_NUMBERS, 0)


@inlined
def lane_places() -> tuple[lanes.Lanes, lanes.Lanes]:
    """Each lane's place in its group, and the number of its group."""
    return load(_PLACES, 0), load(_GROUP_NUMBERS, 0)


@intrinsic
def load_groups(_: Any, memory: Any, first: Any, last: Any) -> Any:
    """The first group of lanes from index `first`, and the second, if there is one, from `last`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        addresses = [address_of(context, builder, memory, values[0], index) for index in values[1 : 1 + GROUPS]]
        groups = [load_vector(builder, address, LanesType(lanes.WIDTH).in_llvm) for address in addresses]
        return shuffled(builder, groups[0], groups[-1], range(WIDTH))

    return LanesType(WIDTH)(memory, types.intp, types.intp), emit


@intrinsic
def store_groups(_: Any, memory: Any, first: Any, last: Any, value: Any) -> Any:
    """The inverse of `load_groups`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for group in range(GROUPS):
            part = shuffled(builder, values[3], values[3], range(group * lanes.WIDTH, (group + 1) * lanes.WIDTH))
            store_vector(builder, address_of(context, builder, memory, values[0], values[1 + group]), part)

    return types.none(memory, types.intp, types.intp, LanesType(WIDTH)), emit


@intrinsic
def store_totals(_: Any, memory: Any, vectors: Any) -> Any:
    """Element i of `memory` becomes the sum over the lanes of `vectors[i]`, of which there are 16."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        rows = cgutils.unpack_tuple(builder, values[1])
        for first in range(0, len(rows), WIDTH):
            address = address_of(context, builder, memory, values[0], cgutils.intp_t(first))
            store_vector(builder, address, emit_totals(builder, rows[first : first + WIDTH]))

    return types.none(memory, types.UniTuple(LanesType(WIDTH), 16)), emit

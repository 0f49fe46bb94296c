"""Pointers, stack space and vector loads for Numba kernels. Nothing here checks bounds.

Indices are flat, counted in elements, and always 64 bits wide, whatever the type they were stored in.
"""

from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from splatapp.simd.lanes import FLOAT_VECTOR, LANES, WIDTH, WORD_VECTOR, WORDS

Pointer: TypeAlias = Any  # to scalars
Block: TypeAlias = Any  # a pointer to Lanes

CACHE_LINE = 16  # floats
_I32 = ir.IntType(32)


def _address(context: Any, builder: Any, kind: Any, memory: Any, index: Any) -> Any:
    if isinstance(kind, types.Array):
        if kind.layout != "C":
            raise TypeError("kernels take C-contiguous arrays")
        memory = context.make_array(kind)(context, builder, memory).data
    return builder.gep(memory, [index])


def _load_vector(builder: Any, address: Any, vector: Any, align: int = 4) -> Any:
    return builder.load(builder.bitcast(address, vector.as_pointer()), align=align)


def _store_vector(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=4)


@intrinsic
def at(_: Any, memory: Any, index: Any) -> Any:
    """A pointer to element `index` of an array or pointer."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _address(context, builder, memory, *values)

    return types.CPointer(memory.dtype)(memory, types.intp), emit


@intrinsic
def load(_: Any, memory: Any, index: Any) -> Any:
    """WIDTH consecutive elements: Words from uint32, and Lanes from float32 or uint8."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, memory, *values)
        if memory.dtype == types.uint8:
            octets = _load_vector(builder, address, ir.VectorType(ir.IntType(8), WIDTH), align=1)
            return builder.uitofp(octets, FLOAT_VECTOR)
        return _load_vector(builder, address, WORD_VECTOR if memory.dtype == types.uint32 else FLOAT_VECTOR)

    result = {types.float32: LANES, types.uint8: LANES, types.uint32: WORDS}[memory.dtype]
    return result(memory, types.intp), emit


@intrinsic
def store(_: Any, memory: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _store_vector(builder, _address(context, builder, memory, *values[:2]), values[2])

    return types.none(memory, types.intp, {types.float32: LANES, types.uint32: WORDS}[memory.dtype]), emit


@intrinsic(prefer_literal=True)
def stack_block(_: Any, count: Any) -> Any:
    """Room for a constant number of Lanes on the stack, not cleared."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            space = builder.alloca(ir.ArrayType(FLOAT_VECTOR, count.literal_value))
            space.align = 64
        return builder.bitcast(space, FLOAT_VECTOR.as_pointer())

    return types.CPointer(LANES)(count), emit


@intrinsic
def viewed_as(_: Any, pointer: Any, scalar: Any) -> Any:
    """The same memory as scalars of a NumPy type."""
    result = types.CPointer(scalar.instance_type)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(pointer, scalar), emit


def _deal(builder: Any, a: Any, b: Any, run: int) -> tuple[Any, Any]:
    """Swap the odd runs of `run` lanes in `a` with the even runs in `b`: one level of a transpose."""
    low = [lane + (WIDTH - run if lane & run else 0) for lane in range(WIDTH)]
    high = [lane + run for lane in low]
    return builder.shuffle_vector(a, b, WORD_VECTOR(low)), builder.shuffle_vector(a, b, WORD_VECTOR(high))


@intrinsic
def transposed(_: Any, vectors: Any) -> Any:
    """A tuple of WIDTH Lanes, with lanes and tuple positions swapped."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = cgutils.unpack_tuple(builder, values[0])
        for run in (4, 2, 1):
            for row in range(WIDTH):
                if not row & run:
                    rows[row], rows[row + run] = _deal(builder, rows[row], rows[row + run], run)
        return context.make_tuple(builder, vectors, rows)

    return vectors(types.UniTuple(LANES, WIDTH)), emit


@intrinsic
def totals(_: Any, vectors: Any) -> Any:
    """Lane i is the sum over the lanes of `vectors[i]`, added in a fixed order."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = cgutils.unpack_tuple(builder, values[0])
        for run in (1, 2, 4):
            rows = [builder.fadd(*_deal(builder, rows[i], rows[i + 1], run)) for i in range(0, len(rows), 2)]
        return rows[0]

    return LANES(types.UniTuple(LANES, WIDTH)), emit


@intrinsic
def prefetch(_: Any, memory: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, memory, *values), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])  # a read, of data, into every cache

    return types.none(memory, types.intp), emit


@intrinsic
def widened(_: Any, index: Any) -> Any:
    return types.intp(types.intp), lambda _, builder, __, values: values[0]


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The position of the lowest set bit of a nonzero integer."""
    return types.intp(types.intp), lambda _, builder, __, values: builder.cttz(values[0], cgutils.true_bit)


@intrinsic
def bit_length(_: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sub(cgutils.intp_t(cgutils.intp_t.width), builder.ctlz(values[0], cgutils.false_bit))

    return types.intp(types.intp), emit


@intrinsic
def next_task(_: Any, counter: Any) -> Any:
    """Take the next number from an int64 counter that threads share."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, counter, values[0], cgutils.intp_t(0))
        return builder.atomic_rmw("add", address, ir.IntType(64)(1), "acq_rel")

    return types.int64(counter), emit


@intrinsic
def peek(_: Any, counter: Any) -> Any:
    """Read such a counter, and with it all that was written before it was raised."""
    return types.int64(counter), lambda _, builder, __, values: builder.load_atomic(values[0], "acquire", 8)

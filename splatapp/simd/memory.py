"""Pointers, stack space and vector loads for Numba kernels. Nothing here checks bounds.

Indices are flat, counted in elements, and always 64 bits wide, whatever the type they were stored in.
"""

from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from splatapp.simd.lanes import WIDTH
from splatapp.simd.vectors import LanesType, WordsType, shuffled

Pointer: TypeAlias = Any  # to scalars
Block: TypeAlias = Any  # a pointer to Lanes

CACHE_LINE = 16  # floats
_I32 = ir.IntType(32)


def address_of(context: Any, builder: Any, kind: Any, memory: Any, index: Any) -> Any:
    if isinstance(kind, types.Array):
        if kind.layout != "C":
            raise TypeError("kernels take C-contiguous arrays")
        memory = context.make_array(kind)(context, builder, memory).data
    return builder.gep(memory, [index])


def load_vector(builder: Any, address: Any, vector: Any, align: int = 4) -> Any:
    return builder.load(builder.bitcast(address, vector.as_pointer()), align=align)


def store_vector(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=4)


@intrinsic
def at(_: Any, memory: Any, index: Any) -> Any:
    """A pointer to element `index` of an array or pointer."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return address_of(context, builder, memory, *values)

    return types.CPointer(memory.dtype)(memory, types.intp), emit


def loader(width: int) -> Any:
    """`load` for vectors of `width` lanes."""

    @intrinsic
    def load(_: Any, memory: Any, index: Any) -> Any:
        result = WordsType(width) if memory.dtype == types.uint32 else LanesType(width)
        assert memory.dtype in (types.float32, types.uint8, types.uint32)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            address = address_of(context, builder, memory, *values)
            if memory.dtype == types.uint8:
                octets = load_vector(builder, address, ir.VectorType(ir.IntType(8), width), align=1)
                return builder.uitofp(octets, result.in_llvm)
            return load_vector(builder, address, result.in_llvm)

        return result(memory, types.intp), emit

    return load


def stacker(width: int) -> Any:
    """`stack_block` for vectors of `width` lanes."""

    @intrinsic(prefer_literal=True)
    def stack_block(_: Any, count: Any) -> Any:
        if not isinstance(count, types.IntegerLiteral):
            return None

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            with builder.goto_entry_block():
                space = builder.alloca(ir.ArrayType(LanesType(width).in_llvm, count.literal_value))
                space.align = 64
            return builder.bitcast(space, LanesType(width).in_llvm.as_pointer())

        return types.CPointer(LanesType(width))(count), emit

    return stack_block


load = loader(WIDTH)  # consecutive elements: Words from uint32, and Lanes from float32 or uint8
stack_block = stacker(WIDTH)  # room for a constant number of Lanes on the stack, not cleared


@intrinsic
def store(_: Any, memory: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        store_vector(builder, address_of(context, builder, memory, *values[:2]), values[2])

    fits = isinstance(value, {types.float32: LanesType, types.uint32: WordsType}[memory.dtype])
    return (types.none(memory, types.intp, value), emit) if fits else None


@intrinsic
def viewed_as(_: Any, pointer: Any, scalar: Any) -> Any:
    """The same memory as scalars of a NumPy type."""
    result = types.CPointer(scalar.instance_type)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(pointer, scalar), emit


def _deal(builder: Any, a: Any, b: Any, run: int) -> tuple[Any, Any]:
    """Swap the odd runs of `run` lanes in `a` with the even runs in `b`: one level of a transpose."""
    low = [lane + (a.type.count - run if lane & run else 0) for lane in range(a.type.count)]
    return shuffled(builder, a, b, low), shuffled(builder, a, b, [lane + run for lane in low])


@intrinsic
def transposed(_: Any, vectors: Any) -> Any:
    """A tuple of WIDTH Lanes, with lanes and tuple positions swapped; wider ones, in groups of WIDTH lanes."""
    assert len(vectors) == WIDTH

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = cgutils.unpack_tuple(builder, values[0])
        for run in (4, 2, 1):
            for row in range(WIDTH):
                if not row & run:
                    rows[row], rows[row + run] = _deal(builder, rows[row], rows[row + run], run)
        return context.make_tuple(builder, vectors, rows)

    return vectors(vectors), emit


def emit_totals(builder: Any, rows: list[Any]) -> Any:
    run = 1
    while len(rows) > 1:
        rows, run = [builder.fadd(*_deal(builder, rows[i], rows[i + 1], run)) for i in range(0, len(rows), 2)], 2 * run
    return rows[0]


@intrinsic
def totals(_: Any, vectors: Any) -> Any:
    """Lane i is the sum over the lanes of `vectors[i]`, added in a fixed order."""
    assert len(vectors) == vectors.dtype.width
    return vectors.dtype(vectors), lambda _, builder, __, values: emit_totals(
        builder, cgutils.unpack_tuple(builder, values[0])
    )


@intrinsic
def prefetch(_: Any, memory: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(address_of(context, builder, memory, *values), cgutils.voidptr_t)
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
def bit_count(_: Any, word: Any) -> Any:
    return types.intp(types.intp), lambda _, builder, __, values: builder.ctpop(values[0])


@intrinsic
def bit_length(_: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sub(cgutils.intp_t(cgutils.intp_t.width), builder.ctlz(values[0], cgutils.false_bit))

    return types.intp(types.intp), emit


@intrinsic
def next_task(_: Any, counter: Any) -> Any:
    """Take the next number from an int64 counter that threads share."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = address_of(context, builder, counter, values[0], cgutils.intp_t(0))
        return builder.atomic_rmw("add", address, ir.IntType(64)(1), "acq_rel")

    return types.int64(counter), emit


@intrinsic
def peek(_: Any, counter: Any) -> Any:
    """Read such a counter, and with it all that was written before it was raised."""
    return types.int64(counter), lambda _, builder, __, values: builder.load_atomic(values[0], "acquire", 8)

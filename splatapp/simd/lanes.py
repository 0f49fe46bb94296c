"""An explicit SIMD value for Numba kernels: `Lanes`, eight float32 in one LLVM vector.

Numba's auto-vectoriser cannot be relied on for these loops. LLVM lowers the generic vector operations here to
AVX2, NEON or SSE on the user's own CPU, so kernels stay Python and need no compiler.

Arithmetic and comparisons work as on numbers. A scalar operand is rounded to float32 and fills all lanes.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

WIDTH = 8

# For annotations: these values exist only in compiled code.
Lanes: TypeAlias = Any  # float32 x WIDTH
Mask: TypeAlias = Any  # bool x WIDTH
Words: TypeAlias = Any  # uint32 x WIDTH

FLOAT_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
WORD_VECTOR = ir.VectorType(ir.IntType(32), WIDTH)
_FUSE = ("contract", "nsz")  # allows fused multiply-adds, but keeps NaN and the order of sums


class VectorType(types.Type):
    def __init__(self, name: str, element_bits: int) -> None:
        self.element_bits = element_bits
        super().__init__(name=name)


LANES, MASK, WORDS = VectorType("Lanes", 32), VectorType("Mask", 1), VectorType("Words", 32)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        element = ir.FloatType() if kind == LANES else ir.IntType(kind.element_bits)
        super().__init__(manager, kind, ir.VectorType(element, WIDTH))


def _operation(result: Any, *operands: Any, spelled: Sequence[Any] = ()) -> Callable[[Any], Any]:
    """Turn `emit(builder, *vectors)` into a function of the vectors that kernels can call.

    With `spelled`, it overloads those operators instead, wherever at least one operand is a vector.
    """

    def register(emit: Any) -> Any:
        def type_of(*given: Any) -> Any:
            fits = all(
                kind == wanted or (wanted == LANES and isinstance(kind, types.Number))
                for kind, wanted in zip(given, operands, strict=True)
            )
            ours = not spelled or any(isinstance(kind, VectorType) for kind in given)
            return result if fits and ours else None

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vectors = [
                value
                if isinstance(kind, VectorType)
                else _broadcast(builder, context.cast(builder, value, kind, types.float32))
                for value, kind in zip(values, signature.args, strict=True)
            ]
            return emit(builder, *vectors)

        # Numba reads the arity from the typer's signature.
        typer = {1: lambda a: type_of(a), 2: lambda a, b: type_of(a, b), 3: lambda a, b, c: type_of(a, b, c)}[
            len(operands)
        ]
        patterns: list[tuple[Any, ...]] = [(types.Any,) * len(operands)]
        if spelled:
            patterns = [operands]
            if operands == (LANES, LANES):
                patterns += [(LANES, types.Number), (types.Number, LANES)]
        for function in spelled or [emit]:
            type_callable(function)(lambda _: typer)
            for pattern in patterns:
                lower_builtin(function, *pattern)(lower)
        return emit

    return register


def _broadcast(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(FLOAT_VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _words(0))


def _floats(value: float) -> Any:
    return FLOAT_VECTOR([float(np.float32(value))] * WIDTH)


def _words(value: int) -> Any:
    return WORD_VECTOR([value] * WIDTH)


def _llvm(builder: Any, name: str, *vectors: Any) -> Any:
    signature = ir.FunctionType(FLOAT_VECTOR, [FLOAT_VECTOR] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{WIDTH}f32")
    return builder.call(function, vectors)


def _polynomial(builder: Any, x: Any, coefficients: Sequence[float]) -> Any:
    value = _floats(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = _llvm(builder, "fmuladd", value, x, _floats(coefficient))
    return value


def _power_of_two(builder: Any, x: Any) -> Any:
    fit = np.polynomial.Chebyshev.interpolate(np.exp2, 6, domain=[-0.5, 0.5])
    shifter = _floats(1.5 * 2**23)  # adding it leaves the nearest integer in the low bits
    shifted = builder.fadd(x, shifter)
    fraction = builder.fsub(x, builder.fsub(shifted, shifter))
    mantissa = _polynomial(builder, fraction, list(fit.convert(kind=np.polynomial.Polynomial).coef))
    exponent = builder.shl(builder.bitcast(shifted, WORD_VECTOR), _words(23))
    return builder.bitcast(builder.add(builder.bitcast(mantissa, WORD_VECTOR), exponent), FLOAT_VECTOR)


def _overload_operators() -> None:
    for name, spelled in {
        "fadd": (operator.add, operator.iadd),
        "fsub": (operator.sub, operator.isub),
        "fmul": (operator.mul, operator.imul),
        "fdiv": (operator.truediv,),
    }.items():
        _operation(LANES, LANES, LANES, spelled=spelled)(
            lambda builder, a, b, name=name: getattr(builder, name)(a, b, flags=_FUSE)
        )
    for sign, test in {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}.items():
        _operation(MASK, LANES, LANES, spelled=[test])(
            lambda builder, a, b, sign=sign: builder.fcmp_ordered(sign, a, b)
        )
    for kind in (MASK, WORDS):
        _operation(kind, kind, kind, spelled=[operator.and_, operator.iand])(lambda builder, a, b: builder.and_(a, b))
    _operation(LANES, LANES, spelled=[operator.neg])(lambda builder, a: builder.fneg(a))
    _operation(LANES, LANES, spelled=[abs])(lambda builder, a: _llvm(builder, "fabs", a))


_overload_operators()


@_operation(LANES, LANES)
def fill(builder: Any, value: Any) -> Any:
    return value


@_operation(LANES, MASK, LANES, LANES)
def where(builder: Any, mask: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(mask, then, otherwise)


@_operation(LANES, LANES, LANES)
def minimum(builder: Any, a: Any, b: Any) -> Any:
    """Gives `b` where either is NaN."""
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_operation(LANES, LANES, LANES)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """Gives `b` where either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_operation(LANES, LANES)
def sqrt(builder: Any, x: Any) -> Any:
    return _llvm(builder, "sqrt", x)


@_operation(LANES, LANES)
def floor(builder: Any, x: Any) -> Any:
    return _llvm(builder, "floor", x)


@_operation(LANES, LANES)
def ceil(builder: Any, x: Any) -> Any:
    return _llvm(builder, "ceil", x)


@_operation(LANES, LANES)
def exp2(builder: Any, x: Any) -> Any:
    """2**x for |x| < 125, and garbage beyond."""
    return _power_of_two(builder, x)


@_operation(LANES, LANES)
def exp(builder: Any, x: Any) -> Any:
    """e**x, saturating near the ends of float32's range. NaN stays NaN."""
    power = builder.fmul(x, _floats(np.log2(np.e)))
    for sign, limit in (("<", _floats(-125)), (">", _floats(125))):
        power = builder.select(builder.fcmp_ordered(sign, power, limit), limit, power)
    return builder.select(builder.fcmp_unordered("uno", x, x), x, _power_of_two(builder, power))


@_operation(LANES, LANES)
def log2(builder: Any, x: Any) -> Any:
    """For positive, normal x: the exponent, plus the atanh series of a mantissa near 1."""
    raw = builder.bitcast(x, WORD_VECTOR)
    exponent = builder.ashr(builder.sub(raw, _words(int(np.float32(0.5**0.5).view(np.int32)))), _words(23))
    mantissa = builder.bitcast(builder.sub(raw, builder.shl(exponent, _words(23))), FLOAT_VECTOR)
    ratio = builder.fdiv(builder.fsub(mantissa, _floats(1)), builder.fadd(mantissa, _floats(1)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / np.log(2) / n for n in (1, 3, 5, 7, 9)])
    return _llvm(builder, "fmuladd", series, ratio, builder.sitofp(exponent, FLOAT_VECTOR))


@_operation(types.intp, MASK)
def bits(builder: Any, mask: Any) -> Any:
    """An integer whose bit i is lane i."""
    return builder.zext(builder.bitcast(mask, ir.IntType(WIDTH)), cgutils.intp_t)


@_operation(MASK, WORDS)
def nonzero(builder: Any, words: Any) -> Any:
    return builder.icmp_unsigned("!=", words, _words(0))


@_operation(WORDS, LANES, LANES)
def bit_range(builder: Any, first: Any, last: Any) -> Any:
    """Bits `first` to `last` set, and none where last < first. Needs first >= 0 and last <= 31."""
    ones = _words(-1)
    broadcast = builder.shl(ones, builder.fptosi(first, WORD_VECTOR))
    to_last = builder.lshr(ones, builder.sub(_words(31), builder.fptosi(last, WORD_VECTOR)))
    return builder.select(builder.fcmp_ordered("<=", first, last), builder.and_(broadcast, to_last), _words(0))

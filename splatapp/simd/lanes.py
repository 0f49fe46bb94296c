"""An explicit SIMD value for Numba kernels: `Lanes`, float32 in one LLVM vector.

Numba's auto-vectoriser cannot be relied on for these loops. LLVM lowers the generic vector operations here to
AVX2, NEON or SSE on the user's own CPU, so kernels stay Python and need no compiler.

Arithmetic and comparisons work as on numbers. A scalar operand is rounded to float32 and fills all lanes. Every
operation takes vectors of WIDTH lanes, or those of `wide.py`, but never both.
"""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from splatapp.simd.vectors import LanesType, MaskType, WordsType, operation, shuffled

WIDTH = 8

# For annotations: these values exist only in compiled code.
Lanes: TypeAlias = Any  # float32
Mask: TypeAlias = Any  # bool
Words: TypeAlias = Any  # uint32

_FUSE = ("contract", "nsz")  # allows fused multiply-adds, but keeps NaN and the order of sums


def _floats(like: Any, value: float) -> Any:
    return LanesType(like.type.count).in_llvm([float(np.float32(value))] * like.type.count)


def _words(like: Any, value: int) -> Any:
    return WordsType(like.type.count).in_llvm([value] * like.type.count)


def _llvm(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{kind.count}f32")
    return builder.call(function, vectors)


def _polynomial(builder: Any, x: Any, coefficients: Sequence[float]) -> Any:
    value = _floats(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = _llvm(builder, "fmuladd", value, x, _floats(x, coefficient))
    return value


def _power_of_two(builder: Any, x: Any) -> Any:
    fit = np.polynomial.Chebyshev.interpolate(np.exp2, 6, domain=[-0.5, 0.5])
    shifter = _floats(x, 1.5 * 2**23)  # adding it leaves the nearest integer in the low bits
    shifted = builder.fadd(x, shifter)
    fraction = builder.fsub(x, builder.fsub(shifted, shifter))
    mantissa = _polynomial(builder, fraction, list(fit.convert(kind=np.polynomial.Polynomial).coef))
    exponent = builder.shl(builder.bitcast(shifted, _words(x, 0).type), _words(x, 23))
    return builder.bitcast(builder.add(builder.bitcast(mantissa, _words(x, 0).type), exponent), x.type)


def _overload_operators() -> None:
    for name, spelled in {
        "fadd": (operator.add, operator.iadd),
        "fsub": (operator.sub, operator.isub),
        "fmul": (operator.mul, operator.imul),
        "fdiv": (operator.truediv,),
    }.items():
        operation(LanesType, LanesType, LanesType, spelled=spelled)(
            lambda builder, a, b, name=name: getattr(builder, name)(a, b, flags=_FUSE)
        )
    for sign, test in {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}.items():
        operation(MaskType, LanesType, LanesType, spelled=[test])(
            lambda builder, a, b, sign=sign: builder.fcmp_ordered(sign, a, b)
        )
    for kind in (MaskType, WordsType):
        operation(kind, kind, kind, spelled=[operator.and_, operator.iand])(lambda builder, a, b: builder.and_(a, b))
    operation(LanesType, LanesType, spelled=[operator.neg])(lambda builder, a: builder.fneg(a))
    operation(LanesType, LanesType, spelled=[abs])(lambda builder, a: _llvm(builder, "fabs", a))


_overload_operators()


@operation(LanesType, LanesType, width=WIDTH)
def fill(builder: Any, value: Any) -> Any:
    return value


@operation(LanesType, MaskType, LanesType, LanesType)
def where(builder: Any, mask: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(mask, then, otherwise)


@operation(LanesType, LanesType, LanesType)
def minimum(builder: Any, a: Any, b: Any) -> Any:
    """Gives `b` where either is NaN."""
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@operation(LanesType, LanesType, LanesType)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """Gives `b` where either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@operation(LanesType, LanesType)
def sqrt(builder: Any, x: Any) -> Any:
    return _llvm(builder, "sqrt", x)


@operation(LanesType, LanesType)
def floor(builder: Any, x: Any) -> Any:
    return _llvm(builder, "floor", x)


@operation(LanesType, LanesType)
def ceil(builder: Any, x: Any) -> Any:
    return _llvm(builder, "ceil", x)


@operation(LanesType, LanesType)
def exp2(builder: Any, x: Any) -> Any:
    """2**x for |x| < 125, and garbage beyond."""
    return _power_of_two(builder, x)


@operation(LanesType, LanesType)
def exp(builder: Any, x: Any) -> Any:
    """e**x, saturating near the ends of float32's range. NaN stays NaN."""
    power = builder.fmul(x, _floats(x, np.log2(np.e)))
    for sign, limit in (("<", _floats(x, -125)), (">", _floats(x, 125))):
        power = builder.select(builder.fcmp_ordered(sign, power, limit), limit, power)
    return builder.select(builder.fcmp_unordered("uno", x, x), x, _power_of_two(builder, power))


@operation(LanesType, LanesType)
def log2(builder: Any, x: Any) -> Any:
    """For positive, normal x: the exponent, plus the atanh series of a mantissa near 1."""
    raw = builder.bitcast(x, _words(x, 0).type)
    exponent = builder.ashr(builder.sub(raw, _words(x, int(np.float32(0.5**0.5).view(np.int32)))), _words(x, 23))
    mantissa = builder.bitcast(builder.sub(raw, builder.shl(exponent, _words(x, 23))), x.type)
    ratio = builder.fdiv(builder.fsub(mantissa, _floats(x, 1)), builder.fadd(mantissa, _floats(x, 1)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / np.log(2) / n for n in (1, 3, 5, 7, 9)])
    return _llvm(builder, "fmuladd", series, ratio, builder.sitofp(exponent, x.type))


@operation(types.float32, LanesType)
def total(builder: Any, x: Any) -> Any:
    """The sum of the lanes, added by halves."""
    while (half := x.type.count // 2) > 0:
        x = builder.fadd(shuffled(builder, x, x, range(half)), shuffled(builder, x, x, range(half, 2 * half)))
    return builder.extract_element(x, ir.IntType(32)(0))


@operation(types.intp, MaskType)
def bits(builder: Any, mask: Any) -> Any:
    """An integer whose bit i is lane i."""
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), cgutils.intp_t)


@operation(MaskType, WordsType)
def nonzero(builder: Any, words: Any) -> Any:
    return builder.icmp_unsigned("!=", words, _words(words, 0))


@operation(WordsType, LanesType, LanesType)
def bit_range(builder: Any, first: Any, last: Any) -> Any:
    """Bits `first` to `last` set, and none where last < first. Needs first >= 0 and last <= 31."""
    ones = _words(first, -1)
    broadcast = builder.shl(ones, builder.fptosi(first, ones.type))
    to_last = builder.lshr(ones, builder.sub(_words(first, 31), builder.fptosi(last, ones.type)))
    return builder.select(builder.fcmp_ordered("<=", first, last), builder.and_(broadcast, to_last), _words(first, 0))

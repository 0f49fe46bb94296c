"""The types of SIMD vectors for Numba, and how an operation on them is declared."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable


class VectorType(types.Type):
    element = ir.IntType(32)

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"{type(self).__name__}{width}")

    @property
    def in_llvm(self) -> Any:
        return ir.VectorType(self.element, self.width)


class LanesType(VectorType):
    element = ir.FloatType()


class MaskType(VectorType):
    element = ir.IntType(1)


class WordsType(VectorType):
    pass


@register_model(LanesType)
@register_model(MaskType)
@register_model(WordsType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, kind.in_llvm)


def operation(result: Any, *operands: Any, spelled: Sequence[Any] = (), width: int = 0) -> Callable[[Any], Any]:
    """Turn `emit(builder, *vectors)` into a function that kernels can call. With a `width`, it takes scalars alone too.

    With `spelled`, it overloads those operators instead, wherever at least one operand is a vector.
    """

    def widths(given: Sequence[Any]) -> set[int]:
        return {kind.width for kind in given if isinstance(kind, VectorType)} or ({width} if width else set())

    def register(emit: Any) -> Any:
        def type_of(*given: Any) -> Any:
            fits = all(
                isinstance(kind, wanted) or (wanted is LanesType and isinstance(kind, types.Number))
                for kind, wanted in zip(given, operands, strict=True)
            )
            if not fits or len(widths(given)) != 1:
                return None
            return result(*widths(given)) if isinstance(result, type) else result

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vectors = [
                value
                if isinstance(kind, VectorType)
                else _broadcast(builder, context.cast(builder, value, kind, types.float32), *widths(signature.args))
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
            if operands == (LanesType, LanesType):
                patterns += [(LanesType, types.Number), (types.Number, LanesType)]
        for function in spelled or [emit]:
            type_callable(function)(lambda _: typer)
            for pattern in patterns:
                lower_builtin(function, *pattern)(lower)
        return emit

    return register


def shuffled(builder: Any, a: Any, b: Any, lanes: Sequence[int]) -> Any:
    """These `lanes` of `a` and `b` end to end."""
    return builder.shuffle_vector(a, b, WordsType(len(lanes)).in_llvm(list(lanes)))


def _broadcast(builder: Any, scalar: Any, width: int) -> Any:
    first = builder.insert_element(LanesType(width).in_llvm(ir.Undefined), scalar, ir.IntType(32)(0))
    return shuffled(builder, first, first, [0] * width)

"""A vector of single-precision numbers for Numba, which by itself vectorises only simple loops.

It has `+`, `-`, `*`, `/` and `min`, also with a number. LLVM fits it to the processor's registers.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_jitable, register_model

LANES = 16
# On the processor that Numba compiles for.
IN_ONE_REGISTER = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
Vector: TypeAlias = Any
Function = TypeVar("Function", bound=Callable[..., Any])


class _VectorType(types.Type):
    pass


_VECTOR, _NATIVE = _VectorType("genrecon.Vector"), ir.VectorType(ir.FloatType(), LANES)
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _NATIVE))


def inlined(function: Function) -> Function:
    """Compiles a part of a kernel."""
    return register_jitable(forceinline=True, error_model="numpy")(function)


def instruction(definition: Callable[..., Any]) -> Callable[..., Any]:
    """The definition maps its arguments' types to a signature and a function that emits LLVM's code."""
    return cast(Callable[..., Any], intrinsic(definition))


def _broadcast(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _VECTOR:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_NATIVE(None), number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))


def _define(function: Callable[..., Any], emit: Callable[[Any, Any, Any], Any]) -> None:
    def lowered(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *map(partial(_broadcast, context, builder), values, signature.args))

    applied = instruction(lambda typing, a, b: (_VECTOR(a, b), lowered))
    overload(function)(lambda a, b: (lambda a, b: applied(a, b)) if _VECTOR in (a, b) else None)


# A product and a sum may be fused, and nothing else is reordered.
_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(min, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, index = signature.args[0], cgutils.unpack_tuple(builder, values[1])
    array = context.make_array(kind)(context, builder, values[0])
    first = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(first, _NATIVE.as_pointer())


@instruction
def zeros(typing: Any) -> Any:
    return _VECTOR(), lambda *_: _NATIVE(None)


@instruction
def load(typing: Any, array: Any, index: Any) -> Any:
    """The numbers from that tuple of indices on, along the last axis. No bounds are checked."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), typ=_NATIVE, align=4)

    return _VECTOR(array, types.UniTuple(types.intp, array.ndim)), emit


@instruction
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.void(array, types.UniTuple(types.intp, array.ndim), _VECTOR), emit

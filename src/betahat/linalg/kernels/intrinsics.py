"""The steps of `instructions.py`, spelt out for LLVM."""

import operator
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from betahat.linalg.kernels import instructions
from betahat.linalg.kernels.compiling import Function

# Where a processor's vectors hold two numbers, LLVM takes two of them for four lanes.
_LANE_COUNT = 8 if llvm.get_host_cpu_features().get("avx512f") else 4
_VECTOR, _WORD = ir.VectorType(ir.DoubleType(), _LANE_COUNT), ir.IntType(32)


class _Lanes(types.Type):
    """Numba's type for a vector."""


_LANES = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _place(context: Any, builder: Any, kind: Any, values: Any, count: Any) -> Any:
    """The address of an entry, from an array or a pointer."""
    if isinstance(kind, types.Array):
        values = context.make_array(kind)(context, builder, values).data
    return builder.gep(values, [count])


@intrinsic
def _moved(_context: Any, values: Any, count: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _place(context, builder, values, *arguments)

    return types.CPointer(values.dtype)(values, types.intp), build


@intrinsic
def _seen_as(_context: Any, values: Any, dtype: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(dtype.instance_type)(values, dtype), build


@intrinsic
def _widened(_context: Any, low: Any, high: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_float, own = isinstance(value, types.Float), arguments[2].type
        names = ("llvm.minnum", "llvm.maxnum") if is_float else ("llvm.smin", "llvm.smax")
        kind, flags = ir.FunctionType(own, [own, own]), ("nnan", "nsz") if is_float else ()
        steps = (builder.module.declare_intrinsic(name, [own], kind) for name in names)
        ends = [
            builder.call(step, [end, arguments[2]], fastmath=flags)
            for step, end in zip(steps, arguments, strict=False)
        ]
        return context.make_tuple(builder, signature.return_type, ends)

    return types.UniTuple(value, 2)(value, value, value), build


@intrinsic
def _prefetch(_context: Any, values: Any, row: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        byte = ir.IntType(8).as_pointer()
        place = builder.bitcast(_place(context, builder, values, *arguments), byte)
        kind = ir.FunctionType(ir.VoidType(), [byte, _WORD, _WORD, _WORD])
        # To read, into the second cache, as data.
        hints = [_WORD(0), _WORD(2), _WORD(1)]
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind), [place, *hints]
        )

    return types.void(values, types.intp), build


@intrinsic
def _in_each_lane(_context: Any, value: Any) -> Any:
    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        one = builder.insert_element(_VECTOR(None), arguments[0], _WORD(0))
        return builder.shuffle_vector(one, one, ir.VectorType(_WORD, _LANE_COUNT)(None))

    return _LANES(types.float64), build


def _vector_place(context: Any, builder: Any, kind: Any, values: Any, row: Any) -> Any:
    return builder.bitcast(_place(context, builder, kind, values, row), _VECTOR.as_pointer())


@intrinsic
def _lanes_at(_context: Any, values: Any, row: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.load(_vector_place(context, builder, values, *arguments), align=8)

    return _LANES(values, types.intp), build


@intrinsic
def _put_lanes(_context: Any, values: Any, row: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _vector_place(context, builder, values, *arguments[:2]), 8)

    return types.void(values, types.intp, _LANES), build


@intrinsic
def _lane_sum(_context: Any, lanes: Any) -> Any:
    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        number, name = ir.DoubleType(), f"llvm.vector.reduce.fadd.v{_LANE_COUNT}f64"
        kind = ir.FunctionType(number, [number, _VECTOR])
        step = builder.module.declare_intrinsic(name, fnty=kind)
        return builder.call(step, [number(-0.0), arguments[0]], fastmath=("reassoc",))

    return types.float64(_LANES), build


def _allow_on_lanes(operation: Any, name: str) -> None:
    """Declared as Numba's own arithmetic is, since an overload is compiled for each use."""

    @infer_global(operation)
    class OnLanes(ConcreteTemplate):
        cases = (_LANES(_LANES, _LANES),)

    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return getattr(builder, name)(*arguments, flags=("contract",))

    lower_builtin(operation, _Lanes, _Lanes)(build)


def _calling(instruction: Any) -> Function:
    return lambda *arguments: instruction(*arguments)


_allow_on_lanes(operator.add, "fadd")
_allow_on_lanes(operator.mul, "fmul")

INSTRUCTIONS = {
    instructions.moved: _calling(_moved),
    instructions.seen_as: _calling(_seen_as),
    instructions.widened: _calling(_widened),
    instructions.prefetch: _calling(_prefetch),
    instructions.lane_count: lambda: _LANE_COUNT,
    instructions.in_each_lane: _calling(_in_each_lane),
    instructions.lanes_at: _calling(_lanes_at),
    instructions.put_lanes: _calling(_put_lanes),
    instructions.lane_sum: _calling(_lane_sum),
}

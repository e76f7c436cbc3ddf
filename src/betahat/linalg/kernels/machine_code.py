"""Have Numba turn a loop into a plain C function, which needs nothing of Numba to run."""

import re
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload
from numba.np.numpy_support import carray

from betahat.linalg.kernels import instructions
from betahat.linalg.kernels.compiling import Function, StandIns

_SCALARS = {
    "int": types.int64,
    "float": types.float64,
    "Pointers": types.CPointer(types.CPointer(types.float64)),
}
# Numba's calls to report an error or to free an array, which a loop never reaches.
_NEVER_CALLED = re.compile(r"^declare (.* @(?:numba_|NRT_|_?Py)\w*\(.*\)).*$", re.MULTILINE)
_NEVER_READ = re.compile(r"^(@Py\w+) = external .*$", re.MULTILINE)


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
        byte, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        place = builder.bitcast(_place(context, builder, values, *arguments), byte)
        kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        # To read, into the second cache, as data.
        hints = [word(0), word(2), word(1)]
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind), [place, *hints]
        )

    return types.void(values, types.intp), build


def _calling(instruction: Any) -> Function:
    return lambda *arguments: instruction(*arguments)


_INSTRUCTIONS = {
    instructions.moved: _calling(_moved),
    instructions.seen_as: _calling(_seen_as),
    instructions.widened: _calling(_widened),
    instructions.prefetch: _calling(_prefetch),
}


@cache
def _allow_calling(function: Function, own: Function) -> None:
    liberties = {"contract", "reassoc"} if hasattr(own, "in_any_order") else {"contract"}
    options: Any = {
        "_nrt": False,
        "error_model": "numpy",
        "fastmath": liberties,
        "forceinline": True,
        "no_cfunc_wrapper": True,
    }
    overload(function, jit_options=options, strict=False)(lambda *_: own)


def _argument(kind: Any, words: list[Any]) -> str:
    """The expression that makes an argument from the next words, whose types join `words`."""
    if kind is None:
        return "None"
    if isinstance(kind, tuple):
        return f"({''.join(f'{_argument(each, words)}, ' for each in kind)})"
    first = f"word{len(words)}"
    if kind in _SCALARS:
        words.append(_SCALARS[kind])
        return first
    dtype, rank = kind.split(":")
    words.append(types.CPointer(numba.from_dtype(np.dtype(dtype))))
    return f"carray({first}, {_argument(('int',) * int(rank), words)})"


def translate(loop: Function, functions: StandIns, kinds: Any, machine: Any) -> Any:
    """An LLVM module whose function `entry` runs the loop. `functions` are all that it takes."""
    for function, own in functions.items():
        _allow_calling(function, _INSTRUCTIONS.get(own, own))
    words: list[Any] = []
    call = f"loop{_argument(kinds, words)}"
    names = ", ".join(f"word{at}" for at in range(len(words)))
    body = f"return {call}" if loop.__annotations__["return"] else f"{call}; return 0"
    scope: dict[str, Any] = {"loop": loop, "carray": carray}
    exec(f"def entry({names}): {body}", scope)
    function = numba.cfunc(types.int64(*words))(scope["entry"])
    text = _NEVER_CALLED.sub(r"define internal \1 { unreachable }", function.inspect_llvm())
    module = llvm.parse_assembly(_NEVER_READ.sub(r"\1 = internal global i8 0", text))
    module.get_function(function.native_name).name = "entry"
    # Numba leaves out the pass that joins neighbouring operations into vectors.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.slp_vectorization, tuning.loop_vectorization, tuning.loop_unrolling = True, False, False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module

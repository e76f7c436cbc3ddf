"""Have Numba turn a loop into a plain C function, which needs nothing of Numba to run."""

import re
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import binding as llvm
from numba import types
from numba.extending import overload
from numba.np.numpy_support import carray

from betahat.linalg.kernels.compiling import Function, StandIns
from betahat.linalg.kernels.intrinsics import INSTRUCTIONS

_SCALARS = {
    "int": types.int64,
    "float": types.float64,
    "Pointers": types.CPointer(types.CPointer(types.float64)),
}
# Numba's calls to report an error or to free an array, which a loop never reaches.
_NEVER_CALLED = re.compile(r"^declare (.* @(?:numba_|NRT_|_?Py)\w*\(.*\)).*$", re.MULTILINE)
_NEVER_READ = re.compile(r"^(@Py\w+) = external .*$", re.MULTILINE)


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
        _allow_calling(function, INSTRUCTIONS.get(own, own))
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

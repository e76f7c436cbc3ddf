"""How a loop is compiled: by Numba on its first call ever, and from then on read from disk.

Numba takes most of a second to load even code that it has cached, which is more than a fit of ten
million rows. So its machine code is kept, and later processes load that with llvmlite alone.

A loop takes numbers, None, contiguous arrays, `Pointers` and tuples of these. It returns a whole
number or nothing. It may not make arrays or raise, and nothing checks its bounds.
"""

import ctypes
import hashlib
import inspect
import os
import sys
import threading
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

Loop = TypeVar("Loop", bound=Callable[..., Any])
Function = Callable[..., Any]
StandIns = Mapping[Function, Function]
"""Functions that a loop calls, with others to compile in their place."""
Kind = Any
"""What a loop is compiled for: int, float, None, `Pointers`, a dtype and rank, or a tuple."""

_COMPILING = "betahat is compiling its loops for large data. Later fits of this kind will not wait."
_TOOLS = ("compiling.py", "machine_code.py", "intrinsics.py")
_lock = threading.Lock()
_word_at = ctypes.c_size_t.from_address


class Pointers:
    """Any number of contiguous columns. To a loop, `columns[at]` points to float64 numbers."""

    __slots__ = ("_arrays", "table")

    def __init__(self, arrays: Sequence[Any]) -> None:
        self._arrays = arrays
        self.table = array("Q", map(address, arrays))

    def __getitem__(self, at: int) -> Any:
        return self._arrays[at]

    def __reduce__(self) -> tuple[Any, ...]:
        return Pointers, (self._arrays,)


def address(values: Any) -> int:
    """Where a contiguous array starts."""
    assert values.flags.c_contiguous
    # NumPy's C interface fixes this place, and `values.ctypes.data` takes five times as long.
    return _word_at(id(values) + object.__basicsize__).value


@cache
def _array_kind(dtype: Any, rank: int) -> str:
    return f"{dtype.str}:{rank}"


def _flatten(values: Iterable[Any], words: list[Any]) -> tuple[Kind, ...]:
    """The kind of each value. What the machine code is given for them is added to `words`."""
    kinds: list[Kind] = []
    for value in values:
        if isinstance(value, np.ndarray):
            words += (address(value), *value.shape)
            kinds.append(_array_kind(value.dtype, value.ndim))
        elif isinstance(value, Pointers):
            words.append(value.table.buffer_info()[0])
            kinds.append("Pointers")
        elif isinstance(value, tuple):
            kinds.append(_flatten(value, words))
        elif value is None:
            kinds.append(None)
        else:
            words.append(value)
            kinds.append("float" if isinstance(value, float) else "int")
    return tuple(kinds)


def _word_types(kind: Kind) -> list[Any]:
    if kind is None or isinstance(kind, tuple):
        return [own for each in kind or () for own in _word_types(each)]
    if kind in ("int", "float"):
        return [ctypes.c_int64 if kind == "int" else ctypes.c_double]
    return [ctypes.c_void_p] + [ctypes.c_int64] * int(kind.partition(":")[2] or 0)


@cache
def _processor() -> tuple[Any, str, str]:
    """LLVM, and the name and features of this processor."""
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _target_machine() -> Any:
    llvm, name, features = _processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(name, features, opt=3, jit=True)


def _functions(function: Function, stand_ins: StandIns) -> dict[Function, Function]:
    """The function and all that it calls, each with the one to compile in its place."""
    own = stand_ins.get(function, function)
    found, names = {function: own}, inspect.getclosurevars(own)
    for each in (*names.nonlocals.values(), *names.globals.values()):
        if inspect.isfunction(each):
            found |= _functions(each, stand_ins)
    return found


@cache
def _digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


@cache
def _announce() -> None:
    """Explain the wait to anyone who is watching, on a terminal or in a notebook."""
    if "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty()):
        print(_COMPILING, file=sys.stderr, flush=True)


def _machine_code(loop: Function, stand_ins: StandIns, kinds: Kind) -> bytes:
    """From the user's cache folder. If that cannot be written, each process compiles its own."""
    from platformdirs import user_cache_path

    (llvm, *processor), functions = _processor(), _functions(loop, stand_ins)
    # Newer Pythons list a function's globals in another order in each process.
    sources = sorted((own.__name__, _digest(inspect.getfile(own))) for own in functions.values())
    tools = [_digest(str(Path(__file__).with_name(name))) for name in _TOOLS]
    key = (sources, tools, kinds, processor, llvm.llvm_version_info)
    name = f"{loop.__name__}-{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}"
    path = user_cache_path("betahat") / "loops" / name
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]

    _announce()
    from betahat.linalg.kernels.machine_code import translate

    machine = _target_machine()
    code: bytes = machine.emit_object(translate(loop, functions, kinds, machine))
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        # A reader that finds only a part of it sees the wrong digest, and compiles.
        path.write_bytes(hashlib.sha256(code).digest() + code)
    return code


def _loaded(loop: Function, stand_ins: StandIns, kinds: Kind) -> Any:
    """A function that runs without the GIL."""
    llvm = _processor()[0]
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(_machine_code(loop, stand_ins, kinds)))
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *_word_types(kinds))
    function: Any = signature(engine.get_function_address("entry"))
    function.engine = engine
    return function


def in_any_order(loop: Loop) -> Loop:
    """Let the loop's own sums be reordered, so that they can use the processor's vectors."""
    vars(loop)["in_any_order"] = True
    return loop


def compiled(loop: Loop, stand_ins: StandIns | None = None) -> Loop:
    """The loop, compiled for each kind of arguments when it first meets them."""
    versions: dict[Kind, Any] = {}

    def call(*arguments: Any) -> Any:
        words: list[Any] = []
        kinds = _flatten(arguments, words)
        if kinds not in versions:
            with _lock:
                versions[kinds] = versions.get(kinds) or _loaded(loop, stand_ins or {}, kinds)
        return versions[kinds](*words)

    # So that a profile tells one loop from another.
    call.__code__ = call.__code__.replace(co_name=loop.__name__)
    return cast(Loop, call)


def _unlock_in_child() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)

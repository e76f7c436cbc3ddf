"""The entry point: bad input exits 2, and neither Ctrl-C nor a closed pipe leaves a traceback."""

import gc
import io
import os
import sys
import warnings
from importlib import import_module, util
from types import ModuleType

from betahat.errors import BetahatError, BetahatWarning


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def _import_scipy() -> None:
    """SciPy touches every NumPy submodule. Stand-ins spare loading those that it never uses."""
    import numpy as np

    stand_ins = {}
    for name in ("f2py", "testing", "random", "polynomial", "ctypeslib"):
        spec = util.find_spec(f"numpy.{name}")
        if spec and spec.loader and spec.name not in sys.modules:
            spec.loader = util.LazyLoader(spec.loader)
            module = stand_ins[name] = sys.modules[spec.name] = util.module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(np, name, module)
    import_module("scipy.special")
    # A stand-in is not safe to load from several threads, as a real import is.
    for name, module in stand_ins.items():
        if type(module) is not ModuleType:
            del sys.modules[f"numpy.{name}"], vars(np)[name]


def _start_quickly() -> None:
    """Skip start-up work that a short-lived process never profits from."""
    # Importing makes many objects and no garbage, so early collections would find nothing.
    gc.set_threshold(200_000)
    # Idle OpenBLAS threads would otherwise spin beside the imports and the passes.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    _import_scipy()


def main() -> None:
    """Run the command line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.simplefilter("always", BetahatWarning)
    warnings.showwarning = _show_warning
    try:
        _start_quickly()
        from betahat.cli.commands import dispatch

        dispatch(sys.argv[1:])
    except BetahatError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # The reader has gone, and the flush at exit must not complain of it.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    finally:
        gc.freeze()

"""The entry point: bad input exits 2, and no signal or closed pipe leaves a traceback."""

import atexit
import gc
import io
import os
import sys
import warnings

from betahat.cli.streams import drop_unwritable_output, tell
from betahat.errors import BetahatError, BetahatWarning
from betahat.storage.files import cleaning_up_if_terminated


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    tell(f"Warning: {message}")


def _tune_for_a_short_run() -> None:
    # Importing makes many objects and no garbage, so early collections would find nothing.
    gc.set_threshold(200_000)
    # Idle OpenBLAS threads would otherwise spin beside the imports and the passes.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")


def main() -> None:
    """Run the command line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.simplefilter("always", BetahatWarning)
    warnings.showwarning = _show_warning
    _tune_for_a_short_run()
    try:
        with cleaning_up_if_terminated():
            from betahat.cli.dispatch import dispatch

            dispatch(sys.argv[1:])
    except BetahatError as error:
        tell(f"Error: {error}")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        sys.exit(141)
    finally:
        drop_unwritable_output()


def run() -> None:
    """`main`, as the whole of a process."""
    status: object = None

    def leave() -> None:
        # Taking apart the imported modules, which is all that remains, takes 30 ms.
        if isinstance(status, int):
            drop_unwritable_output()
            os._exit(status)

    # The first to register runs last, so temporary files and clusters are cleaned up as usual.
    atexit.register(leave)
    try:
        main()
    except SystemExit as end:
        status = end.code
        raise
    status = 0

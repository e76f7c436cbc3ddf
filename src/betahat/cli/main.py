"""The entry point: bad input exits 2, and neither Ctrl-C nor a closed pipe leaves a traceback."""

import io
import sys
import warnings

from betahat.errors import BetahatError, BetahatWarning


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def main() -> None:
    """Run the command line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.simplefilter("always", BetahatWarning)
    warnings.showwarning = _show_warning
    try:
        from betahat.cli.commands import application

        application(" ".join(sys.argv[1:2]))(prog_name="betahat")
    except BetahatError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)

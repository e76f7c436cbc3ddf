"""Set up .venv if need be, then run a task in it: python3 scripts/dev.py TASK.

The tasks are example, setup, test, lint, wheel and bench. Further arguments go to the task's last
command.
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
# The extras that each task needs, and its commands.
TASKS = {
    "example": ("", [["betahat", "fit", "mpg ~ wt", "example:mtcars"]]),
    "setup": ("[dev]", []),
    "test": ("[dev]", [["pytest", "-q", "-n", "auto", "--dist", "worksteal"]]),
    "lint": (
        "[dev]",
        [["ruff", "check"], ["ruff", "format", "--check"], ["lint-imports"], ["mypy"]],
    ),
    "wheel": ("[dev]", [["python", "scripts/check_package.py"]]),
    "bench": ("[peers]", [["python", "-m", "benchmarks"]]),
}


def run(program: str, *arguments: str) -> None:
    """Run a program of the environment, and stop if it fails."""
    status = subprocess.call([PROGRAMS / program, *arguments], cwd=ROOT)
    if status:
        sys.exit(status)


def set_up(extras: str) -> None:
    """Install the project, unless these requirements are already installed."""
    wanted = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    stamp = ENVIRONMENT / f"installed-{hashlib.sha256(wanted + extras.encode()).hexdigest()[:16]}"
    if stamp.exists():
        return
    if not PROGRAMS.exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    pinned = ("install", "-q", "-c", "constraints.txt")
    run("python", "-m", "pip", *pinned, "uv")
    run("uv", "pip", *pinned, "--python", str(ENVIRONMENT), "-e", f".{extras}")
    stamp.touch()


def main() -> None:
    """Run the task named on the command line."""
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    extras, commands = TASKS[sys.argv[1]]
    set_up(extras)
    # Every new process would otherwise compile each module that it imports.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if sys.argv[1] == "test":
        # Idle BLAS threads spin for a while, on the cores that other test processes need.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "8")
    for command in commands:
        run(*command, *(sys.argv[2:] if command is commands[-1] else []))


if __name__ == "__main__":
    main()

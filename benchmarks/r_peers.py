"""Peers in R, timed without starting R or loading the data."""

import subprocess
import tempfile
from pathlib import Path


def in_r(package, frame, expression):
    """A call that R answers from data already in its memory, as `x`, `y` and the frame `d`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data"
        frame.to_numpy(order="fortran").T.tofile(path)
        program = f"""
            suppressMessages(library({package}))
            m <- readBin(commandArgs(TRUE), "double", {frame.height * frame.width})
            m <- matrix(m, {frame.height})
            y <- m[, ncol(m)]; x <- m[, -ncol(m)]; d <- data.frame(x, y)
            requests <- file("stdin", "r"); cat("ready\\n"); flush(stdout())
            while (length(readLines(requests, 1))) {{
              cat(sprintf("%.17g", suppressWarnings({expression})), "\\n"); flush(stdout())
            }}
        """
        (script := Path(folder) / "peer.R").write_text(program)
        pipe = subprocess.PIPE
        r = subprocess.Popen(["Rscript", script, path], stdin=pipe, stdout=pipe, text=True)
        assert r.stdout.readline() == "ready\n"

    def call():
        print(file=r.stdin, flush=True)
        return [*map(float, r.stdout.readline().split())]

    return call

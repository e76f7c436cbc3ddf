"""Peers in R, timed without starting R or loading the data.

BETAHAT_RSCRIPT names the Rscript to use. Take conda-forge's: Debian's has the slow reference BLAS.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import polars as pl

RSCRIPT = os.environ.get("BETAHAT_RSCRIPT", "Rscript")
VERSIONS = """
packages <- c("glmnet", "quantreg", "robustbase", "leaps")
cat(sprintf("R %s (%s), %s", getRversion(), basename(extSoftVersion()["BLAS"]),
    paste(packages, sapply(packages, packageDescription, fields = "Version"), collapse = ", ")))
"""


def versions():
    return subprocess.check_output([RSCRIPT, "-"], input=VERSIONS, text=True)


def in_r(package, frame, expression, setup=""):
    """A call that R answers from the complete rows, already in its memory as `x` and `y`."""
    frame = frame.select(pl.exclude("y"), "y").drop_nulls().cast(pl.Float64)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data"
        frame.to_numpy(order="fortran").T.tofile(path)
        program = f"""
            suppressMessages(library({package}))
            m <- readBin(commandArgs(TRUE), "double", {frame.height * frame.width})
            m <- matrix(m, {frame.height})
            y <- m[, ncol(m)]; x <- m[, -ncol(m)]
            {setup}
            requests <- file("stdin", "r"); cat("ready\\n"); flush(stdout())
            while (length(readLines(requests, 1))) {{
              cat(sprintf("%.17g", suppressWarnings({expression})), "\\n"); flush(stdout())
            }}
        """
        (script := Path(folder) / "peer.R").write_text(program)
        pipe = subprocess.PIPE
        r = subprocess.Popen([RSCRIPT, script, path], stdin=pipe, stdout=pipe, text=True)
        assert r.stdout.readline() == "ready\n"

    def call():
        print(file=r.stdin, flush=True)
        return [*map(float, r.stdout.readline().split())]

    return call

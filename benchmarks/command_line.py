"""Whole processes, start-up included, beside scripts that do the same."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.data import for_files
from benchmarks.harness import Contest, workload

STATSMODELS = """
import sys, pandas, statsmodels.formula.api as smf
fit = smf.ols(sys.argv[2], pandas.read_csv(sys.argv[1])).fit()
print(fit.summary(), file=sys.stderr)
print(fit.params.to_json(orient="values"))
"""
POLARS_DS = """
import sys, polars as pl, polars_ds as pds
frame = pl.read_csv(sys.argv[1])
report = pds.lin_reg_report(*frame.columns[1:], target="y", add_bias=True)
beta = frame.select(report.alias("r")).unnest("r")["beta"].to_list()
print(beta[-1:] + beta[:-1])
"""


def process_contest(frame, text, peer, script):
    folder = tempfile.TemporaryDirectory()
    frame.write_csv(Path(folder.name, "data.csv"))

    def run(*arguments):
        command = [sys.executable, *arguments]
        return json.loads(
            subprocess.run(command, cwd=folder.name, capture_output=True, check=True).stdout
        )

    def ours():
        terms = run("-m", "betahat", "fit", text, "data.csv", "--format", "json")["terms"]
        return [term["estimate"] for term in terms]

    return Contest(ours, {peer: lambda: run("-c", script, "data.csv", text)})


workload("command line: 2M x 10 CSV")(
    lambda: process_contest(for_files(2_000_000), "y ~ .", "polars-ds script", POLARS_DS)
)

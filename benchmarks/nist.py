"""Correct digits on NIST's reference data: python -m benchmarks.nist FOLDER.

The folder holds NAME.csv for each data set, and certified.json with its formula and values.
"""

import json
import sys
import warnings
from pathlib import Path

import betahat as bh
from tests.support import digits


def main(folder):
    warnings.simplefilter("ignore")
    print("| Data | Coefficients | Standard errors | F |\n|---|--:|--:|--:|")
    for name, certified in json.loads((folder / "certified.json").read_text()).items():
        fit = bh.ols(certified["formula"], folder / f"{name}.csv")
        found = {"coef": [*fit.coef.values()], "se": [*fit.se.values()]}
        if certified["f"] != "Infinity":
            found["f"] = fit.glance()["f_statistic"][0]
        cells = [
            f"{min(15, digits(found[key], certified[key])):.1f}"
            if key in found and key in certified
            else ""
            for key in ("coef", "se", "f")
        ]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

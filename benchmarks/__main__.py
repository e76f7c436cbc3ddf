"""Run every workload whose name contains one of the arguments, each in a fresh process."""

import json
import os
import subprocess
import sys
import warnings
from importlib import import_module

from benchmarks.harness import WORKLOADS, measure

for module in (
    "least_squares",
    "inference",
    "models",
    "panels",
    "resistant",
    "selection",
    "presentation",
    "files",
    "command_line",
):
    import_module(f"benchmarks.{module}")


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def main(words):
    print("| Workload | betahat | First call | Added memory | Fastest peer | Ratio | Target |")
    print("|---|--:|--:|--:|---|--:|--:|")
    environment = {key: value for key, value in os.environ.items() if "DONTWRITE" not in key}
    for name in WORKLOADS:
        if words and not any(word in name for word in words):
            continue
        command = [sys.executable, "-m", "benchmarks", "--one", name]
        run = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
        if run.returncode:
            print(f"| {name} | failed |\n{run.stderr[-1500:]}")
            continue
        result = json.loads(run.stdout.splitlines()[-1])
        cells = [name, duration(result["ours"]), duration(result["first"])]
        cells.append(f"{result['memory']:.0f} MB")
        if result["peers"]:
            peer, seconds = min(result["peers"].items(), key=lambda pair: pair[1])
            ratio = seconds / result["ours"]
            verdict = "" if ratio >= result["target"] else ", missed"
            cells += [
                f"{peer} {duration(seconds)}",
                f"{ratio:.2f}",
                f"{result['target']:g}{verdict}",
            ]
        else:
            cells += ["none", "", ""]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        warnings.simplefilter("ignore")
        print(json.dumps(measure(sys.argv[2])))
    else:
        main(sys.argv[1:])

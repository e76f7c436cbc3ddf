"""Time betahat beside its peers, each workload in a fresh process."""

import argparse
import json
import os
import subprocess
import sys
import warnings
from importlib import import_module

from benchmarks import tables
from benchmarks.harness import WORKLOADS, measure

for module in (
    "headline",
    "flights",
    "least_squares",
    "inference",
    "models",
    "resistant",
    "selection",
    "presentation",
    "files",
    "command_line",
):
    import_module(f"benchmarks.{module}")


def parse_arguments():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("words", nargs="*", help="run only the workloads whose names contain one of these")
    add("--headline", action="store_true", help="run only the workloads of docs/speed.md")
    add("--seeds", type=int, nargs="+", default=[1], help="each draws other headline data")
    add("--each", action="store_true", help="also print what each seed drew, and its times")
    add("--scale", type=float, default=1.0, help="shrink the headline data, for a trial run")
    add("--write", action="store_true", help="rewrite the tables of docs/speed.md and README.md")
    add("--one", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write and (options.words or options.scale != 1):
        parser.error("--write needs every headline workload, at full size")
    return options


def in_fresh_process(name, options):
    """The workload's runs; or None, with the reason printed."""
    command = [sys.executable, "-m", "benchmarks", "--one", name, "--scale", str(options.scale)]
    command += ["--seeds", *map(str, options.seeds)]
    environment = {key: value for key, value in os.environ.items() if "DONTWRITE" not in key}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if done.returncode:
        print(tables.failure_line(name), done.stderr[-1500:], sep="\n", flush=True)
        return None
    return json.loads(done.stdout.splitlines()[-1])


def main(options):
    print(tables.HEADER)
    rows, failed = [], []
    for name, chosen in WORKLOADS.items():
        if options.headline and not chosen.is_headline:
            continue
        if options.words and not any(word in name for word in options.words):
            continue
        runs = in_fresh_process(name, options)
        if runs is None:
            failed.append(name)
            continue
        row = tables.summarise(name, chosen, runs)
        print(tables.line(row), flush=True)
        if options.each:
            print(*map(tables.seed_line, runs), sep="\n", flush=True)
        if chosen.is_headline:
            rows.append(row)
    print(f"\n{tables.graphs_sentence(rows)}")
    if options.write:
        tables.write(rows, options.seeds, [name for name in failed if WORKLOADS[name].is_headline])
    if failed:
        sys.exit(f"Failed: {'; '.join(failed)}")


if __name__ == "__main__":
    options = parse_arguments()
    if options.one:
        warnings.simplefilter("ignore")
        print(json.dumps(measure(options.one, options.seeds, options.scale)))
    else:
        main(options)

"""Install the package with no extras, outside the checkout, and use it as a new user would."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Large enough for the compiled loops. The slopes are 1 and 2.
LARGE_FIT = """
import sys, numpy as np, betahat as bh
random = np.random.default_rng(0)
x, z, noise = random.normal(size=(3, 1_000_000))
unit = random.integers(20_000, size=len(x))
data = {"y": x + 2 * z + unit % 7 + noise, "x": x, "z": z, "unit": unit}
fit = bh.ols("y ~ x + z | unit", data, cluster="unit")
np.testing.assert_allclose(list(fit.coef.values()), [1, 2], atol=0.005)
assert "llvmlite" in sys.modules
print("compiled:", "numba" in sys.modules)
"""


class Installation:
    """A new environment in an empty folder, with a home of its own."""

    def __init__(self, folder: Path, python: str) -> None:
        self.folder, self.home = folder, folder / "home"
        self.programs = folder / "env" / ("Scripts" if os.name == "nt" else "bin")
        self.home.mkdir()
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "NUMBA"))}
        homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(self.home))
        self.variables = inherited | homes
        uv("venv", "--python", python, folder / "env")

    def install(self, *requirements: str | Path) -> None:
        """Add packages to the environment."""
        uv("pip", "install", "--python", self.folder / "env", *requirements)

    def run(self, program: str, *arguments: str, expect: str = "", status: int = 0) -> None:
        """Stop unless the program ends with this status, and prints the text expected."""
        done = subprocess.run(
            [self.programs / program, *arguments],
            cwd=self.folder,
            env=self.variables,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != status or expect not in done.stdout + done.stderr:
            sys.exit(f"{program} {' '.join(arguments)} failed:\n{done.stdout}{done.stderr}")


def uv(*arguments: str | Path) -> None:
    """Run the installer, and stop if it fails."""
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def check_commands(installed: Installation) -> None:
    """The main job and the report run, and a missing extra names itself."""
    folder, run = installed.folder, installed.run
    shutil.copy(ROOT / "src/betahat/data/mtcars.csv", folder / "cars.csv")
    (folder / "cars.dta").write_bytes(b"<stata_dta>")
    run("betahat", "fit", "mpg ~ wt", "cars.csv", expect="-5.34447")
    run("betahat", "repair", "mpg ~ wt", "example:mtcars", expect="log(mpg)")
    run("betahat", "report", "mpg ~ wt", "cars.csv", expect="report.html")
    if "Drag the line" not in (folder / "report.html").read_text(encoding="utf-8"):
        sys.exit("The report is incomplete.")
    run("betahat", "fit", "mpg ~ wt", "cars.dta", expect="pip install", status=2)
    on_dask = ("--scheduler", "tcp://127.0.0.1:1")
    run("betahat", "fit", "mpg ~ wt", "cars.csv", *on_dask, expect="pip install", status=2)
    run("python", "-c", "import betahat.sklearn", expect="pip install", status=1)


def check_large_fit(installed: Installation) -> None:
    """The compiled loops run with no room to write in the package, and are kept in the home."""
    package = next((installed.folder / "env").rglob("site-packages")) / "betahat"
    # Permissions do not bind the superuser, but a file in the place of a cache folder does.
    for module in list(package.rglob("__init__.py")):
        shutil.rmtree(module.with_name("__pycache__"), ignore_errors=True)
        module.with_name("__pycache__").touch()
    before = set(package.rglob("*"))
    installed.run("python", "-c", LARGE_FIT, expect="compiled: True")
    installed.run("python", "-c", LARGE_FIT, expect="compiled: False")
    if set(package.rglob("*")) != before:
        sys.exit("The large fit wrote in the package's folder.")


def check(folder: Path, options: argparse.Namespace) -> None:
    """Install as the options say, and run every check."""
    installed = Installation(folder, options.python)
    if options.lowest:
        installed.install("--resolution", "lowest-direct", "-r", ROOT / "pyproject.toml")
    if options.git:
        installed.install(f"betahat @ git+{ROOT.as_uri()}")
    else:
        uv("build", "--out-dir", folder, ROOT)
        installed.install(next(folder.glob("*.whl")))
    check_commands(installed)
    check_large_fit(installed)
    if options.tests:
        # The newest pandas would replace the oldest NumPy.
        installed.install("pytest", "hypothesis", "pandas<3" if options.lowest else "pandas")
        tests = [str(ROOT / each) for each in options.tests]
        installed.run("pytest", "-q", "-k", "not dask", "-p", "no:cacheprovider", *tests)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--git", action="store_true", help="install the last commit by its URL, not a new wheel")
    add("--python", default=sys.executable, help="the interpreter to install for")
    add("--lowest", action="store_true", help="take the oldest dependencies that are allowed")
    add("--tests", nargs="+", help="test files to run on the installed package")
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch), parser.parse_args())
    print("The package installs and runs.")

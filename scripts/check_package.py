"""Install the package with no extras, outside the checkout, and use it as a new user would.

It installs a freshly built wheel; or, given the argument `git`, the checkout's last commit.
"""

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def check(folder: Path, from_git: bool) -> None:
    """Fail unless the main job and the report run, and a missing extra names itself."""
    programs = folder / "env" / ("Scripts" if os.name == "nt" else "bin")

    def run(program: str, *arguments: str, expect: str = "", status: int = 0) -> None:
        done = subprocess.run(
            [programs / program, *arguments],
            cwd=folder,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != status or expect not in done.stdout + done.stderr:
            sys.exit(f"{program} {' '.join(arguments)} failed:\n{done.stdout}{done.stderr}")

    package = f"git+{ROOT.as_uri()}"
    if not from_git:
        build = [sys.executable, "-m", "build", "--outdir", str(folder), str(ROOT)]
        subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
        package = str(next(folder.glob("*.whl")))
    venv.create(folder / "env", with_pip=True, symlinks=os.name != "nt")
    run("python", "-m", "pip", "install", "-q", "--no-compile", package)

    (folder / "cars.csv").write_bytes((ROOT / "src/betahat/data/mtcars.csv").read_bytes())
    (folder / "cars.dta").write_bytes(b"<stata_dta>")
    for data in ("example:mtcars", "cars.csv"):
        run("betahat", "fit", "mpg ~ wt", data, expect="-5.34447")
    run("betahat", "report", "mpg ~ wt", "cars.csv", expect="report.html")
    if "Drag the line" not in (folder / "report.html").read_text(encoding="utf-8"):
        sys.exit("The report is incomplete.")
    run("betahat", "fit", "mpg ~ wt", "cars.dta", expect="pip install", status=2)
    on_dask = ("--scheduler", "tcp://127.0.0.1:1")
    run("betahat", "fit", "mpg ~ wt", "cars.csv", *on_dask, expect="pip install", status=2)
    run("python", "-c", "import betahat.sklearn", expect="pip install", status=1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch), sys.argv[1:] == ["git"])
    print("The package installs and runs.")

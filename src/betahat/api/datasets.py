"""Small public data sets for teaching. `data/README.md` gives their sources and terms."""

from pathlib import Path

import polars as pl

from betahat.errors import DataError, suggestion
from betahat.sources.forking import require_polars_threads

_FOLDER = Path(__file__).parents[1] / "data"
_NAMES = ("mtcars", "wages", "birthwt", "seatbelts", "anscombe")


def dataset(name: str) -> pl.DataFrame:
    """Load an example: 'mtcars', 'wages', 'birthwt', 'seatbelts' or 'anscombe'.

    - mtcars: fuel use (`mpg`) and design of 32 cars from 1973-74; `wt` is in 1000 lb.
    - wages: hourly `wage` in dollars, schooling and work of 534 Americans in May 1985.
    - birthwt: whether each of 189 babies weighed under 2.5 kg (`low`), and risk factors.
    - seatbelts: monthly road casualties in Great Britain, 1969-84, and the seat-belt `law`.
    - anscombe: four pairs `x1`, `y1` to `x4`, `y4` with the same line and different shapes.
    """
    if name not in _NAMES:
        hint = suggestion(str(name), _NAMES, "data sets")
        raise DataError(f"There is no data set {name!r}. {hint}")
    require_polars_threads()
    content = (_FOLDER / f"{name}.csv").read_bytes()
    return pl.read_csv(content, infer_schema_length=None, try_parse_dates=True).rechunk()

"""Reference data and independent oracles."""

import json
import os
from fractions import Fraction
from pathlib import Path

import numpy as np
import polars as pl
import pytest

REFERENCE = Path(__file__).parent / "reference"
SURVEY = pl.read_csv(REFERENCE / "survey.csv")
D = pl.DataFrame(
    {
        "y": [1, 3, 2, 5, 4, 7, 9, 8],
        "x": [1, 2, 3, 4, 5, 6, 7, 8],
        "z": [2, 1, 4, 3, 7, 5, 6, 9],
        "g": list("aabbbccc"),
        "h": list("uvuuvuvv"),
        "w": [1, 2, 1, 3, 1, 2, 1, 4],
        "c": [1, 1, 2, 2, 3, 3, 4, 4],
        "b": [0, 0, 1, 0, 0, 1, 1, 1],
    }
)


def reference(name):
    """Values computed by the R script of the same name."""
    return json.loads((REFERENCE / f"{name}.json").read_text())


def third_party(relative):
    """A file of public reference data that the project does not ship."""
    folder = os.environ.get("BETAHAT_REFERENCE_DIR")
    if not folder or not (Path(folder) / relative).exists():
        pytest.skip(f"set BETAHAT_REFERENCE_DIR to a folder that holds {relative}")
    return Path(folder) / relative


def close(actual, expected, rtol=1e-9, atol=1e-12):
    if hasattr(actual, "values") and callable(actual.values):
        actual = list(actual.values())
    if hasattr(expected, "values") and callable(expected.values):
        expected = list(expected.values())
    actual, expected = np.array(actual, dtype=float), np.array(expected, dtype=float)
    assert actual.size == expected.size
    np.testing.assert_allclose(actual.reshape(expected.shape), expected, rtol=rtol, atol=atol)


def with_missing(frame, name, row):
    """The frame with a null in one row, counted from 1."""
    return frame.with_columns(frame[name].clone().scatter(row - 1, None))


def digits(actual, expected):
    """The fewest correct significant digits; absolute error where zero is expected."""
    actual, expected = np.array(actual, dtype=float), np.array(expected, dtype=float)
    errors = np.abs(actual - expected) / np.where(expected == 0, 1, np.abs(expected))
    return -np.log10(max(errors.max(), 1e-16))


def exact(values):
    """Floats as Python integers over one power of two."""
    ratios = [float(value).as_integer_ratio() for value in values]
    scale = max(denominator for _, denominator in ratios)
    return np.array([top * (scale // bottom) for top, bottom in ratios], dtype=object), scale


def exact_product(*columns):
    values, scale = exact(columns[0])
    for column in columns[1:]:
        more, more_scale = exact(column)
        values, scale = values * more, scale * more_scale
    return values, scale


def exact_fit(columns, response, repeats=1):
    """Coefficients and standard errors in rational arithmetic, from columns made by `exact`."""
    every, size = [*columns, response], len(columns)
    gram = [[Fraction(repeats * int(a @ b), s * t) for b, t in every] for a, s in every]
    rows = [gram[i] + [Fraction(i == j) for j in range(size)] for i in range(size)]
    for i in range(size):
        rows[i] = [value / rows[i][i] for value in rows[i]]
        for j in set(range(size)) - {i}:
            rows[j] = [a - rows[j][i] * b for a, b in zip(rows[j], rows[i], strict=True)]
    coef = [row[size] for row in rows]
    rss = gram[size][size] - sum(b * gram[size][i] for i, b in enumerate(coef))
    variance = rss / (repeats * len(response[0]) - size)
    errors = [float(variance * rows[i][size + 1 + i]) ** 0.5 for i in range(size)]
    return [float(b) for b in coef], errors

import math
import os
import pickle
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pytest

from betahat.linalg.elementary import exp, log
from betahat.linalg.kernels import compiling
from betahat.linalg.kernels.loops import NUMPY_LOOPS, loops_for
from tests.support import close

COMPILED = loops_for(10**9)
EITHER = pytest.mark.parametrize("loops", [NUMPY_LOOPS, COMPILED], ids=["numpy", "compiled"])


@EITHER
@pytest.mark.parametrize(
    ("width", "rows"), [(0, 5), (3, 0), (1, 1), (2, 255), (4, 257), (9, 300), (14, 4_100)]
)
def test_products_of_shifted_columns_are_exact_on_whole_numbers(loops, width, rows):
    rng = np.random.default_rng(width)
    x, shifts = rng.integers(-9, 9, (width, rows)), 2**52 - rng.integers(99, 999, width)
    sources = [own + shift for own, shift in zip(x, shifts, strict=True)]
    sources[::2] = [np.repeat(own.astype(float), 2)[::2] for own in sources[::2]]
    columns = pickle.loads(pickle.dumps(loops.columns(sources, shifts * 1.0, rows)))
    weights, vectors = rng.integers(4, size=rows) ** 2, rng.integers(-9, 9, (2, width))
    groups, effects = rng.integers(5, size=rows), rng.integers(9, size=(width, 5))
    groups[: rows // 3].sort()
    matrix, members = vectors.T @ vectors, np.eye(5)[groups]
    same = np.testing.assert_array_equal
    same(columns.array, x)
    same(columns.gram(None), x @ x.T)
    same(columns.gram(weights * 1.0), x * weights @ x.T)
    same(columns.times(vectors * 1.0), vectors @ x)
    same(columns.cross(weights * 1.0), x @ weights)
    same(columns.quadratic(matrix * 1.0), np.square(vectors @ x).sum(axis=0))
    same(columns.sums_within(groups + 3, range(3, 8), weights * 1.0), x * weights @ members)
    same(columns.take(slice(1, None, 2)), x[:, 1::2])
    for count in (1, 2, 3):
        less = columns.less_effects([effects * 1.0] * count, [groups] * count)
        same(less.array, x - count * effects[:, groups])


@EITHER
def test_spans_order_signs_and_show_any_nan(loops):
    filler = [0.5] * 40
    columns = [[-3.0, -1e-310, *filler], [*filler, np.inf, -np.inf], [*filler, np.nan, 1.0]]
    columns += [[-np.nan, 1.0, *filler], [-(2**40), 7, *[1] * 40], [-2.0, -1.0] * 21]
    np.testing.assert_array_equal(
        loops.spans([np.array(own) for own in columns], 42),
        [(-3, 0.5), (-np.inf, np.inf), (np.nan,) * 2, (np.nan,) * 2, (-(2**40), 7), (-2, -1)],
    )


@EITHER
@pytest.mark.parametrize("rows", [1, 2, 7, 8, 9, 17, 100, 259])
def test_a_scan_sees_every_row(loops, rows):
    for place in range(rows):
        column = np.arange(rows) == place
        spans, has_nans = loops.scan([column * 5, np.where(column, np.nan, 1.0)], rows, None)
        assert (spans[0][1], has_nans) == (5, [False, True])


def elementary(x, z):
    return exp(x), log(z), x


def test_compiled_exp_and_log_are_within_two_units_of_the_last_place():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=1_000), rng.uniform(-745, 709.7, 1_000)]
    z = np.r_[1 + x[:500] / 1e6, np.exp(x[500:])]
    results = COMPILED.each_row(elementary, x, z)
    for found, given, exact in zip(results, (x, z), (Decimal.exp, Decimal.ln), strict=False):
        errors = [abs(Decimal(a) - exact(Decimal(b))) for a, b in zip(found, given, strict=True)]
        assert all(e <= 2 * Decimal(math.ulp(a)) for e, a in zip(errors, found, strict=True))
    edges = np.array([0.0, -1e9, 1e9, np.inf, -np.inf, np.nan])
    with np.errstate(all="ignore"):
        close(COMPILED.each_row(elementary, edges, edges)[:2], (np.exp(edges), np.log(edges)))


def test_a_later_process_runs_the_loops_without_numba_and_recompiles_damaged_ones(tmp_path):
    program = (
        "import sys, numpy as np\n"
        "from betahat.linalg.kernels.loops import loops_for\n"
        "print(*loops_for(10**9).look_up(np.arange(3) * 2, 5, np.arange(5, 8)), end=' ')\n"
        "print('numba' in sys.modules)"
    )
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}

    def run():
        return subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)

    assert run() == "0 2 4 True\n"
    assert run() == "0 2 4 False\n"
    (stored,) = tmp_path.rglob("look_up-*")
    stored.write_bytes(stored.read_bytes()[:-9])
    assert run() == "0 2 4 True\n"


EIGHT_LANES = """
from unittest.mock import patch
import numba, numpy as np
with patch("llvmlite.binding.get_host_cpu_features", lambda: {"avx512f": True}):
    from betahat.linalg.kernels import intrinsics
from betahat.linalg.kernels.in_place import ColumnsInPlace
x = np.random.default_rng(0).integers(-9, 9, (8, 301)) * 1.0
columns, matrix = ColumnsInPlace.of(x), x @ x.T
forms = (matrix @ x * x).sum(axis=0)
print(intrinsics._LANE_COUNT, (columns.gram(None) == matrix).all(), end=" ")
print((columns.quadratic(matrix) == forms).all())
"""


def test_products_are_exact_in_the_vectors_of_the_widest_processors(tmp_path):
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    command = [sys.executable, "-c", EIGHT_LANES]
    assert subprocess.check_output(command, env=environment, text=True) == "8 True True\n"


@pytest.mark.parametrize("rows", [0, 1, 2, 128, 301])
def test_packing_keeps_every_value_whatever_the_layout(rows):
    matrix = np.random.default_rng(0).integers(-99, 99, (rows, 3))
    records = np.zeros(rows, [("flag", "i1"), ("value", "f8")])
    records["value"] = matrix[:, 0]
    columns = [matrix.astype(dtype)[:, 1] for dtype in ("f8", "f4", "i8", "i4", "i2")]
    columns += [matrix[::-1, 2], np.broadcast_to(2.5, rows), records["value"], matrix[:, 0].copy()]
    for found, given in zip(COMPILED.packed(columns), columns, strict=True):
        assert found.dtype == given.dtype
        assert found.tolist() == given.tolist()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_is_told_of_the_wait_and_only_once(monkeypatch, capsys, is_terminal):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    compiling._announce.cache_clear()
    compiling._announce()
    compiling._announce()
    assert capsys.readouterr().err.count("compiling") == is_terminal


@EITHER
@pytest.mark.parametrize("share", [0.0, 0.3, 0.75, 0.97, 1.0])
@pytest.mark.parametrize("rows", [9, 2_500])
def test_products_ignore_whatever_lies_in_the_rows_left_out(loops, rows, share):
    rng = np.random.default_rng(rows)
    x, first = rng.integers(-9, 9, (7, rows)), rng.random(rows) < share
    stored = [own.astype(kind) for own, kind in zip(x, "ddflihB", strict=True)]
    x[-1] = stored[-1]
    for own, junk in zip(stored, [np.nan, 1e308, -np.inf, 2**62, 2**30], strict=False):
        own[~first] = junk
    second = np.arange(first.sum()) % 11 > 0
    x, kept = x[:, first][:, second], loops.kept(loops.kept(stored, first), second)
    size, same = x.shape[1], np.testing.assert_array_equal
    if size:
        same(loops.spans(kept, size), np.c_[x.min(axis=1), x.max(axis=1)])
    # A computed column has only the kept rows.
    columns = loops.columns([*kept, x[0] * 2.0], np.ones(8), size)
    x, columns = np.r_[x, x[:1] * 2] - 1, pickle.loads(pickle.dumps(columns))
    weights, vectors = rng.integers(4, size=size) ** 2, rng.integers(-9, 9, (2, 8))
    groups, effects = np.sort(rng.integers(5, size=size)), rng.integers(9, size=(8, 5))
    same(columns.array, x)
    same(columns.last, x[-1])
    same(columns.gram(None), x @ x.T)
    same(columns.without_last().gram(weights * 1.0), x[:-1] * weights @ x[:-1].T)
    same(columns.times(vectors * 1.0), vectors @ x)
    same(columns.cross(np.array([weights, groups]) * 1.0), [x @ weights, x @ groups])
    same(columns.quadratic(vectors.T @ vectors * 1.0), np.square(vectors @ x).sum(axis=0))
    same(columns.sums_within(groups, range(5), weights * 1.0), x * weights @ np.eye(5)[groups])
    same(columns.sums_within(groups[::-1], range(5), None), x @ np.eye(5)[groups[::-1]])
    for own in (None, weights * 1.0) if loops.is_compiled else ():
        sums = columns.residual_sums_within(groups, range(5), own, vectors[0] * 1.0)
        residuals = vectors[0] @ x * (1 if own is None else own)
        same(sums, x[:-1] * residuals @ np.eye(5)[groups])
    for some in (slice(1, None, 2), slice(None, None, 33), slice(7, -9, 301)):
        same(columns.take(some), x[:, some])
    same(columns.picked(np.array([8, 2]), [weights * 1.0]).array, [weights, x[2]])
    for count in (1, 3):
        less = columns.less_effects([effects * 1.0] * count, [groups] * count)
        same(less.array, x - count * effects[:, groups])


def polynomials(y, linear):
    return y * linear, y - linear, linear * linear


@pytest.mark.parametrize("share", [0.8, 1.0])
@pytest.mark.parametrize(("width", "rows"), [(1, 1), (2, 255), (3, 257), (4, 2_500), (6, 700)])
def test_sums_at_coefficients_are_exact_on_whole_numbers(width, rows, share):
    rng = np.random.default_rng(rows)
    xy, is_kept = rng.integers(-9, 9, (width + 1, rows)), rng.random(rows) <= share
    stored = [own.astype(kind) for own, kind in zip(xy, "dfdlihd", strict=False)]
    stored[0][~is_kept], stored[1][~is_kept] = np.nan, np.inf
    size, shifts = int(is_kept.sum()), rng.integers(3, size=width + 1)
    columns = COMPILED.columns(COMPILED.kept(stored, is_kept), shifts * 1.0, size)
    x, (y,) = np.split(xy[:, is_kept] - shifts[:, None], [width])
    coefficients = rng.integers(-9, 9, width) * 1.0
    for offsets in (None, rng.integers(-9, 9, size) * 1.0):
        first, second, third = polynomials(
            y, coefficients @ x + (0 if offsets is None else offsets)
        )
        for weights in (None, rng.integers(4, size=size) ** 2.0):
            own = np.ones(size) if weights is None else weights
            total, cross, gram = columns.sums_at(polynomials, coefficients, offsets, weights)
            assert total == first @ own
            np.testing.assert_array_equal(cross, x @ (second * own))
            np.testing.assert_array_equal(gram, x * third * own @ x.T)


@EITHER
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_values_beyond_the_levels_have_no_place_in_any_type(loops, dtype):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, -3, -2, 0, 1, limits.max], dtype)
    assert loops.places_in(range(-2, 1), values).tolist() == [-1, -1, 0, 2, -1, -1]
    table = np.array([-1, 0, -1, 1, -1])
    assert loops.look_up(table, -3, values).tolist() == [-1, -1, 0, 1, -1, -1]

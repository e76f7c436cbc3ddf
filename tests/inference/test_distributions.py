import math
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from scipy import special, stats

from betahat.diagnostics.shapiro_wilk import shapiro_wilk
from betahat.inference.distributions import f_upper_tail, t_critical, t_two_sided

DF = (1, 2, 3.5, 30, 199, 201, 5_000)


def test_single_tails_agree_with_scipy():
    for statistic, df1, df2 in product(np.geomspace(1e-4, 30, 25), (1, 2, 7, 40, 41), DF):
        expected = special.fdtrc(df1, df2, statistic)
        assert f_upper_tail(statistic, df1, df2) == pytest.approx(expected, rel=1e-11, abs=0)


@pytest.mark.parametrize("size", [1e-20, 0.3, 4.0, 1e9, 1e24, 1e100])
def test_tails_of_cauchy_are_exact(size):
    expected = 2 * math.atan(1 / size) / math.pi
    assert t_two_sided(np.array([-size]), 1)[0] == pytest.approx(expected, rel=2e-14, abs=0)


def test_tails_keep_their_digits_on_many_rows():
    # With 4 degrees of freedom above, the tail is x^a (1 + a y).
    for statistic, df2 in product((0.1, 1.2, 3.0, 50.0), (1e4, 1e7, 1e11)):
        odds, a = 4 * statistic / df2, df2 / 2
        expected = math.exp(-a * math.log1p(odds)) * (1 + a * odds / (1 + odds))
        assert f_upper_tail(statistic, 4, df2) == pytest.approx(expected, rel=1e-13, abs=0)


def test_tails_at_the_edges():
    found = t_two_sided(np.array([0.0, np.nan, np.inf]), 5)
    np.testing.assert_array_equal(found, [1, np.nan, 0])
    assert t_two_sided(np.array([1e20]), 1e12)[0] == 0
    assert np.isnan(t_two_sided(np.array([2.0]), 0)[0])


def test_quantiles_agree_with_scipy():
    for level, df in product((0.1, 0.5, 0.95, 0.999, 1 - 1e-15), DF):
        expected = -special.stdtrit(df, (1 - level) / 2)
        assert t_critical(level, df) == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("df", [[7, 7], [7, 9.5], [np.inf, np.inf], [np.nan, 7]])
def test_each_statistic_has_its_own_degrees_of_freedom(df):
    df, sizes = np.array(df), np.array([-2.5, 0.4])
    np.testing.assert_allclose(t_two_sided(sizes, df), 2 * stats.t.sf(abs(sizes), df), rtol=1e-12)
    np.testing.assert_allclose(t_critical(0.9, df), stats.t.ppf(0.95, df), rtol=1e-12)


@pytest.mark.parametrize("n", [4, 5, 6, 11, 12, 101, 5_000])
def test_shapiro_wilk_agrees_with_scipy(n):
    random = np.random.default_rng(n)
    outlier = np.append(np.zeros(n - 1), 1)
    for values in (random.normal(size=n), random.exponential(size=n), outlier):
        assert shapiro_wilk(values) == pytest.approx(tuple(stats.shapiro(values)), rel=1e-4, abs=0)


def test_small_commands_leave_out_slow_imports(tmp_path):
    (path := tmp_path / "data.csv").write_text("y,x\n1,1\n3,2\n2,3\n5,4\n4,5\n9,7\n7,8\n8,6\n")
    script = (
        "import sys; from betahat.cli.dispatch import dispatch;"
        "dispatch(['fit', 'y ~ x', sys.argv[1]]);"
        "dispatch(['explain', 'y ~ x', sys.argv[1]]);"
        "assert not {'scipy', 'llvmlite', 'pyarrow', 'chardet'} & set(sys.modules);"
        "dispatch(['check', 'y ~ x', sys.argv[1]]);"
        "assert 'scipy.stats' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True, capture_output=True)

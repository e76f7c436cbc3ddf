import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import betahat as bh
from betahat.formula.parser import parse
from betahat.formula.terms import expand, term_label
from tests.support import D


def labels(text):
    return [term_label(term) for term in expand(parse(text), (), lambda _: True).terms]


def test_long_formula():
    names = [f"x{index}" for index in range(5000)]
    assert labels("y ~ " + " + ".join(names)) == names


def test_names():
    assert labels(r"y ~ `a b` + a.b + größe + log(`a\`b`)") == [
        "a b",
        "a.b",
        "größe",
        r"log(`a\`b`)",
    ]


@pytest.mark.parametrize(
    ("formula", "column", "message"),
    [
        ("y ~ x +", 7, "ends early"),
        ("y ~ (x + z", 10, "not closed"),
        ("y ~ x z", 6, "backticks"),
        ("y ~ x $ z", 6, "Unexpected '\\$'"),
        ("y = x", 2, "Write ~"),
        ("y ~ x + zz", 8, "Did you mean 'z'"),
        ("y ~ x + X", 8, "Did you mean 'x'"),
        ("y ~ np.log(x)", 4, "Did you mean 'log'"),
        ("y ~ print(x)", 4, "not a function"),
        ("y ~ __import__('os')", 4, "not a function"),
        ("y ~ 2 * x", 4, r"inside I\(\)"),
        ("y ~ x / 2", 8, r"inside I\(\)"),
        ("y ~ x + y", 8, "response"),
        ("y ~ poly(x, 1e9)", 12, "from 1 to 30"),
        ("y ~ poly(x, 2, row=TRUE)", 19, "degree and raw"),
        ("y ~ log(poly(x, 2))", 8, "term of its own"),
    ],
)
def test_errors_point_at_the_place(formula, column, message):
    with pytest.raises(bh.FormulaError, match=message) as caught:
        bh.ols(formula, D)
    assert str(caught.value).splitlines()[-2:] == [f"    {formula}", f"    {' ' * column}^"]


@pytest.mark.parametrize(
    ("right", "message"),
    [
        (f"({' + '.join(string.ascii_lowercase)})^26", "too many terms"),
        (" * ".join(string.ascii_lowercase), "too many terms"),
        ("(" * 10_000 + "x" + ")" * 10_000, "nested"),
        ("-" * 10_000 + "x", "nested"),
        ("log(" * 10_000 + "x" + ")" * 10_000, "nested"),
        ("x + " * 200_000 + "x", "characters"),
        ("I(x^1000)", "highest power"),
    ],
    ids=lambda text: text[:20],
)
def test_limits(right, message):
    with pytest.raises(bh.FormulaError, match=message):
        labels(f"Y ~ {right}")


ATOMS = st.sampled_from(["x", "z", "g", "b", "y", ".", "0", "1", "2", "0.5", "'a'", "TRUE", "`h`"])
OPERATORS = st.sampled_from(["+", "-", "*", "/", ":", "^", "%in%", ">", "==", "&", "|", ","])
FUNCTIONS = st.sampled_from(
    [
        "",
        "-",
        "!",
        "I",
        "log",
        "exp",
        "poly",
        "ns",
        "factor",
        "scale",
        "offset",
        *("bs", "cut", "relevel", "ifelse", "pmin", "asinh"),
        "median",
        "sd",
        "c",
    ]
)
EXPRESSIONS = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds("{} {} {}".format, inner, OPERATORS, inner)
        | st.builds("{}({})".format, FUNCTIONS, inner)
    ),
    max_leaves=7,
)


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@settings(max_examples=600)
@given(st.builds("{} ~ {}".format, st.just("y") | EXPRESSIONS, EXPRESSIONS) | st.text(max_size=20))
def test_any_formula_fits_or_is_refused(formula):
    try:
        fit = bh.ols(formula, D)
    except bh.BetahatError:
        return
    assert fit.nobs == 8
    assert "observations" in str(fit)

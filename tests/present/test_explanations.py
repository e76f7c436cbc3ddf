"""Each number in an explanation is read back from the prose, and checked against `predict`."""

import pickle
import re
from collections import Counter
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.present.document.parts import Lines
from tests.support import close

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")

CARS = bh.dataset("mtcars")
NUMBER = r"-?[\d,]*\.?\d+(?:e[-+]\d+)?"


def made_up(size=400):
    random = np.random.default_rng(0)
    x, z = random.normal(500, 100, size), random.uniform(0.02, 0.3, size)
    d, g, h = (random.integers(0, count, size) for count in (2, 3, 6))
    signal = (x - 500) / 150 + 5 * z - 1 + d / 2 + g / 3 - h / 6 - ((x - 520) / 200) ** 2
    return pl.DataFrame(
        {
            "x": x,
            "z": z,
            "d": d,
            "g": np.array([*"abc"])[g],
            "h": np.array([*"pqrstu"])[h],
            "y": np.exp(2 + signal / 2 + random.normal(0, 0.3, size)),
            "b": (random.logistic(size=size) < signal).astype(int),
            "n": random.poisson(np.exp(1 + signal / 2)),
        }
    )


DATA = made_up()
FORMS = [
    [
        "x",
        "log(x)",
        "poly(x, 2)",
        "ns(x, 3)",
        "scale(x)",
        "I(x / z)",
        "(x + I(x^2))",
        "pmax(x, 450)",
    ],
    ["z", "log2(z)", "sqrt(z)", "I(1 / z)", "log(z + 1)"],
    ["d", "factor(d)", "I(1 - d)"],
    ["g", "factor(g, ref='c')", "factor(g, coding='sum')"],
    ["h"],
]
MODELS = [("ols", "y"), ("ols", "log(y)"), ("ols", "sqrt(y)"), ("logit", "b"), ("poisson", "n")]


def generated(seed):
    random = np.random.default_rng(seed)
    first, *others = (random.choice(FORMS[at]) for at in random.permutation(5)[: 2 + seed % 2])
    joins = random.choice([" + ", " + ", " * ", " * ", " + ", ":"], len(others))
    terms = first + "".join(join + other for join, other in zip(joins, others, strict=True))
    if seed % 6 == 0 and "z" in terms:
        terms += " + offset(z)"
    model, response = MODELS[seed % 5]
    return model, f"{response} ~ {terms}{' + 0' if seed % 7 == 0 else ''}"


def flat(document):
    return " ".join(str(document).split())


def value(text):
    return float(text.replace(",", "")) if re.fullmatch(NUMBER, text) else text


def average(fit, setting, scale):
    rows = DATA.with_columns(**{name: pl.lit(each) for name, each in setting.items()})
    return fit.predict(rows, scale=scale)["prediction"].mean()


def compared_values(subject):
    """The variable and two values that a subject names. For a step, any start must do."""
    if match := re.match(r"(\w) = (\S+) rather than ([^\s,:]+)", subject):
        return match[1], value(match[3]), value(match[2])
    step, name = re.match(r"(?:One unit|Each (\S+))(?: more)? of (\w)", subject).groups()
    start = DATA[name][3]
    if step == "doubling" or (step or "").endswith("%"):
        return name, start, start * (2 if step == "doubling" else 1 + float(step[:-1]) / 100)
    return name, start, start + value(step or "1")


def check_line(fit, line):
    """Check a line's changes and means, and return how many numbers that was."""
    sentence, _, remarks = line.partition(". ")
    checked = 0
    for clause in sentence.removesuffix(".").split("; "):
        name, start, end = compared_values(clause)
        change = (
            rf"({NUMBER})(%| points)? (higher|lower|times)[^(]*\(.*?\)(?: where (\w) = ([^\s,]+))?"
        )
        for amount, unit, word, partner, held in re.findall(change, clause):
            given = {partner: value(held)} if partner else {}
            scale = "link" if word == "times" else "response"
            before, after = (average(fit, given | {name: each}, scale) for each in (start, end))
            expected = {"%": 100 * np.expm1(after - before), " points": 100 * (after - before)}
            expected = (
                np.exp(after - before) if word == "times" else expected.get(unit, after - before)
            )
            close(value(amount) * (-1 if word == "lower" else 1), expected, 6e-3)
            checked += 1
    for said, unit, place in re.findall(
        rf"(?:is|and) ({NUMBER})(%?) at \w = ([^\s]+?)(?= and|\.$)", remarks
    ):
        mean = average(fit, {name: value(place)}, "response")
        close(value(said), 100 * mean if unit else mean**2, 6e-3)
    if peak := re.search(rf"(highest|lowest) at \w = ({NUMBER})", remarks):
        near = [average(fit, {name: value(peak[2]) * each}, "link") for each in (0.98, 1, 1.02)]
        assert {"highest": np.argmax, "lowest": np.argmin}[peak[1]](near) == 1
    return checked


def lines_of(document):
    return [line for part in document.parts if isinstance(part, Lines) for line in part.items]


@pytest.mark.parametrize("seed", range(45))
def test_every_number_is_a_prediction(seed):
    model, formula = generated(seed)
    fit = getattr(bh, model)(formula, DATA)
    explanation = fit.explain()
    assert lines_of(explanation)
    assert all(check_line(fit, line) for line in lines_of(explanation))
    assert all(
        check_line(fit, line) for line in lines_of(pickle.loads(pickle.dumps(fit)).explain())
    )
    assert len(str(explanation).split()) < 350
    assert not re.search(r"\b(nan|NA|causes?|increases|leads to)\b", flat(explanation))


@pytest.mark.parametrize("seed", range(0, 40, 4))
def test_one_term_goes_deeper(seed):
    model, formula = generated(seed)
    fit, name = getattr(bh, model)(formula, DATA), re.search(r"\b[xzdgh]\b", formula)[0]
    means = 0
    for line in lines_of(fit.explain(term=name)):
        if match := re.match(rf"\w = (\S+): ({NUMBER})(%?) \(", line):
            mean = average(fit, {name: value(match[1])}, "response")
            undo = {"log(y)": np.exp, "sqrt(y)": np.square}.get(formula.split()[0], float)
            close(value(match[2]), 100 * mean if match[3] else undo(mean), 6e-3)
            means += 1
        elif not line.startswith("Also"):
            assert check_line(fit, line)
    assert means >= 2


def test_a_penalised_fit_has_chances_without_intervals():
    fit = bh.lasso("b ~ x + g", DATA, family="binomial", penalty=0.01)
    line = lines_of(fit.explain(term="g"))[-1]
    close(
        float(line.removeprefix("g = c: ")[:-1]), 100 * average(fit, {"g": "c"}, "response"), 6e-3
    )


def test_a_straight_line():
    text = flat(bh.ols("mpg ~ wt", CARS).explain())
    assert "One unit more of wt goes with a mean mpg that is 5.34 lower (4.2 to 6.49)." in text
    assert "37.3 at wt = 0, but that is an extrapolation" in text


def test_an_empty_cell_gets_no_contrast():
    text = flat(bh.ols("mpg ~ factor(gear) * factor(am)", CARS).explain())
    assert re.findall(r"where gear = (\d)", text) == ["4"]
    assert "undetermined" in text


def test_an_aliased_variable_gets_no_number():
    data = DATA.with_columns(s=pl.col("x") + pl.col("z"))
    for terms in ("x + z + s + d", "s + d + z + x"):
        explanation = bh.ols(f"y ~ {terms}", data).explain()
        assert [line[0] for line in lines_of(explanation)] == ["d"]
        assert "do not determine what goes with" in flat(explanation)


def test_steps_suit_the_range():
    assert "Each 0.01 more" in flat(
        bh.logit("law ~ PetrolPrice", bh.dataset("seatbelts")).explain()
    )
    dollars = DATA.with_columns(pl.col("x") * 100)
    assert "Each 10,000 more of x" in flat(bh.logit("b ~ x", dollars).explain())
    days = DATA.with_columns(x=pl.Series([date(2020, 1, 1) + timedelta(int(x)) for x in DATA["x"]]))
    assert "Each 30 days more of x" in flat(bh.ols("y ~ x", days).explain())
    assert re.search(r"x = 202\d-\d\d-\d\d rather", flat(bh.ols("y ~ x + x^2", days).explain()))


def test_a_one_way_layout_names_the_pairs_that_differ():
    groups = {"g": [*"aaaabbbbcccc"], "y": [1, 2, 3, 2, 2, 3, 1, 3, 8, 9, 7, 8]}
    fit = bh.ols("y ~ g", groups)
    for model in (fit, pickle.loads(pickle.dumps(fit))):
        text = flat(model.explain())
        assert re.findall(r"g = (\w) rather than (\w)", text) == [("c", "a"), ("c", "b")]
        assert "g = c: 8 (" in text


def test_a_wide_model_fits_a_screen_and_leads_with_its_largest_finding():
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 80))
    data = pl.DataFrame(x).with_columns(y=x.sum(axis=1) + 5 * x[:, 70] + random.normal(size=300))
    explanation = bh.ols("y ~ .", data.with_columns(pl.col("column_70") * 1e6)).explain()
    assert "column_70" in lines_of(explanation)[0]
    assert len(str(explanation).split()) < 350
    assert len(str(explanation).splitlines()) <= 40
    assert max(Counter(flat(explanation).split(". ")).values()) == 1


def test_every_source_gives_the_same_words(supply):
    formula = "b ~ x * g * d + log(z)"
    assert str(bh.logit(formula, supply(DATA)).explain()) == str(bh.logit(formula, DATA).explain())


def test_a_term_is_named_in_any_of_its_spellings():
    fit = bh.ols("mpg ~ log(wt) + factor(cyl)", CARS)
    for term in ("cyl", "factor(cyl)", "factor(cyl)[6]"):
        assert "cyl = 8 rather than 4" in flat(fit.explain(term=term))
    with pytest.raises(bh.OptionError, match="wt"):
        fit.explain(term="wtt")


@pytest.mark.parametrize(("model", "response"), [(bh.ols, "y"), (bh.poisson, "n")])
def test_absorbed_effects_are_explained_as_their_dummies_are(model, response):
    fit = model(f"{response} ~ x * g + log(z) | h", DATA)
    assert "of the same h that are alike in the other variables" in flat(fit.explain())
    for each in (fit, pickle.loads(pickle.dumps(fit))):
        assert [check_line(fit, line) > 0 for line in lines_of(each.explain())] == [True] * 3


def test_an_interaction_that_the_formula_forces_is_not_called_clear():
    cars = bh.dataset("mtcars")
    assert "interaction" not in flat(bh.ols("mpg ~ wt + I(hp / wt)", cars).explain())
    assert "interaction of wt with hp is clear" in flat(bh.ols("mpg ~ wt * hp", cars).explain())


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ("factor(gear) * factor(am)", "comparisons of gear are clear"),
        ("hp * factor(cyl)", "comparisons of hp could be chance"),
    ],
)
def test_the_joint_test_is_given_where_the_intervals_disagree_with_it(terms, words):
    assert words in flat(bh.ols(f"mpg ~ {terms}", bh.dataset("mtcars")).explain())


def arch():
    random, x = np.random.default_rng(0), np.linspace(0, 10, 200)
    noise, z = random.normal(size=(2, 200))
    return {"x": x, "z": z, "g": ["a", "b"] * 100, "h": [*"ppqq"] * 50, "y": noise - (x - 5) ** 2}


@pytest.mark.parametrize(
    ("full", "without", "term"),
    [
        ("x*g + x^2", "g", "x"),
        ("poly(x, 2) * z", "z", "x"),
        ("ns(x, 4) * g", "g", "x"),
        ("ns(x, 4) * g", "ns(x, 4)", "g"),
        ("0 + g/x + g:h", "x + h", "g"),
        ("g:h + z", "h + z", "g"),
        ("x*g + I(2 * x) + x^2", "g", "x"),
        ("z*g + z*h", "g + h", "z"),
    ],
)
def test_the_evidence_is_that_of_dropping_the_variable(full, without, term):
    fit, smaller = (bh.ols(f"y ~ {each}", arch()) for each in (full, without))
    expected = bh.anova(smaller, fit)["p_value"][-1]
    text = " ".join(str(fit.explain(term=term)).split())
    verdict, stated = re.search(rf"(good|little) evidence of .*? \(p = ({NUMBER})", text).groups()
    assert float(stated) == pytest.approx(expected, rel=0.01, abs=0)
    assert (verdict == "good") == (expected < 0.05)


def test_an_arch_that_interacts_shows_its_middle():
    text = " ".join(str(bh.ols("y ~ x*g + x^2", arch()).explain()).split())
    assert text.index("x = 5 rather than 0") < text.index("too little evidence")


def test_one_coefficient_is_not_passed_off_as_a_variables_effect():
    fit = bh.ols("y ~ x*g + x^2", arch())
    assert "the estimate" not in " ".join(str(fit.explain(term="x")).split())
    assert "The coefficient of x:g[b] is" in " ".join(str(fit.explain(term="x:g[b]")).split())


def test_a_count_is_compared_in_whole_steps():
    rng = np.random.default_rng(0)
    children = rng.poisson(0.25, 500)
    data = {"children": children, "y": 2 * children + rng.normal(size=500)}
    assert "One unit more of children" in str(bh.ols("y ~ children", data).explain())

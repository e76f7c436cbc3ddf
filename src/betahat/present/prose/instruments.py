"""What the tests of instruments say, in plain words."""

import math
from collections.abc import Iterator, Sequence

from betahat.errors import listing
from betahat.inference.hypotheses.anderson_rubin import anderson_rubin_set
from betahat.inference.instruments import (
    STRONG_FROM,
    WEAK_BELOW,
    InstrumentTest,
    endogeneity,
    overidentification,
    strengths,
)
from betahat.inference.result import Result
from betahat.models.protocol import FirstStage
from betahat.present.document.numbers import p_phrase, percent, plain


def set_in_words(intervals: Sequence[tuple[float, float]]) -> str:
    """An Anderson-Rubin set, which may be empty, in pieces or unbounded."""
    if not intervals:
        return "empty: no value fits all the instruments, so some of them may be invalid"

    def piece(low: float, high: float) -> str:
        if math.isinf(low):
            return "any value" if math.isinf(high) else f"up to {plain(high, 4)}"
        return (
            f"{plain(low, 4)} or more"
            if math.isinf(high)
            else f"{plain(low, 4)} to {plain(high, 4)}"
        )

    text = ", or ".join(piece(*ends) for ends in intervals)
    if math.isinf(intervals[0][0]) or math.isinf(intervals[-1][1]):
        return f"unbounded ({text}): the instruments are too weak to pin it down"
    return text


def strength_sentence(test: InstrumentTest, is_robust: bool) -> str:
    """Whether the instruments predict one endogenous column well enough."""
    measure = f"{'effective' if is_robust else 'first-stage'} F = {plain(test.statistic, 4)}"
    if test.statistic >= STRONG_FROM:
        return f"The instruments are strong for {test.name} ({measure})."
    verb = "are" if test.statistic < WEAK_BELOW else "may be"
    return (
        f"The instruments {verb} weak for {test.name} ({measure}, under {STRONG_FROM:.0f}), so its "
        "estimate leans towards least squares and the usual interval can mislead."
    )


def overidentification_sentence(test: InstrumentTest | None) -> str:
    """Whether the instruments agree with each other."""
    if test is None:
        return "With no spare instrument, overidentification cannot be tested."
    if math.isnan(test.p_value):
        return f"{test.name}'s test of overidentification needs more clusters than instruments."
    result = (
        f"{test.name} chi-squared({test.df}) = {plain(test.statistic, 4)}, {p_phrase(test.p_value)}"
    )
    if test.p_value < 0.05:
        return (
            f"The instruments disagree (overidentification: {result}): one may be invalid, or the "
            "effect may differ among those whom each moves."
        )
    return (
        f"The instruments do not disagree (overidentification: {result}), which does not show "
        "that they are valid."
    )


def endogeneity_sentence(test: InstrumentTest, names: Sequence[str]) -> str:
    """Whether instruments change the answer."""
    if math.isnan(test.p_value):
        return f"The endogeneity of {listing(names)} cannot be tested here."
    result = f"{test.name} F = {plain(test.statistic, 4)}, {p_phrase(test.p_value)}"
    if test.p_value < 0.05:
        return f"Least squares gives a clearly different answer ({result}), a sign of endogeneity."
    return (
        f"There is too little evidence of endogeneity ({result}): least squares does not clearly "
        "differ, and is more precise."
    )


def is_weak(result: Result) -> bool:
    """Whether the instruments may be weak for some endogenous column."""
    return any(test.statistic < STRONG_FROM for test in strengths(result))


def _strength_lines(result: Result, level: float) -> Iterator[str]:
    tests = strengths(result)
    for test in tests:
        yield strength_sentence(test, result.test_covariance.kind != "classical")
    if len(tests) == 1 and tests[0].statistic < STRONG_FROM:
        yield (
            f"The {percent(level)} Anderson-Rubin set for {tests[0].name}, which holds however "
            f"weak they are, is {set_in_words(anderson_rubin_set(result, level))}."
        )


def instrument_lines(result: Result, level: float) -> Iterator[str]:
    """The three tests, with the Anderson-Rubin set if the instruments may be weak."""
    yield from _strength_lines(result, level)
    yield overidentification_sentence(overidentification(result))
    yield endogeneity_sentence(endogeneity(result), [test.name for test in strengths(result)])


def instrument_cautions(result: Result, first: FirstStage, level: float) -> Iterator[str]:
    """What an instrumented estimate is, and what it rests on."""
    moved, movers = listing(first.endogenous), listing(first.instruments)
    yield (
        f"What is said of {moved} uses only the variation that comes from {movers}. It is an "
        "effect if the instruments are as good as random, given the other terms, and reach the "
        "response in no other way, which no test shows. Where effects differ, it is that in the "
        "rows that the instruments move."
    )
    if result.equation.rank > len(first.endogenous) + result.design.intercept:
        yield "The other terms are controls, and give only associations."
    if is_weak(result):
        yield from _strength_lines(result, level)


def odd_set_warnings(result: Result, level: float) -> list[str]:
    """What two limits cannot say: that the Anderson-Rubin set is not one bounded interval."""
    intervals = anderson_rubin_set(result, level)
    if len(intervals) == 1 and math.isfinite(sum(intervals[0])):
        return []
    return [f"The Anderson-Rubin set is {set_in_words(intervals)}."]

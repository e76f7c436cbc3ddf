"""Least squares for several responses on the same rows, which share X'X and the pass for it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from betahat.design.fingerprint import fingerprint
from betahat.design.frame import RequiredColumns, naming_rows
from betahat.design.matrix.design import Design
from betahat.design.preparation import centres_of, prepare, specification_for
from betahat.design.reading import read_frame
from betahat.design.sample import Rows, Sample
from betahat.design.variables.expressions import evaluate
from betahat.design.variables.specification import is_learnt
from betahat.linalg.arrays import Floats
from betahat.linalg.block import times
from betahat.models.linear.least_squares import least_squares_from, linear_fit
from betahat.models.options import Options, fills, roles_of
from betahat.models.registration import Fitted
from betahat.sources.source import Source


def _moments(designs: Sequence[Design], columns: Sequence[RequiredColumns], rows: Rows) -> Any:
    """The first response's Gram matrix; and each one's products, sum of squares and fingerprint."""
    frame, offset = rows.frame, designs[0].offset(rows.frame)
    responses = np.array([evaluate(each.response, frame, {}) for each in designs])
    if offset is not None:
        responses -= offset
    responses -= np.array([[each.response_shift] for each in designs])
    weighted = times(responses, rows.weights)
    fingerprints = tuple(
        fingerprint(replace(frame, used_columns=own), design.specification.kinds)
        for design, own in zip(designs, columns, strict=True)
    )
    squares = np.vecdot(weighted, responses)
    return rows.xy.gram(rows.weights), rows.x.cross(weighted), squares, fingerprints


def _centred(sample: Sample, designs: Sequence[Design]) -> list[Design]:
    columns = sample.used_columns

    def centres(head: Any) -> list[Floats]:
        frame = read_frame(head, columns)
        return [centres_of(each, frame) for each in designs]

    with naming_rows(sample.source):
        return [*map(Design.centred_at, designs, sample.source.on_head(columns.names, centres))]


def fit_together(formulas: Sequence[str], source: Source, options: Options) -> list[Fitted] | None:
    """Fit formulas that differ only in their responses; or None if each needs a design of its own.

    That is so for absorbed effects, instruments and imputation, and if a response has gaps.
    """
    roles = roles_of(options)
    source = roles.with_lags(source, *formulas)
    stated = [specification_for(each, source, roles.named(source), "shifted") for each in formulas]
    responses = [each.terms.response for each in stated if each.terms.response is not None]
    learns = any(is_learnt(node) for each in responses for node in each.walk())
    if learns or fills(options) or stated[0].terms.absorbed or stated[0].terms.endogenous:
        return None
    sample = prepare(
        formulas[0], source, roles, also=reduce(or_, (each.used_columns for each in stated))
    )
    designs = _centred(sample, [replace(sample.design, specification=each) for each in stated])
    of_roles = roles.used_columns(source)
    of_roles = replace(of_roles, sampling_weights=sample.used_columns.sampling_weights)
    columns = [each.used_columns | of_roles for each in stated]
    (gram, products, squares, fingerprints), sample = sample.first_pass(
        lambda rows: _moments(designs, columns, rows), 2 * len(designs)
    )
    tally = sample.counted
    if any(name in tally.missing for each in responses for name in each.columns):
        return None
    fits = []
    for at, (design, own) in enumerate(zip(designs, columns, strict=True)):
        gram[-1, :-1], gram[:-1, -1], gram[-1, -1] = products[at], products[at], squares[at]
        counted = replace(tally, ranges={name: tally.ranges[name] for name in own.numbers})
        alone = replace(
            sample, design=design, used_columns=own, tally=counted, fingerprint=fingerprints[at]
        )
        fits.append(Fitted(*linear_fit(*least_squares_from(gram.copy(), alone.remembering(gram)))))
    return fits

"""One Gram matrix of all the candidate columns, which gives the misfit of every form.

The columns that every form shares are regressed out first (Frisch, Waugh and Lovell), so each form
costs only a small elimination. Columns join the matrix when a form first needs them.

For least squares the misfit is n log RSS less twice the log-Jacobian of the response's power, which
makes powers comparable (Box and Cox). For other families it is the weighted RSS of the working
response: the quadratic approximation to the deviance about some linear predictor.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from betahat.diagnostics.repair.candidates import Candidates
from betahat.diagnostics.repair.forms import Form
from betahat.diagnostics.repair.powers import Power, smallest_step
from betahat.diagnostics.repair.subsample import Points
from betahat.diagnostics.repair.within import within_effects
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.block import Block
from betahat.linalg.elimination import eliminate
from betahat.models.families.family import Family

# A column with less than this share of its square left is aliased.
_ALIASED = 1e-11
# A row of a non-Gaussian response tells about this much less than one of least squares.
_INFORMATION_RATIO = 4


class Moments:
    """The weighted products of the columns that have been asked for."""

    def __init__(self, candidates: Candidates, family: Family, linear: Floats) -> None:
        self.candidates, self.family = candidates, family
        rows = candidates.rows
        self.nobs = self.information = float(rows.counts.sum())
        self._weights, self._response = rows.weights, rows.response - rows.offset
        if not family.is_linear:
            self._work_about(linear)
        self._roots = np.sqrt(self._weights)
        self._within = within_effects(rows.levels, self._weights)
        self._fixed = candidates.fixed_columns(rows.points)
        if rows.effects:
            self._fixed = Block(self._fixed_within_effects())
        self._whitening = np.zeros((0, 0))
        if self._fixed.width:
            self._whitening = _whitening(self._fixed.gram(self._weights))
        self._places: dict[Hashable, list[int]] = {}
        self._chosen_places: dict[Form, Indices] = {}
        self._columns: list[Floats] = []
        """Each weighted, with the fixed columns regressed out, and of length 1 or else 0."""
        self._lengths, self._gram = np.zeros(0), np.zeros((0, 0))
        self._on_fixed = np.zeros((0, self._fixed.width))
        self._chunks: list[Floats] = []
        self._misfits: dict[Form, tuple[float, int]] = {}
        self._parts = cache(candidates.parts)
        columns = rows.design.layout.term_columns
        self._term_width = sum(len(columns[term]) for term in candidates.terms)
        powers = [None, *candidates.responses]
        self._append(powers, [self._response_on(power)[None] for power in powers])
        self._jacobians = {power: self._log_jacobian(power) for power in powers}

    def _fixed_within_effects(self) -> Floats:
        columns = self._fixed.transposed()
        within = self._within(columns)
        before, after = (np.square(each) @ self._weights for each in (columns, within))
        within[after <= _ALIASED**2 * before] = 0.0
        return within

    def _work_about(self, linear: Floats) -> None:
        """Weights and a working response, scaled so that noise explains about 1 for each column."""
        rows = self.candidates.rows
        scores, slopes = self.family.scores(rows.response, linear)
        slopes = np.ones(len(scores)) if slopes is None else np.maximum(slopes, 1e-10)
        weights = rows.weights * slopes
        noise = np.square(rows.weights * scores) @ (1 / rows.counts) / weights.sum()
        self._weights, self._response = weights / noise, linear - rows.offset + scores / slopes
        self.information = min(self.nobs / _INFORMATION_RATIO, float(self._weights.sum()))

    def _response_on(self, power: Power | None) -> Floats:
        return self._response if power is None else power.transformation.apply(self._response)

    def _log_jacobian(self, power: Power | None) -> float:
        if power is None:
            return 0.0
        values, counts = self._response, self.candidates.rows.counts
        if self.candidates.rows.lows[-1] == 0:
            # A root's slope is infinite at zero. A recorded zero stands for any value up to half
            # a step, and the root's mean slope over those is its slope at an eighth of the step.
            values = np.maximum(values, smallest_step(values) / 8)
        return float(counts @ power.transformation.log_jacobian(values))

    def _append(self, keys: Sequence[Hashable], groups: Sequence[Floats]) -> None:
        start = known = len(self._lengths)
        for key, group in zip(keys, groups, strict=True):
            self._places[key] = [*range(start, start + len(group))]
            start += len(group)
        new = np.vstack(groups)
        before = np.einsum("ij,ij,j->i", new, new, self._weights)
        new = self._within(new)
        on_fixed = self._fixed.cross(new * self._weights) @ self._whitening @ self._whitening.T
        new -= self._fixed.times(on_fixed)
        new *= self._roots
        squares = np.einsum("ij,ij->i", new, new)
        lengths = np.where(squares > _ALIASED**2 * before, np.sqrt(squares), np.inf)
        new /= lengths[:, None]
        self._chunks.append(new)
        self._columns += list(new)
        products = np.hstack([new @ chunk.T for chunk in self._chunks])
        self._gram = np.block([[self._gram, products[:, :known].T], [products]])
        self._lengths = np.append(self._lengths, lengths)
        self._on_fixed = np.vstack([self._on_fixed, on_fixed])

    def include(self, forms: Iterable[Form]) -> None:
        """Add the columns that these forms need, all at once."""
        candidates = self.candidates
        unpriced = (form for form in forms if form not in self._misfits)
        parts = dict.fromkeys(part for form in unpriced for part in self._parts(form))
        if new := [part for part in parts if part not in self._places]:
            self._append(new, [candidates.columns(part, candidates.rows.points) for part in new])

    def _chosen(self, form: Form) -> Indices:
        """The places of a form's columns, then of its response."""
        if form not in self._chosen_places:
            keys = *self._parts(form), form.response
            if not all(key in self._places for key in keys):
                self.include([form])
            self._chosen_places[form] = np.array([at for key in keys for at in self._places[key]])
        return self._chosen_places[form]

    def width(self, form: Form) -> int:
        """How many coefficients a form adds."""
        return self._priced(form)[1]

    def misfit(self, form: Form) -> float:
        """Minus twice the log-likelihood, up to a constant. Infinite if an addition is aliased."""
        return self._priced(form)[0]

    def _priced(self, form: Form) -> tuple[float, int]:
        if form not in self._misfits:
            chosen = self._chosen(form)
            added = len(chosen) - 1 - self._term_width
            pivots = _pivots(self._gram[chosen[:, None], chosen])
            misfit = max(pivots[-1], _ALIASED) * self._lengths[chosen[-1]] ** 2
            if self.family.is_linear:
                misfit = self.nobs * math.log(misfit) - 2 * self._jacobians[form.response]
            is_aliased = (pivots[len(chosen) - 1 - added : -1] <= _ALIASED).any()
            self._misfits[form] = math.inf if is_aliased else float(misfit), added
        return self._misfits[form]

    def _solved(self, form: Form) -> tuple[Indices, Floats, Floats]:
        """The places, the columns made orthonormal, and the weights that give the residual."""
        chosen = self._chosen(form)
        gram = self._gram[chosen[:, None], chosen]
        whitening = _whitening(gram[:-1, :-1]) if len(chosen) > 1 else np.zeros((0, 0))
        return chosen, whitening, np.append(-whitening @ (gram[-1, :-1] @ whitening), 1.0)

    def residuals(self, form: Form) -> Floats:
        """A form's residuals on the rows, times the roots of their weights."""
        chosen, _, combination = self._solved(form)
        residuals: Floats = combination @ np.array([self._columns[at] for at in chosen])
        return residuals * float(self._lengths[chosen[-1]])

    def fitted(self, form: Form) -> Floats:
        """A form's linear predictor on the rows, without any offset."""
        return self._response_on(form.response) - self.residuals(form) / self._roots

    def held_out_error(self, form: Form) -> float:
        """The sum of squared errors when each observation in turn is left out (PRESS)."""
        chosen, whitening, _ = self._solved(form)
        own = np.array([self._columns[at] for at in chosen])[:-1]
        leverages = np.square(whitening.T @ own).sum(axis=0)
        leverages += self._weights * self._fixed.quadratic(self._whitening @ self._whitening.T)
        remaining = 1 - leverages / np.maximum(self.candidates.rows.counts, 1)
        return float(np.square(self.residuals(form) / np.maximum(remaining, 1e-4)).sum())

    def predictions(self, form: Form, points: Points) -> Floats:
        """A form's linear predictor at other points, with no offset and average effects."""
        rows, values = self.candidates.rows, self._without_effects(form, points)
        if rows.effects:
            values += np.mean(self.fitted(form) - self._without_effects(form, rows.points))
        return values

    def _without_effects(self, form: Form, points: Points) -> Floats:
        candidates = self.candidates
        chosen, _, combination = self._solved(form)
        combination = combination * self._lengths[chosen[-1]] / self._lengths[chosen]
        values = candidates.fixed_columns(points).times(combination @ self._on_fixed[chosen])
        if parts := self._parts(form):
            columns = np.vstack([candidates.columns(part, points) for part in parts])
            values -= combination[:-1] @ columns
        return values


def _pivots(gram: Floats) -> Floats:
    """What each column leaves after those before it. Without aliasing, Cholesky alone gives it."""
    with suppress(np.linalg.LinAlgError):
        pivots: Floats = np.square(np.linalg.cholesky(gram).diagonal())
        if pivots.min() > _ALIASED:
            return pivots
    return eliminate(gram, np.full(len(gram), _ALIASED))[1]


def _whitening(gram: Floats) -> Floats:
    """The W for which WW' inverts a Gram matrix, with zeros for its aliased columns."""
    floors = _ALIASED * gram.diagonal()
    weights, pivots = eliminate(gram, floors)
    whitening: Floats = weights / np.sqrt(np.where(pivots > floors, pivots, np.inf))
    return whitening

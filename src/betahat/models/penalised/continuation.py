"""From one penalty to the next in about one pass over the rows: predict, then correct.

With curvature H, the descent plus H b would be constant if the loss were quadratic. It changes
smoothly along a path even where coefficients enter, so its last few values predict the next. Steps
need no losses for as long as each halves the distance from optimality, which proves convergence.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.paths.active_set import violations
from betahat.models.penalised.proximal import Assessment, Goal, optimise, step_of, working_set
from betahat.models.penalised.streamed import StreamedLoss

# A fold's fit only scores its held-out rows, so a step this short in every standardised coefficient
# is its last. Only a small share of it is left as error, and that matters less with many rows.
# The first fit then stops so too, except at the penalty that is chosen.
_LAST_STEP, _LAST_STEP_OF_MANY = 1e-6, 1e-4
# A curvature is measured again when a step leaves more than this share of the distance.
_SLOW, _SLOW_FOR_FOLD = 0.03, 0.2
# With fewer rows than this for each column, a fold's curvature is too unlike the first fit's.
_ROWS_TO_BORROW = 20
_REMEMBERED = 3
# From this many rows, predictions stand in for the folds' fits if they miss by less than this.
_MANY_ROWS, _MOST_MISS, _LONGEST_STRIDE = 20_000, 3e-4, 6

_Solution = tuple[float, Floats]
"""A penalty, and some fits' coefficients stacked on their descents."""


def _extrapolated(known: list[_Solution], penalty: float, otherwise: Floats) -> Floats:
    """By Lagrange's polynomial through the latest."""
    if not known:
        return otherwise
    places, values = map(np.array, zip(*known[-_REMEMBERED:], strict=True))
    is_other = ~np.eye(len(places), dtype=bool)
    gaps = np.where(is_other, places[:, None] - places, 1.0)
    return np.tensordot(np.where(is_other, (penalty - places) / gaps, 1.0).prod(axis=1), values, 1)


@dataclass
class Continuation:
    """Stands in for `optimise` along one path. Of the losses, it keeps only the first fit's."""

    loss: StreamedLoss
    paths: list[Floats] = field(default_factory=list)
    goals: list[Goal] = field(default_factory=list)
    first: list[_Solution] = field(default_factory=list)
    others: list[_Solution] = field(default_factory=list)
    """All fits less the first, at the penalties where the rows confirmed them."""
    stride: int = 1
    """The other fits read the rows at one penalty in this many."""
    unread: int = 0

    def __call__(self, coefs: Floats, state: Assessment, goal: Goal) -> None:
        fits, start = np.arange(len(coefs)), np.array([coefs, state.descents])
        expected = _extrapolated(self.first, goal.penalty, start[:, :1])
        trials = self._predicted(fits[:1], expected, coefs, goal)[0]
        is_solved = self._converges(fits[:1], trials, coefs, state, goal)
        if is_solved and len(fits) > 1:
            # The folds' fits stay near the first, so their distance from it is easier to predict.
            apart = _extrapolated(self.others, goal.penalty, start[:, 1:] - start[:, :1])
            expected = np.array([coefs[:1], state.descents[:1]]) + apart
            is_solved = self._follow(fits[1:], expected, coefs, state, goal)
        if not is_solved:
            self.loss.measure(fits, coefs)
            exact, self.stride, self.unread = self.loss.assess(fits, coefs), 1, 0
            optimise(self.loss, coefs, exact, goal)
            state.losses[:], state.descents[:] = exact.losses, exact.descents
        solution = np.array([coefs, state.descents])
        self.paths.append(solution[0])
        self.goals.append(goal)
        self.first.append((goal.penalty, solution[:, :1]))
        if not self.unread:
            self.others.append((goal.penalty, solution[:, 1:] - solution[:, :1]))

    def held_out(self) -> Floats:
        """Each fit's deviance on its own fold at each penalty, in one pass."""
        return self.loss.held_out(np.stack(self.paths, axis=1))

    def refined(self, at: int) -> tuple[Floats, float]:
        """The first fit and its loss at one of the penalties, to the full tolerance."""
        first, coefs, goal = np.zeros(1, dtype=np.intp), self.paths[at][:1].copy(), self.goals[at]
        state = self.loss.assess(first, coefs)
        optimise(self.loss, coefs, state, replace(goal, l1=goal.l1[:1], l2=goal.l2[:1]))
        return coefs[0], float(state.losses[0])

    def _step(self, fits: Indices, coefs: Floats, descents: Floats, goal: Goal) -> Floats:
        """The optimum of each fit's quadratic, and its descent there."""
        l1, l2 = goal.l1[fits], goal.l2[fits]
        gaps = violations(coefs[:, 1:], descents[:, 1:], l1, l2)
        chosen = working_set(coefs[:, 1:], gaps, bool(l1.min()))
        near = self.loss.approximate(fits, coefs, chosen, np.zeros(len(fits), dtype=bool))
        at = np.arange(len(fits))[:, None], chosen
        best = step_of(near, chosen, coefs.copy(), descents, l1[at], l2[at], goal.tolerance / 10)
        return np.array([best, self._descents_at(fits, best, coefs, descents)])

    def _descents_at(
        self, fits: Indices, wanted: Floats, coefs: Floats, descents: Floats
    ) -> Floats:
        changes = np.vecdot(self.loss.curvatures(fits), (wanted - coefs)[:, None])
        return np.asarray(descents - changes)

    def _predicted(self, fits: Indices, expected: Floats, coefs: Floats, goal: Goal) -> Floats:
        """`_step` for the quadratics that have the `expected` coefficients and descents."""
        return self._step(fits, coefs[fits], self._descents_at(fits, coefs[fits], *expected), goal)

    def _follow(
        self, fits: Indices, expected: Floats, coefs: Floats, state: Assessment, goal: Goal
    ) -> bool:
        """With many rows, the folds' fits read them less often for as long as predictions hold."""
        loss, rows = self.loss, self.loss.sample.counted.used
        if rows < _ROWS_TO_BORROW * coefs.shape[1] and len(loss.known) == 1:
            loss.measure(fits, expected[0])
        predicted = self._predicted(fits, expected, coefs, goal)
        self.unread = (self.unread + 1) % self.stride
        if self.unread:
            coefs[fits], state.descents[fits] = predicted
            return True
        if not self._converges(fits, predicted[0], coefs, state, goal):
            return False
        miss = np.abs(coefs[fits] - predicted[0]).max()
        if miss > _MOST_MISS:
            self.stride = max(self.stride // 2, 1)
        elif miss < _MOST_MISS / 3 and rows >= _MANY_ROWS:
            self.stride = min(self.stride + 1, len(self.others) // _REMEMBERED + 1, _LONGEST_STRIDE)
        return True

    def _converges(
        self, fits: Indices, trials: Floats, coefs: Floats, state: Assessment, goal: Goal
    ) -> bool:
        """Improve the first fit, or else the others, in place. False if a step gains too little."""
        loss, tolerance, is_first, is_prediction = self.loss, goal.tolerance, fits[0] == 0, True
        has_many = loss.sample.counted.used >= _MANY_ROWS
        last_step = _LAST_STEP_OF_MANY if has_many else 0.0 if is_first else _LAST_STEP
        before = goal.distances(fits, coefs[fits], state.descents[fits])
        while len(fits):
            found = loss.assess(fits, trials) if is_first else None
            descents = loss.descents(fits, trials) if found is None else found.descents
            after = goal.distances(fits, trials, descents)
            if not (after <= np.maximum(before / (1 if is_prediction else 2), tolerance)).all():
                return False
            coefs[fits] = trials
            # How well a prediction did says nothing of the curvature.
            shares = np.ones(len(fits)) if is_prediction else after / before
            if not is_prediction:
                is_slow = (shares > (_SLOW if is_first else _SLOW_FOR_FOLD)) & (after > tolerance)
                loss.measure(fits[is_slow], trials[is_slow])
            trials, state.descents[fits] = self._step(fits, trials, descents, goal)
            steps, done = trials - coefs[fits], after * np.minimum(3 * shares, 1.0) <= tolerance
            done |= np.abs(steps).max(axis=1) <= last_step
            if found is not None:
                state.losses[0] = found.losses[0] - (descents + state.descents[0])[0] @ steps[0] / 2
            coefs[fits[done]] = trials[done]
            fits, trials, before, is_prediction = fits[~done], trials[~done], after[~done], False
        return True

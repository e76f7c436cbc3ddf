"""One stage of a least-squares solve: a Gram matrix, and its factorisation."""

import numpy as np

from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.basis import Shifts
from betahat.linalg.elimination import eliminate, extend
from betahat.linalg.least_squares.triangular import upper_square
from betahat.records import record

_SMALLEST_PIVOT = 1e-10

Known = tuple[Floats, Floats, Floats]
"""The weights, pivots and floors of an earlier stage."""


@record
class Stage:
    """The Gram matrix after the columns `replaced` were re-formed with the rows of `mix`."""

    gram: Floats
    response_cross: Floats
    shifts: Shifts
    replaced: Indices
    mix: Floats
    term_mix: Floats
    precise: bool = False

    @property
    def replaces_terms(self) -> bool:
        """Whether any column but the response, which is always among them, was replaced."""
        return len(self.replaced) > 1

    def on_columns(self, weights: Floats) -> Floats:
        """Restate weights on this stage's columns as weights on the first stage's."""
        if not len(self.mix):
            return weights
        result: Floats = self.mix.T @ weights[self.replaced]
        among = result[self.replaced]
        result += weights
        result[self.replaced] = among
        return result

    def on_terms(self, weights: Floats) -> Floats:
        """Restate weights on this stage's columns as weights on the user's, in place."""
        if not len(self.mix):
            return self.shifts.undo(weights, overwrite=True)
        replaced = weights[self.replaced]
        weights[self.replaced] = 0
        self.shifts.undo(weights, overwrite=True)
        weights += self.term_mix @ replaced
        return weights

    def carried(self, sizes: Floats) -> Floats:
        """Independent errors of these sizes in the first columns, as sizes in this stage's."""
        if not len(self.mix):
            return sizes
        result = sizes.copy()
        result[self.replaced] = np.linalg.norm(self.mix * sizes, axis=1)
        return result


class Factored:
    """A stage's factorisation, on columns scaled to unit length. The response is the last."""

    def __init__(
        self, stage: Stage, noise: Floats, aliased: Mask, unit: float, earlier: Known | None
    ) -> None:
        self.stage = stage
        norms = np.sqrt(stage.gram.diagonal())
        norms[norms == 0] = 1.0
        self.norms = norms
        scaled = norms[:, None] * norms
        np.divide(stage.gram, scaled, out=scaled)
        floors = np.maximum(np.square(stage.carried(noise) / norms), _SMALLEST_PIVOT)
        floors[aliased] = np.inf
        self.floors = floors
        while True:
            self.weights, self.pivots = self._eliminated(scaled, earlier)
            unscaled = self.weights / norms[:, None]
            # One array serves several steps: with thousands of columns, fresh ones cost most.
            scratch = np.square(self.weights)
            self.spread = scaled.diagonal() @ scratch
            self.noise = np.square(noise) @ np.square(stage.on_columns(unscaled), out=scratch)
            self.usable = self.pivots > floors
            self.usable[-1] = False
            # A pivot within reach of rounding would spoil the columns after it.
            doubtful = self.usable & (self.pivots <= self.noise + 1e4 * unit * self.spread)
            if not np.count_nonzero(doubtful):
                break
            floors[doubtful] = np.inf
        self.magnitudes = np.abs(scaled, out=scaled)
        self.roots = np.sqrt(np.where(self.usable, self.pivots, np.inf))
        self.on_terms = stage.on_terms(unscaled)
        self._scratch = scratch

    def _eliminated(self, scaled: Floats, earlier: Known | None) -> tuple[Floats, Floats]:
        """Columns before the first that changed keep their factorisation."""
        if earlier is not None:
            weights, pivots, floors = earlier
            changed = floors != self.floors
            changed[self.stage.replaced] = True
            if same := int(changed.argmax()):
                return extend(weights[:same, :same], pivots[:same], scaled, self.floors)
        return eliminate(scaled, self.floors)

    def invert(self) -> None:
        """Find the inverse, the variances of the terms, and their squared sensitivities."""
        scratch = self._scratch
        self.variances = np.vecdot(np.divide(self.on_terms, self.roots, out=scratch), scratch)
        self.inverse = upper_square(np.divide(self.weights, self.roots, out=scratch))
        self.inverse /= self.norms[:, None]
        scratch[:] = self.inverse
        self.sensitivity = np.square(self.stage.on_terms(scratch), out=scratch)
        self.inverse /= self.norms

    def with_response_of(self, stage: Stage) -> None:
        """Move on to a stage that differs only in the response, which leaves the inverse alone."""
        self.stage, own = stage, stage.gram[-1, -1]
        self.norms[-1] = np.sqrt(own) or 1.0
        products = stage.gram[-1] / (self.norms * self.norms[-1])
        self.magnitudes[-1] = self.magnitudes[:, -1] = np.abs(products)
        effects = products @ self.weights / self.roots
        residual = self.weights @ (-effects / self.roots)
        residual[-1] = 1
        self.weights[:, -1], self.pivots[-1] = residual, products[-1] - effects @ effects
        self.spread[-1] = self.magnitudes.diagonal() @ np.square(residual)
        self.on_terms[:, -1] = stage.on_terms(residual / self.norms)

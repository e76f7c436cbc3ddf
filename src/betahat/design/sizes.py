"""How large or small values may be, so that all that is computed from them fits in float64.

Checks take the fourth power of a variable or a residual. Covariances square a column times the
response, and a coefficient, which is their ratio. Weights multiply all of these.
"""

import math

from betahat.design.matrix.design import Design
from betahat.errors import DataError
from betahat.linalg.arrays import Floats

_VARIABLE_DIGITS, _PRODUCT_DIGITS = 60, 130


def _require_digits(name: str, digits: float, most: float) -> None:
    if abs(digits) > most:
        raise DataError(
            f"{name} has values near 1e{digits:.0f}, and sizes from 1e-{most:.0f} to 1e{most:.0f} "
            "can be fitted. Change its units."
        )


def require_sizes(design: Design, sizes: Floats, precision: Floats | None) -> None:
    """Refuse a design whose variables, with the response last, have these greatest sizes."""
    logs = [math.log10(size or 1.0) for size in sizes.tolist()]
    weight = 0.0 if precision is None else math.log10(precision.max())
    _require_digits("The column of weights", weight, _VARIABLE_DIGITS)
    # A weighted row is multiplied by the root of its weight.
    most = _VARIABLE_DIGITS - abs(weight) / 2
    _require_digits("The response", logs[-1], most)
    spare, largest = _PRODUCT_DIGITS - abs(logs[-1]) - abs(weight), max(map(abs, logs))
    if largest <= most and largest * design.shifting.degree <= spare:
        return
    for piece in design.shifting.pieces:
        if piece.columns[0] < len(design.names):
            digits = sum(power * logs[atom] for atom, power in piece.monomial)
            is_variable = sum(power for _, power in piece.monomial) == 1
            _require_digits(design.names[piece.columns[0]], digits, most if is_variable else spare)

"""Products with an upper-triangular matrix, panel by panel so as to skip its zeros."""

import numpy as np

from betahat.linalg.arrays import Floats

_PANEL = 192


def upper_times(upper: Floats, matrix: Floats) -> Floats:
    """UA."""
    if len(upper) <= _PANEL:
        return upper @ matrix
    result = np.empty(matrix.shape)
    for at in range(0, len(upper), _PANEL):
        np.matmul(upper[at : at + _PANEL, at:], matrix[at:], out=result[at : at + _PANEL])
    return result


def times_upper(matrix: Floats, upper: Floats) -> Floats:
    """AU."""
    if len(upper) <= _PANEL:
        return matrix @ upper
    result = np.empty(matrix.shape)
    for at in range(0, len(upper), _PANEL):
        end = at + _PANEL
        np.matmul(matrix[:, :end], upper[:end, at:end], out=result[:, at:end])
    return result


def upper_square(upper: Floats) -> Floats:
    """UU', exactly symmetric."""
    if len(upper) <= _PANEL:
        return upper @ upper.T
    result = np.empty(upper.shape)
    for at in range(0, len(upper), _PANEL):
        end = at + _PANEL
        panel = upper[at:end, at:]
        result[at:end, at:end] = panel @ panel.T
        np.matmul(panel, upper[:at, at:].T, out=result[at:end, :at])
        result[:at, at:end] = result[at:end, :at].T
    return result

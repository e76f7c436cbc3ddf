"""Seeded samples of rows, which do not depend on how the data is cut into batches."""

import numpy as np

from betahat.design.frame import Frame
from betahat.linalg.arrays import Indices
from betahat.linalg.grouped import scramble


def sampled(frame: Frame, wanted: int, available: int) -> Indices:
    """This batch's part of a sample of about `wanted` rows out of `available`."""
    if available <= wanted:
        return np.arange(frame.size)
    return np.flatnonzero(scramble(frame.index) < np.uint64(2**64 * wanted // available))

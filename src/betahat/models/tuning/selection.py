"""The record of a search among subsets of terms."""

from dataclasses import dataclass

from betahat.linalg.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Selection:
    """The best subset that the search found of each size, from the smallest up."""

    method: str
    criterion: str
    offered: tuple[str, ...]
    """Every term of the user's formula."""
    subsets: tuple[tuple[int, ...], ...]
    """Places in `offered`."""
    sizes: Indices
    """Coefficients besides the intercept."""
    rss: Floats
    chosen: int

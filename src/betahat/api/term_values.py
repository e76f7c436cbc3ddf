"""A number for each term, as `coef` and `se` give them."""

from typing import Any, NoReturn


class TermValues(dict[str, float]):
    """A dict that refuses assignment, which could only seem to change the fit."""

    def __setitem__(self, term: str, value: float) -> NoReturn:
        raise TypeError("A fit never changes. For a copy that can, use dict(fit.coef).")

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

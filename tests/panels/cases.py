"""Small panels, on which R's answers are known."""

import numpy as np
import polars as pl

_i = np.arange(1, 25)
_id, _x, _z1, _z2 = (_i + 3) // 4, _i**2 % 7, 5 * _i % 11, _i**3 % 5
_e = _z1 + _z2 + 7 * _i % 13
P = pl.DataFrame(
    {
        "id": _id,
        "t": (_i - 1) % 4 + 1,
        "reg": (_id + 1) // 2,
        "w": 1 + _i % 3,
        "f": [1, 1, 2, 2, 1, 2, 2, 1, 2, 2, 1, 2, 3, 3, 4, 4, 4, 3, 3, 4, 3, 4, 4, 4],
        "x": _x,
        "z1": _z1,
        "z2": _z2,
        "e": _e,
        "y": 2 * _x + _e + _id + (_i**2 + 3 * _i) % 17 + 7 * _i % 13,
        "n": (_i**2 + _i) % 7 + _x // 2,
    }
)
U = P.filter(~pl.Series(_i).is_in([2, 7, 12, 13, 22]))

import numpy as np
import polars as pl
import pytest

import betahat as bh
from tests.support import close


@pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.to_pandas])
def test_many_columns_of_mixed_kinds_stay_under_their_names(convert):
    values = np.random.default_rng(0).normal(size=(60, 12))
    frame = pl.DataFrame(values, [f"x{at}" for at in range(12)]).with_columns(
        pl.when(pl.int_range(60) != 7).then("x3"),
        x1=pl.col("x1") > 0,
        x5=(10 * pl.col("x5")).cast(pl.Int64),
    )
    numbers = frame.drop_nulls().cast(pl.Float64).to_numpy()
    design = np.column_stack([np.ones(59), numbers[:, 1:]])
    fit = bh.ols("x0 ~ .", convert(frame))
    assert fit.nobs == 59
    close(fit.coef, np.linalg.lstsq(design, numbers[:, 0])[0])

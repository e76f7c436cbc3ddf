"""Two-stage least squares, for regressors that are correlated with the error."""

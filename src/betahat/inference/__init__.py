"""Covariances, tests, ANOVA, prediction and effects, as data."""

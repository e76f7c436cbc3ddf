"""Accumulate, merge and solve moments. Knows nothing of names or frames."""

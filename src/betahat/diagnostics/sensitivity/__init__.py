"""What no test of residuals can settle: omitted variables, and reliance on a few rows."""

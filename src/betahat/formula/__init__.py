"""Formula text to terms. Knows nothing of data."""

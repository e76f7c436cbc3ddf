"""Models that are solved by least squares."""

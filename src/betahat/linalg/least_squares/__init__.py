"""Least squares from moments, with more passes only where digits would be lost."""

"""Predictions, and how well they rank outcomes."""

"""Assumption checks and influence, as data."""

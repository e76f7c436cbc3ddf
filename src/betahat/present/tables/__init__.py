"""Summaries and tables of fits."""

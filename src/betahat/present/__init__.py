"""Summaries, prose, tables, plots and reports. Computes nothing."""

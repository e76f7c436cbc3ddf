"""Minimisers of a quadratic loss along a path of penalties."""

"""Least squares on the dummies of large factors, solved without ever forming them."""

"""Choosing a model's flexibility by cross-validation."""

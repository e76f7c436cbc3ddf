"""Absorbed effects: factors whose levels are fitted, but are not columns of the design."""

"""The commands. Each one's docstring is its help."""

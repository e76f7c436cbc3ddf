"""The bootstrap, and comparison on held-out rows."""

"""Frames, files and clusters as batches of columns. Knows nothing of statistics."""

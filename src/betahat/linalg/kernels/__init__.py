"""Inner loops over levels and sparse tables: in NumPy, and compiled for large jobs."""

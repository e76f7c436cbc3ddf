"""File formats that declare their own types, and the choice of a reader for any file."""

"""The design matrix: its columns, their shifts and their derivatives."""

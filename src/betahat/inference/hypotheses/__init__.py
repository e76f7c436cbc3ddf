"""Tests of restrictions, of terms and of nested fits."""

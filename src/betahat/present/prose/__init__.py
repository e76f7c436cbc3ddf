"""Findings, advice and explanations, in sentences."""

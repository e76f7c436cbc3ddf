"""Run several checks on one pass over the rows."""

from collections.abc import Callable, Generator, Sequence
from typing import Any

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.findings import Finding

Checking = Generator[tuple[Callable[[Rows], Any], int], Any, list[Finding]]
"""Yields a kernel and its extra width, is sent the kernel's sum, and returns its findings."""


def together(sample: Sample, checks: Sequence[Checking]) -> list[Finding]:
    """The findings of every check, in order."""
    if not checks:
        return []
    kernels, widths = zip(*map(next, checks), strict=True)
    sums = sample.reduce(
        lambda rows: tuple(work(rows) for work in kernels), extra_width=max(widths)
    )
    findings = []
    for check, own in zip(checks, sums, strict=True):
        try:
            check.send(own)
        except StopIteration as finished:
            findings += finished.value
    return findings

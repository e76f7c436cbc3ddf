"""Run several checks on one pass over the rows."""

from collections.abc import Callable, Generator, Sequence
from typing import Any

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.findings import Finding

Kernel = Callable[[Rows], Any]
Checking = Generator[tuple[Kernel, int] | tuple[Kernel, int, str], Any, list[Finding]]
"""Yields a kernel and its extra width, is sent the kernel's sum, and returns its findings.

It also yields a name if other checks can use that sum.
"""


def together(sample: Sample, checks: Sequence[Checking], shared: dict[str, Any]) -> list[Finding]:
    """The findings of every check, in order. Named sums are `shared` before any check goes on."""
    if not checks:
        return []
    requests = [*map(next, checks)]
    kernels, width = [each[0] for each in requests], max(each[1] for each in requests)
    sums = sample.reduce(lambda rows: tuple(work(rows) for work in kernels), extra_width=width)
    shared |= {each[2]: own for each, own in zip(requests, sums, strict=True) if len(each) == 3}
    findings = []
    for check, own in zip(checks, sums, strict=True):
        try:
            check.send(own)
        except StopIteration as finished:
            findings += finished.value
    return findings

"""Run several checks on one pass over the rows, and their further passes on the same batches."""

from collections.abc import Callable, Generator, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from betahat.design.sample import Rows, Sample
from betahat.diagnostics.findings import Finding
from betahat.linalg.arrays import Floats, Indices

Kernel = Callable[[Rows], Any]
Checking = Generator[tuple[Kernel, int] | tuple[Kernel, int, str], Any, list[Finding]]
"""Yields a kernel and its extra width, is sent the kernel's sum, and returns its findings.

It also yields a name if other checks can use that sum.
"""

# A file is read in less than 500 MB, of which its reader needs most.
_HELD_BYTES, _HELD_BYTES_OF_FILE = 200_000_000, 90_000_000
# About how many columns the passes leave with a batch, such as leverages.
_KEPT_COLUMNS = 8
# With more columns, a batch must be long for its Gram matrix and short to be written out.
_MOST_COLUMNS = 200
_BY_ROW = "by row"


def held(sample: Sample, extra_width: int) -> Sample:
    """As `Sample.cached`, in batches that are short enough for `extra_width` more columns."""
    design, source = sample.design, sample.source
    if source.is_distributed or len(design.names) > _MOST_COLUMNS:
        return sample
    width = design.dense_width + len(design.layout.crossings) + _KEPT_COLUMNS
    most = _HELD_BYTES
    if not source.is_in_memory:
        width, most = width + len(sample.used_columns.names), _HELD_BYTES_OF_FILE
    if 8 * sample.counted.total * width > most:
        return sample

    def numbered(rows: Rows) -> list[Rows]:
        # A query in no fixed order is sorted when a kernel first asks for row numbers.
        _ = rows.frame.index
        return [rows]

    return replace(sample, cache=tuple(sample.reduce(numbered, extra_width=extra_width)))


def once(rows: Rows, key: Hashable, work: Callable[[], Floats]) -> Floats:
    """A value for each row, which every kernel that is given the same batch then shares."""
    known: dict[Hashable, Floats] = rows.assessed.setdefault(_BY_ROW, {})
    if key not in known:
        known[key] = work()
        known[key].flags.writeable = False
    return known[key]


def rows_at(rows: Rows, places: Indices) -> Rows:
    """Some of a batch's rows, whose places must increase, with the values that they share."""
    if len(places) == rows.frame.size:
        return rows
    wanted = np.zeros(rows.frame.size, dtype=bool)
    wanted[places] = True
    precision, weights, auxiliary = (
        None if each is None else each[..., places]
        for each in (rows.precision, rows.weights, rows.auxiliary)
    )
    some = Rows(rows.xy.take(places), precision, weights, rows.frame.where(wanted), auxiliary)
    some.assessed[_BY_ROW] = {
        key: own[places] for key, own in rows.assessed.get(_BY_ROW, {}).items()
    }
    return some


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

"""The rows that a model uses, as blocks to reduce. Every pass checks that they are unchanged."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from betahat.design.fingerprint import Fingerprint, fingerprint
from betahat.design.frame import Frame, RequiredColumns, Tally, naming_rows, read_frame
from betahat.design.matrix.design import Design
from betahat.design.missing_codes import code_warnings
from betahat.design.row_counters import counter_warnings
from betahat.design.variables.factors import Factor
from betahat.design.variables.learning import require_rows
from betahat.errors import DataError
from betahat.linalg.arrays import Floats, Indices
from betahat.linalg.basis import Basis
from betahat.linalg.block import Block, times
from betahat.sources.batch import Batch
from betahat.sources.source import Source, add
from betahat.sources.tables.memory import MemorySource
from betahat.sources.threads import blas_for

T = TypeVar("T")

# A block of this many numbers stays in cache, yet makes Python's overhead negligible.
BLOCK_ENTRIES = 600_000
_MOST_ROWS = 1 << 16
# A wide block outgrows the cache anyway, and has fixed costs for each column to spread.
_WIDE_ROWS, _WIDE_ENTRIES, _FEWEST_ROWS = 8_192, 2_500_000, 1_024
_NOT_OF_ROWS = {"signature", "basis", "notes", "held"}


@dataclass(frozen=True, eq=False, slots=True)
class Rows:
    """One batch of a sample: the design's columns and the response, with their weights."""

    xy: Block
    precision: Floats | None
    weights: Floats | None
    """Precision times count."""
    frame: Frame

    @property
    def x(self) -> Block:
        """The design's columns."""
        return self.xy.without_last()

    @property
    def y(self) -> Floats:
        """The shifted response."""
        response: Floats = self.xy.dense[-1]
        return response

    def codes(self, grouping: Factor) -> Indices:
        """The group of each row."""
        return grouping.codes(self.frame, {})


@dataclass(frozen=True, eq=False, slots=True)
class _Signature:
    """Z'W(y + lift): it changes with any value, and the first Gram matrix gives it for free."""

    first: Floats
    last: Floats
    squares: Floats
    intercept: bool

    @property
    def lift(self) -> float:
        # Without it, rows whose shifted response is zero would not count.
        return 0.618 * math.sqrt(self.squares[-1] / self.squares[0]) if self.intercept else 0.0

    def measure(self, block: Block, weights: Floats | None) -> Floats:
        return block.cross(times(block.dense[-1] + self.lift, weights))

    def matches(self, products: Floats) -> bool:
        differences = np.abs(products - self.last - self.lift * self.first)
        norms = np.sqrt(self.squares)
        return bool((differences <= 1e-11 * norms[-1] * norms).all())


def batch_rows(design: Design, extra_width: int = 0) -> int:
    """How many rows to take at a time, given that a kernel holds `extra_width` more columns."""
    dense = design.dense_width + extra_width
    wide = min(_WIDE_ROWS, max(_WIDE_ENTRIES // dense, _FEWEST_ROWS))
    rows = min(max(BLOCK_ENTRIES // dense, wide), _MOST_ROWS)
    # Each batch yields a whole Gram matrix, which must not cost more than its rows do.
    return max(rows, min(4 * len(design.names) ** 2 // dense, 16 * BLOCK_ENTRIES // dense))


@dataclass(frozen=True, eq=False)
class Sample:
    """A source seen through a design."""

    source: Source
    design: Design
    used_columns: RequiredColumns
    groupings: Mapping[str, Factor]
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    tally: Tally | None = None
    signature: _Signature | None = None
    fingerprint: Fingerprint | None = None
    """Of the rows in the order in which the first pass met them."""
    basis: Basis | None = None
    reweight: Callable[[Frame], Floats] | None = None
    """Computes further precision weights, such as those of a variance model."""
    respond: Callable[[Frame], Floats] | None = None
    """Computes a response in place of the formula's, such as a function of residuals."""
    whole: Frame | None = None
    """All of the rows, if they are so few that they were read already. For the first pass only."""
    held: Rows | None = None
    """The only batch, while a fit lasts: its data cannot change between its passes."""

    def but(self, **changes: Any) -> "Sample":
        """A copy with some fields changed. A small fit makes several, and `replace` is slow."""
        other = object.__new__(Sample)
        vars(other).update(vars(self), **changes)
        if self.held is not None and not changes.keys() <= _NOT_OF_ROWS:
            vars(other)["held"] = None
        return other

    @property
    def counted(self) -> Tally:
        """The tally, once a pass has made one."""
        assert self.tally is not None
        return self.tally

    @property
    def weighted(self) -> bool:
        """Whether rows have precision weights."""
        return self.used_columns.weights is not None or self.reweight is not None

    def between_passes(self) -> AbstractContextManager[None]:
        """Keep algebra from waking BLAS threads, whose spinning would slow the next pass."""
        return nullcontext() if self.held else blas_for(len(self.design.names), self.source.threads)

    def restricted(self, subset: RequiredColumns | None) -> "Sample":
        """The same design on only the rows that `subset` keeps, ready to be fitted afresh."""
        if subset is None:
            return self
        columns = self.used_columns | subset
        return self.but(used_columns=columns, tally=None, fingerprint=None, whole=None)

    def rows_of(self, batch: Batch, precise: bool = False) -> Rows:
        """The usable rows of a batch, before any change of basis."""
        incomplete = None if self.tally is None else self.tally.missing
        return self._rows_in(read_frame(batch, self.used_columns, incomplete), precise)

    def _rows_in(self, frame: Frame, precise: bool = False) -> Rows:
        precision = frame.precision
        if self.reweight is not None:
            precision = times(precision, self.reweight(frame))
        block = self.design.block(frame, self.respond is None, precise)
        if self.respond is not None:
            block.dense[-1] += self.respond(frame)
        return Rows(block, precision, times(precision, frame.counts), frame)

    def on_head(self, kernel: Callable[[Rows], T]) -> T:
        """`kernel` of the first few rows, before any change of basis."""
        sample = self._detached()
        return self.source.on_head(
            self.used_columns.names, lambda batch: kernel(sample.rows_of(batch))
        )

    def _fingerprint_of(self, frame: Frame) -> Fingerprint:
        return fingerprint(frame, self.design.specification.kinds)

    def _tallied(
        self, kernel: Callable[[Rows], T], data: Batch | Frame
    ) -> tuple[T, Tally, Fingerprint]:
        # Overflow shows in the sums, where the column can be named.
        with np.errstate(over="ignore", invalid="ignore"):
            rows = self.rows_of(data) if isinstance(data, Batch) else self._rows_in(data)
            return kernel(rows), rows.frame.tally(rows.precision), self._fingerprint_of(rows.frame)

    def first_pass(self, kernel: Callable[[Rows], T], extra_width: int = 0) -> tuple[T, "Sample"]:
        """The first pass: sum `kernel` over the rows, and count them."""
        size = batch_rows(self.design, extra_width)
        with naming_rows(self.source):
            if self.whole is not None and self.whole.size <= size:
                result, tally, order = self._tallied(kernel, self.whole)
            else:
                work = partial(self._detached()._tallied, kernel)
                result, tally, order = self.source.reduce(self.used_columns.names, work, size)
        self._require_same(self.fingerprint is None or self.fingerprint.matches(order))
        if self.tally is not None:
            self._require_same(tally.used == self.tally.used)
            same = tally.log_weights == self.tally.log_weights
            tally = self.tally if same else replace(self.tally, log_weights=tally.log_weights)
        require_rows(tally)
        warnings = self.warnings
        if self.fingerprint is None and self.used_columns.keep is None:
            warnings += tuple(code_warnings(self.source, tally.ranges))
            warnings += tuple(counter_warnings(self.source, self.design.specification, tally))
        return result, self.but(tally=tally, fingerprint=order, whole=None, warnings=warnings)

    def measured(self) -> tuple[Floats, "Sample"]:
        """The Gram matrix of the columns and the response, and the sample that remembers it."""
        source, held = self.source, list[Rows]()
        is_short = self.whole is not None or (
            isinstance(source, MemorySource)
            and source.whole(self.used_columns.names[:1]).size <= batch_rows(self.design)
        )

        def work(rows: Rows) -> Floats:
            held.extend([rows] * is_short)
            return rows.xy.gram(rows.weights)

        gram, sample = self.first_pass(work)
        if len(held) == 1:
            held[0].xy.dense.flags.writeable = False
            sample = sample.but(held=held[0])
        return gram, sample.sealed(gram)

    def sealed(self, gram: Floats) -> "Sample":
        """Remember the data by its Gram matrix, so that later passes notice a change."""
        return self.sealed_by(gram[0].copy(), gram[-1].copy(), gram.diagonal().copy())

    def sealed_by(self, first: Floats, last: Floats, squares: Floats) -> "Sample":
        """`sealed`, from only the first row, last row and diagonal of the Gram matrix."""
        if not math.isfinite(np.maximum.reduce(squares)):
            name = (*self.design.names, "The response")[int(np.isfinite(squares).argmin())]
            raise DataError(f"{name} is too large to square in float64. Change its units.")
        return self.but(signature=_Signature(first, last, squares, self.design.intercept))

    def _detached(self) -> "Sample":
        """Without the source, so that work sent to other machines carries no data."""
        return self.but(source=None, whole=None)

    def _in_basis(self, rows: Rows) -> Rows:
        if self.basis is None:
            return rows
        return Rows(self.basis.apply(rows.xy), rows.precision, rows.weights, rows.frame)

    def _checked(self, kernel: Callable[[Rows], T], precise: bool) -> Callable[[Batch], Any]:
        sample = self._detached()

        def work(batch: Batch) -> tuple[T, tuple[int, Floats | None, Fingerprint]]:
            rows = sample.rows_of(batch, precise)
            signature = sample.signature
            seen = None if signature is None else signature.measure(rows.xy, rows.weights)
            order = sample._fingerprint_of(rows.frame)
            return kernel(sample._in_basis(rows)), (rows.frame.size, seen, order)

        return work

    def _verify(self, used: int, products: Floats | None, order: Fingerprint) -> None:
        self._require_same(self.fingerprint is None or self.fingerprint.matches(order))
        self._require_same(self.tally is None or used == self.tally.used)
        if self.signature is not None and products is not None:
            self._require_same(self.signature.matches(products))

    def _require_same(self, unchanged: bool) -> None:
        if not unchanged:
            raise DataError(
                "The data has changed since the model was fitted, so results that need its rows "
                "would be wrong. Fit the model again, or fit it on a copy of the data."
            )

    def reduce(
        self,
        kernel: Callable[[Rows], T],
        merge: Callable[[T, T], T] = add,
        *,
        extra_width: int = 0,
        precise: bool = False,
    ) -> T:
        """Merge `kernel` over all rows, in row order. A batch may have no usable rows."""
        size = batch_rows(self.design, extra_width)
        with naming_rows(self.source):
            if self.held and not precise and self.held.xy.rows <= size and not self.source.threads:
                return kernel(self._in_basis(self.held))
            result, seen = self.source.reduce(
                self.used_columns.names,
                self._checked(kernel, precise),
                size,
                lambda first, second: (merge(first[0], second[0]), add(first[1], second[1])),
            )
        self._verify(*seen)
        return result

    def stream(self, kernel: Callable[[Rows], T]) -> Iterator[T]:
        """Yield `kernel` of each batch, in row order."""
        self.source.require_row_order()
        total: Any = None
        work, size = self._checked(kernel, False), batch_rows(self.design)
        with naming_rows(self.source):
            for result, seen in self.source.stream(self.used_columns.names, work, size):
                total = add(total, seen)
                yield result
        self._verify(*total)

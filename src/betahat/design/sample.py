"""The rows that a model uses, as blocks to reduce. Every pass checks that they are unchanged."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import field, replace
from functools import partial, reduce
from typing import Any, TypeVar, cast

import numpy as np

from betahat.design.fingerprint import Fingerprint, fingerprint
from betahat.design.frame import Frame, RequiredColumns, Tally, loops_over, naming_rows
from betahat.design.held_frames import FrameReader
from betahat.design.matrix.design import Design
from betahat.design.missing_codes import code_warnings
from betahat.design.nulls import unpacked
from betahat.design.row_counters import counter_warnings
from betahat.design.sampling_weights import with_unit_mean_weights
from betahat.design.total_rows import total_warnings
from betahat.design.variables.factors import Factor
from betahat.design.variables.learning import require_rows
from betahat.errors import DataError
from betahat.linalg.arrays import Floats, Indices, Mask
from betahat.linalg.basis import Basis
from betahat.linalg.block import Block, times
from betahat.linalg.kernels.loops import MOST_COMPILED_ROWS, NUMPY_LOOPS, WIDEST_IN_PLACE, Loops
from betahat.records import changed, record
from betahat.sources.batch import Batch
from betahat.sources.source import Source, add
from betahat.sources.threads import (
    blas_for,
    map_in_order,
    serial_blas,
)

S = TypeVar("S")
T = TypeVar("T")

# A block of this many numbers stays in cache, yet makes Python's overhead negligible.
BLOCK_ENTRIES = 600_000
_MOST_ROWS = 1 << 16
# Compiled loops write no block, and are so fast that Python's share of a shorter batch would show.
_IN_PLACE_ENTRIES = 2_400_000
# Batches grow up to three times as long, so long as this many remain to share among threads.
_ENOUGH_BATCHES = 12
# A wide block outgrows the cache anyway, and has fixed costs for each column to spread.
_WIDE_ROWS, _WIDE_ENTRIES, _FEWEST_ROWS = 8_192, 2_500_000, 1_024
# What the cache may hold. Rows of a file are worth more, since each pass would parse them again.
_CACHE_BYTES, _FILE_CACHE_BYTES = 64_000_000, 200_000_000
# Any multiple that ordinary data will not cancel would do: this is the golden ratio less 1.
_LIFT = 0.618


@record
class Rows:
    """One batch of a sample: the design's columns and the response, with their weights."""

    xy: Block
    precision: Floats | None
    """The weight of one copy of each row in the fit, any sampling weight included."""
    weights: Floats | None
    """Precision times count."""
    frame: Frame
    auxiliary: Floats | None = None
    """Columns that a stage attached for its own model, such as a first stage."""
    assessed: dict[str, Any] = field(default_factory=dict, init=False)
    """The scores that an equation last gave these rows."""

    @property
    def x(self) -> Block:
        """The design's columns."""
        return self.xy.without_last()

    @property
    def y(self) -> Floats:
        """The shifted response."""
        return self.xy.last

    @property
    def inverse_variances(self) -> Floats | None:
        """`precision` without the sampling weights, which say nothing of a row's variance."""
        sampling = self.frame.sampling_weights
        if sampling is None or self.precision is None:
            return self.precision
        return self.precision / sampling

    def codes(self, grouping: Factor) -> Indices:
        """The group of each row."""
        return grouping.codes(self.frame, {})

    def reweighted(self, precision: Floats) -> "Rows":
        """The rows with their precision multiplied by this."""
        own = times(precision, self.precision)
        return replace(self, precision=own, weights=times(own, self.frame.counts))

    def with_response(self, values: Floats) -> "Rows":
        """The rows of a one-sided formula, with this as their response."""
        columns = self.xy.columns.without_last()
        written = columns.picked(np.arange(columns.shape[0] + 1), [values])
        return replace(self, xy=replace(self.xy, written=written))


Stage = Callable[[Rows], Rows]
"""Transforms each batch before any kernel sees it, as estimated weights do."""


@record
class _Signature:
    """Z'W(y + lift): it changes with any value, and the first Gram matrix gives it for free."""

    first: Floats
    last: Floats
    squares: Floats
    intercept: bool

    @property
    def lift(self) -> float:
        # Without it, rows whose shifted response is zero would not count.
        return _LIFT * math.sqrt(self.squares[-1] / self.squares[0]) if self.intercept else 0.0

    def measure(self, block: Block, weights: Floats | None) -> Floats:
        return block.cross(times(block.last + self.lift, weights))

    def matches(self, products: Floats) -> bool:
        differences = np.abs(products - self.last - self.lift * self.first)
        norms = np.sqrt(self.squares)
        return bool((differences <= 1e-11 * norms[-1] * norms).all())


def batch_rows(design: Design, extra_width: int = 0, loops: Loops = NUMPY_LOOPS) -> int:
    """How many rows to take at a time, given that a kernel holds `extra_width` more columns."""
    dense = design.dense_width + extra_width
    wide = min(_WIDE_ROWS, max(_WIDE_ENTRIES // dense, _FEWEST_ROWS))
    rows = min(max(BLOCK_ENTRIES // dense, wide), _MOST_ROWS)
    if loops.is_compiled and design.dense_width <= WIDEST_IN_PLACE:
        rows = max(rows, min(_IN_PLACE_ENTRIES // dense, MOST_COMPILED_ROWS))
    # Each batch yields a whole Gram matrix, which must not cost more than its rows do.
    return max(rows, min(4 * len(design.names) ** 2 // dense, 16 * BLOCK_ENTRIES // dense))


@record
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
    stages: tuple[Stage, ...] = ()
    cache: tuple[Rows, ...] | None = None
    """Every batch, ready for a kernel. See `cached`."""
    loops: Loops = NUMPY_LOOPS
    reader: FrameReader | None = None
    """Only during a pass."""

    @property
    def counted(self) -> Tally:
        """The tally, once a pass has made one."""
        assert self.tally is not None
        return self.tally

    @property
    def weighted(self) -> bool:
        """Whether rows have precision weights."""
        if self.stages:
            return self.on_head(lambda rows: rows.precision is not None)
        used = self.used_columns
        return any(each is not None for each in (used.weights, used.trials, used.sampling_weights))

    def between_passes(self) -> AbstractContextManager[None]:
        """Keep algebra from waking BLAS threads, whose spinning would slow the next pass."""
        return blas_for(len(self.design.names), self.source.threads, self.loops.is_compiled)

    def restricted(self, subset: RequiredColumns | None) -> "Sample":
        """The same design on only the rows that `subset` keeps, ready to be fitted afresh."""
        if subset is None:
            return self
        with naming_rows(self.source):
            used_columns = with_unit_mean_weights(self.source, self.used_columns | subset)
        return replace(self._unfitted(), used_columns=used_columns, tally=None, fingerprint=None)

    def setting_aside(
        self,
        reason: str,
        keep: Callable[[Frame], Mask],
        kernel: Callable[[Rows], T],
        extra_width: int = 0,
    ) -> tuple[T, "Sample"]:
        """`first_pass` on the rows to `keep`, with the others counted as left out for a reason."""
        before, subset = self.counted, RequiredColumns({}, keep=keep)
        result, fewer = self.restricted(subset).first_pass(kernel, extra_width)
        set_aside = add(dict(before.set_aside), {reason: before.used - fewer.counted.used})
        return result, replace(fewer, tally=replace(fewer.counted, set_aside=set_aside))

    def transformed(self, stage: Stage) -> "Sample":
        """The same rows after one more stage, ready to be fitted afresh."""
        return replace(self._unfitted(), stages=(*self.stages, stage))

    def with_basis(self, basis: Basis) -> "Sample":
        """The same rows, which kernels see in this basis."""
        return changed(self, basis=basis)

    def _unfitted(self) -> "Sample":
        return changed(self, signature=None, basis=None, cache=None)

    def unwatched(self) -> "Sample":
        """For more passes in the call that made the first. Only a file could change meanwhile."""
        return changed(self, signature=None, fingerprint=None) if self.source.is_in_memory else self

    def cached(self) -> "Sample":
        """For a computation of many passes: the sample with its rows at hand, if they fit.

        Kernels must not write to such rows. The result must not outlive the computation, because
        it holds the memory and no longer notices a change in the data.
        """
        width = self.design.dense_width + len(self.design.layout.crossings)
        if self.cache is not None:
            return self
        if not self._can_hold(width + len(self.used_columns.names)):
            copies = self._copies_in_place()
            if copies is None or not self._can_hold(copies):
                return self
        batches = self.reduce(lambda rows: [rows], extra_width=self.design.dense_width)
        return changed(self, cache=tuple(batches))

    def _copies_in_place(self) -> int | None:
        """If compiled loops read the rows where they lie: how many more columns a batch holds."""
        if not (self.loops.is_compiled and self.source.is_in_memory) or self.stages:
            return None
        # Where many rows are left out, the others are copied.
        if self.counted.used < 0.8 * self.counted.total:
            return None
        head = self.source.head(self.used_columns.names)
        stored = (
            each if isinstance(each, np.ndarray) else unpacked(each)[1]
            for each in head.columns.values()
        )
        data = [each for each in stored if isinstance(each, np.ndarray)]
        xy = self._in_basis(self.rows_of(head)).xy
        others = len(head.columns) - len(data) + len(self.used_columns.labels)
        return xy.columns.copies(data) + len(xy.cells) + 2 * others + 2

    def _can_hold(self, width: int) -> bool:
        most = _FILE_CACHE_BYTES if self.source.paths else _CACHE_BYTES
        return not self.source.is_distributed and 8 * self.counted.total * width <= most

    def passes_over(
        self, prepare: Callable[[Rows], S], width: int, extra_width: int = 0
    ) -> Callable[[Callable[[S], Any]], Any]:
        """`cached().reduce`, for kernels that need only the `width` columns of `prepare`."""
        sample = self.unwatched()
        if not self._can_hold(width):
            return lambda kernel: sample.reduce(
                lambda rows: kernel(prepare(rows)), extra_width=extra_width
            )
        held = sample.reduce(lambda rows: [prepare(rows)], extra_width=extra_width)
        return lambda kernel: reduce(add, map_in_order(kernel, held, self.source.threads))

    def rows_of(self, batch: Batch, precise: bool = False) -> Rows:
        """The usable rows of a batch, before any change of basis."""
        frame = (self.reader or FrameReader(self.used_columns, self.tally, self.loops))(batch)
        block = self.design.block(frame, precise=precise)
        precision = times(frame.precision, frame.sampling_weights)
        rows = Rows(block, precision, times(precision, frame.counts), frame)
        for stage in self.stages:
            rows = stage(rows)
        return rows

    def on_head(self, kernel: Callable[[Rows], T]) -> T:
        """`kernel` of the first few rows, before any change of basis."""
        sample = replace(self._detached(), reader=None)
        return self.source.on_head(
            self.used_columns.names, lambda batch: kernel(sample.rows_of(batch))
        )

    def _batch_rows(self, extra_width: int) -> int:
        """Longer where the design's columns take little memory, and the data is long too."""
        rows = batch_rows(self.design, extra_width, self.loops)
        if not (self.loops.is_compiled and self.source.is_in_memory):
            return rows
        if not self.design.is_plain or self.design.dense_width > WIDEST_IN_PLACE:
            return rows
        share = (self.source.size(self.used_columns.names) or 0) // _ENOUGH_BATCHES
        usual = batch_rows(self.design, 0, self.loops)
        longest = max(usual, min(share, 3 * usual, 2 * MOST_COMPILED_ROWS))
        written = extra_width + (self.design.dense_width if self.stages else 0)
        return max(rows, min(longest, _IN_PLACE_ENTRIES // max(written, 1)))

    def _fingerprint_of(self, frame: Frame) -> Fingerprint:
        return fingerprint(frame, self.design.specification.kinds)

    def _tallied(self, kernel: Callable[[Rows], T], batch: Batch) -> tuple[T, Tally, Fingerprint]:
        # Overflow shows in the sums, where the column can be named.
        with np.errstate(over="ignore", invalid="ignore"):
            rows = self.rows_of(batch)
            tally = rows.frame.tally(rows.inverse_variances)
            return kernel(rows), tally, self._fingerprint_of(rows.frame)

    def first_pass(self, kernel: Callable[[Rows], T], extra_width: int = 0) -> tuple[T, "Sample"]:
        """The sum of `kernel` over the rows, and the sample that has counted them."""
        work, size = (
            partial(self._detached()._tallied, kernel),
            self._batch_rows(extra_width),
        )
        with naming_rows(self.source):
            result, tally, order = self.source.reduce(self.used_columns.names, work, size)
        self._require_same(self.fingerprint is None or self.fingerprint.matches(order))
        if self.tally is not None:
            self._require_same(tally.used == self.tally.used)
            same = tally.log_weights == self.tally.log_weights
            tally = self.tally if same else replace(self.tally, log_weights=tally.log_weights)
        require_rows(tally)
        warnings = self.warnings
        if self.fingerprint is None and self.used_columns.keep is None:
            warnings += tuple(code_warnings(self.source, tally))
            warnings += tuple(counter_warnings(self.source, self.design.specification, tally))
            warnings += tuple(total_warnings(self.source, tally))
        loops = loops_over(self.source, self.used_columns, tally)
        return result, changed(self, tally=tally, fingerprint=order, warnings=warnings, loops=loops)

    def measured(self) -> tuple[Floats, "Sample"]:
        """The Gram matrix of the columns and the response, and the sample that remembers it."""
        gram, sample = self.first_pass(lambda rows: rows.xy.gram(rows.weights))
        return gram, sample.remembering(gram)

    def remembering(self, gram: Floats) -> "Sample":
        """Remember the data by its Gram matrix, so that later passes notice a change."""
        return self.remembering_sums(gram[0].copy(), gram[-1].copy(), gram.diagonal().copy())

    def remembering_sums(self, first: Floats, last: Floats, squares: Floats) -> "Sample":
        """`remembering`, from only the first row, last row and diagonal of the Gram matrix."""
        self.require_finite(squares)
        return changed(self, signature=_Signature(first, last, squares, self.design.intercept))

    def require_finite(self, squares: Floats) -> None:
        """Refuse a column whose sum of squares overflowed."""
        if not math.isfinite(np.maximum.reduce(squares)):
            at, names = int(np.isfinite(squares).argmin()), self.design.names
            name = names[at] if at < len(names) else "The response or an instrument"
            raise DataError(f"{name} is too large to square in float64. Change its units.")

    def _detached(self) -> "Sample":
        """Without the source, so that work sent to other machines carries no data."""
        reader = FrameReader.of(self.source, self.used_columns, self.tally, self.loops)
        return changed(self, source=cast(Source, None), cache=None, reader=reader)

    def _in_basis(self, rows: Rows) -> Rows:
        if self.basis is None:
            return rows
        return replace(rows, xy=self.basis.apply(rows.xy))

    def _checked(self, kernel: Callable[[Rows], T], precise: bool) -> Callable[[Batch], Any]:
        sample = self._detached()

        def work(batch: Batch) -> tuple[T, tuple[int, Floats | None, Fingerprint]]:
            rows = sample.rows_of(batch, precise)
            signature = sample.signature
            seen = None if signature is None else signature.measure(rows.xy, rows.weights)
            order = (
                Fingerprint({})
                if sample.fingerprint is None
                else sample._fingerprint_of(rows.frame)
            )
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
        size = self._batch_rows(extra_width)
        with naming_rows(self.source):
            if self.cache is not None and not precise:
                return self._reduce_cache(kernel, merge)
            result, seen = self.source.reduce(
                self.used_columns.names,
                self._checked(kernel, precise),
                size,
                lambda first, second: (merge(first[0], second[0]), add(first[1], second[1])),
            )
        self._verify(*seen)
        return result

    def _reduce_cache(self, kernel: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        assert self.cache is not None
        if len(self.cache) == 1 and self.source.threads is None:
            return kernel(self.cache[0])
        with serial_blas:
            return reduce(merge, map_in_order(kernel, self.cache, self.source.threads))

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

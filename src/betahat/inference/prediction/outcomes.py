"""The response of new rows, and how much each counts, to set beside their predictions."""

from dataclasses import dataclass, replace

import numpy as np

from betahat.design.frame import Condition, RequiredColumns, SamplingWeights, as_numbers
from betahat.design.matrix.design import Design
from betahat.design.reading import read_frame
from betahat.design.trials import with_trials
from betahat.design.variables.expressions import evaluate
from betahat.design.variables.new_data import require_new_column
from betahat.formula.syntax import Expr
from betahat.inference.prediction.transformation import response_transformation
from betahat.inference.result import Result
from betahat.linalg.arrays import Floats, Mask
from betahat.linalg.block import times
from betahat.sources.batch import Batch
from betahat.sources.source import Source

_RESPELL = "Write the response as the fit's data did, or make it missing to leave the row out."


def outcome_names(result: Result) -> list[str]:
    """The columns that `Outcomes` may read."""
    trials = result.precision_column if result.has_trials else None
    weights = (trials, result.options.get("counts"), result.sampling_column)
    return [*result.design.response.columns, *filter(None, weights)]


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Reads the columns `observed`, `weight` and `count`, which are NaN for an unusable row."""

    design: Design
    response: Expr
    used_columns: RequiredColumns

    @staticmethod
    def of(result: Result, source: Source, scale: str) -> "Outcomes":
        """Counts and sampling weights apply if the new data has them. Trials it must have."""
        design, specification = result.design, result.design.specification
        own, whole = design.response.columns, specification.used_columns
        numbers = {name: kind for name, kind in whole.numbers.items() if name in own}
        indicators = {name: of for name, of in whole.indicators.items() if name in own}
        for name in map(indicators.get, own, own):
            require_new_column(source, name, specification.kinds[name])
        trials = result.precision_column if result.has_trials else None
        counts, sampling = (
            name if name in source.names else None
            for name in (result.options.get("counts"), result.sampling_column)
        )
        for name in filter(None, (trials, counts, sampling)):
            require_new_column(source, name, "number")
            numbers[name] = source.kind(name)
        labels = tuple(name for name in whole.labels if name in own)
        used_columns = RequiredColumns(numbers, labels, trials, counts, indicators=indicators)
        if sampling is not None:
            used_columns = replace(used_columns, sampling_weights=SamplingWeights(sampling))
        undone = scale == "original"
        response = response_transformation(result).original if undone else design.response
        return Outcomes(design, response, with_trials(specification, used_columns))

    def weightless(self, batch: Batch) -> Mask:
        """The rows whose count, sampling weight or number of trials is missing or zero."""
        used, sampling = self.used_columns, self.used_columns.sampling_weights
        lacking = np.zeros(batch.size, dtype=bool)
        for name in filter(None, (used.weights, used.counts, sampling.name if sampling else None)):
            lacking |= ~(as_numbers(batch.columns[name], "number") > 0)
        return lacking

    def only(self, where: Condition | None) -> "Outcomes":
        """For just the rows that meet a condition."""
        return replace(self, used_columns=replace(self.used_columns, where=where))

    def __call__(self, batch: Batch) -> dict[str, Floats]:
        frame, design = read_frame(batch, self.used_columns), self.design
        if design.event is None:
            observed = evaluate(self.response, frame, design.constants)
        else:
            observed = design.event.codes(frame, design.constants, _RESPELL).astype(np.float64)
        ones = np.ones(frame.size)
        # Only trials are read as precision here.
        columns = {
            "observed": observed,
            "weight": times(times(ones, frame.average_weights), frame.precision),
            "count": times(ones, frame.counts),
        }
        scattered = {name: frame.scatter(values) for name, values in columns.items()}
        return scattered | {"weightless": self.weightless(batch).astype(np.float64)}

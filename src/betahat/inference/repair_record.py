"""What `repair` did to a fit. It stays with the fit, and is saved with it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

StepKind = Literal["start", "powers", "term", "errors"]
Obstacle = Literal["separation", "lost_rows", "gaps", "failure"]
"""Why a changed fit is of no use."""


@dataclass(frozen=True)
class RepairStep:
    """One change, and the error of the fit after it, on the response's original scale."""

    kind: StepKind
    changes: tuple[str, ...]
    """The new variables or term as the formula writes them, or the kind of standard errors."""
    rmse: float
    median_error: float
    deviance: float


@dataclass(frozen=True)
class RepairRecord:
    """The first formula, the steps from it, and the assumptions that were in doubt."""

    formula: str
    steps: tuple[RepairStep, ...]
    """Empty if the fit was left alone. Otherwise the first is the start."""
    mended: tuple[str, ...]
    allowed_for: tuple[str, ...]
    """Still broken, but the standard errors no longer rest on them."""
    slight: tuple[str, ...]
    """In doubt, on evidence that chance could well give."""
    unmended: tuple[str, ...]
    follows_search: bool = False
    """Whether an earlier repair, of which these are not the steps, changed the fit."""
    obstacles: Mapping[str, Obstacle] = field(default_factory=dict, compare=False)
    """The terms that the checks name, but that cannot be added. They are not saved."""
    wild_values: Sequence[tuple[str, str, float]] = field(default=(), compare=False)
    """The row, column and value of each that the checks named. Nor are these."""

    def after_update(self) -> "RepairRecord | None":
        """What stays true of a changed fit to the same data: only that there was a search."""
        is_searched = bool(self.steps) or self.follows_search
        return RepairRecord(self.formula, (), (), (), (), (), True) if is_searched else None

    def saved(self) -> Mapping[str, Any]:
        """The record in the file format, whose keys are the names of its fields."""
        saved = asdict(self)
        del saved["obstacles"], saved["wild_values"]
        if not self.follows_search:
            del saved["follows_search"]
        return saved

    @staticmethod
    def restore(saved: Mapping[str, Any]) -> "RepairRecord":
        """The inverse of `saved`."""
        steps = tuple(
            RepairStep(
                step["kind"],
                tuple(map(str, step["changes"])),
                *(float(step[key]) for key in ("rmse", "median_error", "deviance")),
            )
            for step in saved["steps"]
        )
        outcomes = ("mended", "allowed_for", "slight", "unmended")
        lists = {key: tuple(map(str, saved[key])) for key in outcomes}
        follows = bool(saved.get("follows_search"))
        return RepairRecord(
            str(saved["formula"]),
            steps,
            follows_search=follows,
            obstacles={},
            wild_values=(),
            **lists,
        )

"""What a check found, as data. The wording belongs to the presentation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Verdict = Literal["pass", "warning", "fail", "untestable", "skipped"]


@dataclass(frozen=True)
class Finding:
    """One test of one assumption. `size` measures the departure, whatever its p-value.

    `details` may hold `terms`, the predictors or interactions at fault; `explained_by`, the other
    problems that account for a small p-value; and `reason`, why the test was skipped.
    """

    assumption: str
    test: str | None
    verdict: Verdict
    statistic: float = math.nan
    df: int | None = None
    p_value: float = math.nan
    size: float = math.nan
    details: Mapping[str, Any] = field(default_factory=dict)
    allowed_for: bool = False
    """Whether the assumption is broken in a way that the fit's standard errors allow for."""

    @property
    def is_concern(self) -> bool:
        """Whether the assumption is broken, or in doubt."""
        return self.verdict in ("fail", "warning")

    def with_details(self, **details: Any) -> "Finding":
        """The finding with further details."""
        return replace(self, details={**self.details, **details})

    def explained_by(self, causes: Sequence[str]) -> "Finding":
        """Withdraw an alarm that does not survive allowing for these other problems."""
        return replace(self.with_details(explained_by=list(causes)), verdict="pass")

    def allowed(self, by_errors: bool) -> "Finding":
        """A failure is only a warning if the standard errors allow for it."""
        if by_errors and self.verdict == "fail":
            return replace(self, verdict="warning", allowed_for=True)
        return self


def skipped(assumption: str, test: str | None, reason: str = "few_rows") -> Finding:
    """A test that cannot be made."""
    return Finding(assumption, test, "skipped", details={"reason": reason})


def judge(p_value: float, size: float, matters_from: float, tests: int = 1) -> Verdict:
    """Fail only a departure that is both clear and large enough to matter.

    The `tests` of one assumption share its 5% chance of a false alarm.
    """
    return "fail" if p_value < 0.05 / tests and size >= matters_from else "pass"

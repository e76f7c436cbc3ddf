"""What a check found, as data. The wording belongs to the presentation."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Verdict = Literal["pass", "warning", "fail", "untestable", "skipped"]


@dataclass(frozen=True)
class Finding:
    """One test of one assumption. `size` measures the departure, whatever its p-value."""

    assumption: str
    test: str | None
    verdict: Verdict
    statistic: float = math.nan
    df: int | None = None
    p_value: float = math.nan
    size: float = math.nan
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_concern(self) -> bool:
        """Whether the user should act on it."""
        return self.verdict in ("fail", "warning")


def judge(p_value: float, size: float, matters_from: float, tests: int = 1) -> Verdict:
    """Fail only a departure that is both clear and large enough to matter.

    The `tests` of one assumption share its 5% chance of a false alarm.
    """
    return "fail" if p_value < 0.05 / tests and size >= matters_from else "pass"

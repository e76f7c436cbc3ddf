"""Round numbers that suit a variable's range."""

import math


def power_of_ten(most: float) -> float:
    """The largest power of ten that is no more than this."""
    return float(f"1e{math.floor(math.log10(most) + 1e-9)}")


def round_values(low: float, high: float, count: int) -> list[float]:
    """Up to `count` evenly spaced round numbers that cover much of a range, and stay inside it."""
    if not low < high:
        return [low]
    # The coarsest grain on which the values still span over half of the range.
    largest = power_of_ten(high - low)
    for grain in (largest * each for each in (5, 1, 0.5, 0.1)):
        first, last = math.ceil(low / grain - 1e-9), math.floor(high / grain + 1e-9)
        gap = (last - first) // (count - 1)
        if gap * (count - 1) * grain >= 0.6 * (high - low):
            break
    first += (last - first - gap * (count - 1)) // 2
    return [float(f"{(first + gap * at) * grain:.15g}") for at in range(count)]

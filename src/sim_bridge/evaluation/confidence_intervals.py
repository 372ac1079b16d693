"""95% confidence intervals.

The sample unit is the episode, because the robots of one episode are not independent.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev

from scipy.special import stdtrit

UPPER_QUANTILE = 0.975
Z_SCORE = NormalDist().inv_cdf(UPPER_QUANTILE)


def compute_rate_interval(fractions: Sequence[float]) -> list[float]:
    """Return the Wilson score interval of the mean of `fractions`.

    It is conservative for values between 0 and 1, whose variance is below that of binary outcomes.
    """
    n, p = len(fractions), fmean(fractions)
    center = p + Z_SCORE**2 / (2 * n)
    half_width = Z_SCORE * math.sqrt(p * (1 - p) / n + Z_SCORE**2 / (4 * n**2))
    return [abs(round((center + sign * half_width) / (1 + Z_SCORE**2 / n), 4)) for sign in (-1, 1)]


def compute_mean_interval(values: Sequence[float]) -> list[float] | None:
    """Return the Student's t interval of the mean, or None for fewer than two values."""
    if (n := len(values)) < 2:
        return None
    half_width = float(stdtrit(n - 1, UPPER_QUANTILE)) * stdev(values) / math.sqrt(n)
    return [round(fmean(values) + sign * half_width, 4) for sign in (-1, 1)]

"""Intervals for an accuracy, and the paired test between two."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, ndtri


def wilson_bounds(
    accuracy: ArrayLike, trials: ArrayLike, confidence: float = 0.95
) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's score interval for a proportion."""
    rate, n, z = np.asarray(accuracy), np.asarray(trials), ndtri((1 + confidence) / 2)
    centre = (rate + z**2 / (2 * n)) / (1 + z**2 / n)
    margin = z * np.sqrt(rate * (1 - rate) / n + z**2 / (4 * n**2)) / (1 + z**2 / n)
    return np.clip(centre - margin, 0, rate), np.clip(centre + margin, rate, 1)


def mcnemar_p(only_first: ArrayLike, only_second: ArrayLike) -> np.ndarray:
    """McNemar's exact two-sided test, from the images that only one of two rules got right."""
    fewer, more = np.minimum(only_first, only_second), np.maximum(only_first, only_second)
    # The binomial tail as an incomplete beta function, which takes counts of any size.
    return np.minimum(1.0, 2 * betainc(np.maximum(more, 1), fewer + 1, 0.5))

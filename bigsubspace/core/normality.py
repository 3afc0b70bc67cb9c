"""Royston's and Mardia's tests of multivariate normality, and the distances behind them."""

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.special import chdtrc, log_ndtr, ndtr, ndtri, ndtri_exp
from scipy.stats import kurtosis, shapiro

# The sample sizes for which Royston's approximations were made.
FEWEST_ROWS = 4
MOST_ROWS = 2_000


def whitened(rows: np.ndarray) -> np.ndarray | None:
    """Rows with zero mean and identity covariance (divisor n), or None if theirs is singular."""
    centred = rows - rows.mean(axis=0)
    scales = centred.std(axis=0)
    if (scales <= 1e-12 * abs(rows).max(axis=0)).any():
        return None
    directions, lengths, _ = np.linalg.svd(centred / scales, full_matrices=False)
    return directions * np.sqrt(len(rows)) if lengths[-1] > 1e-7 * lengths[0] else None


def mardia_skewness(z: np.ndarray) -> tuple[float, float]:
    """n b1 / 6 and its chi-square p-value, from whitened rows, with b1 = mean (z_i . z_j)^3."""
    n, k = z.shape
    if k * k < n:  # The same sum by way of the third moments, without an n x n matrix.
        cubes = sum(np.square((z.T * column) @ z).sum() for column in z.T)
    else:
        products = z @ z.T
        cubes = np.vdot(products * products, products)
    statistic = cubes / (6 * n)
    return float(statistic), float(chdtrc(k * (k + 1) * (k + 2) / 6, statistic))


def mardia_kurtosis(z: np.ndarray) -> tuple[float, float]:
    """The normal score of b2 = mean |z|^4 and its two-sided p-value, from whitened rows."""
    n, k = z.shape
    statistic = (np.mean(np.vecdot(z, z) ** 2) - k * (k + 2)) / np.sqrt(8 * k * (k + 2) / n)
    return float(statistic), float(2 * ndtr(-abs(statistic)))


def royston(rows: np.ndarray) -> tuple[float, float]:
    """Royston's H and its p-value: each column's W, pooled with allowance for correlation."""
    n, k = rows.shape
    z = _normal_scores(np.array([_w(column) for column in rows.T]), n)
    # In logarithms, since the p-value of a column that is far from normal underflows.
    squares = ndtri_exp(log_ndtr(-z) - np.log(2)) ** 2
    r = np.atleast_2d(np.corrcoef(rows.T))[~np.eye(k, dtype=bool)]
    v = polyval(np.log(n), [0.21364, 0, 0.015124, -0.0018034])
    freedom = k / (1 + np.sum(r**5 * (1 - 0.715 * (1 - r) ** 0.715 / v)) / k)
    statistic = freedom * squares.mean()
    return float(statistic), float(chdtrc(freedom, statistic))


def _w(column: np.ndarray) -> float:
    """Shapiro and Francia's W where the tails are heavy, and otherwise Shapiro and Wilk's."""
    column = (column - column.mean()) / column.std()
    if kurtosis(column, fisher=False) <= 3:
        return shapiro(column).statistic
    expected = ndtri((np.arange(1, len(column) + 1) - 3 / 8) / (len(column) + 1 / 4))
    return np.corrcoef(np.sort(column), expected)[0, 1] ** 2


def _normal_scores(w: np.ndarray, n: int) -> np.ndarray:
    """Royston's 1992 transformation of W to a standard normal variable."""
    y = np.log(np.maximum(1 - w, np.finfo(float).tiny))
    if n < 12:
        y = -np.log(-2.273 + 0.459 * n - y)
        mean = polyval(n, [0.544, -0.39978, 0.025054, -0.0006714])
        log_sd = polyval(n, [1.3822, -0.77857, 0.062767, -0.0020322])
    else:
        mean = polyval(np.log(n), [-1.5861, -0.31082, -0.083751, 0.0038915])
        log_sd = polyval(np.log(n), [-0.4803, -0.082676, 0.0030302])
    return (y - mean) / np.exp(log_sd)

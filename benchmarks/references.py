"""The right answers, in float64 and by no code of bigsubspace's."""

import numpy as np

from benchmarks.inputs import standardized

K = 50
# Wider rows than this are too slow to sum into a covariance matrix.
MOST_SUMMED = 5000


def principal_axes(rows, k=K, standardize=False):
    """The k largest variances, and their axes as columns."""
    from scipy.linalg import eigh

    def blocks(mean=0):
        step = 2**23 // p + 1
        for start in range(0, n, step):
            block = rows[start : start + step].astype(float)
            yield (standardized(block) if standardize else block) - mean

    n, p = rows.shape
    mean = sum(block.sum(axis=0) for block in blocks()) / n
    if n < p and n < MOST_SUMMED:
        _, singular, axes = np.linalg.svd(np.vstack([*blocks(mean)]), full_matrices=False)
        return singular[:k] ** 2 / (n - 1), axes[:k].T
    if p <= MOST_SUMMED:
        values, axes = eigh(sum(x.T @ x for x in blocks(mean)), subset_by_index=(p - k, p - 1))
        return values[::-1] / (n - 1), axes[:, ::-1]
    # Subspace iteration. Each step cuts a variance's error by its ratio to the last one, squared.
    product = np.random.default_rng(0).standard_normal((p, k + 100))
    for _ in range(8):
        basis = np.linalg.qr(product)[0]
        product = sum(x.T @ (x @ basis) for x in blocks(mean))
    values, turn = np.linalg.eigh(basis.T @ product)
    return values[: -k - 1 : -1] / (n - 1), basis @ turn[:, : -k - 1 : -1]


def true_variances(rows, standardize=False):
    return principal_axes(rows, K, standardize)[0]


def projected(rows, axes):
    return np.vstack([some @ axes for some in np.array_split(rows, 50)])


def discriminants(rows, labels, shrunk=True):
    """LDA's axes as columns, with the default shrinkage or with none."""
    from scipy.linalg import eigh

    counts, p = np.bincount(labels), rows.shape[1]
    means = np.array([rows[labels == label].mean(axis=0) for label in range(len(counts))])
    deviations, freedom = rows - means[labels], len(rows) - len(counts)
    within = deviations.T @ deviations / freedom
    t, t2 = np.trace(within), (within**2).sum()
    r = min(1, (t2 + t**2) / ((freedom + 1) * (t2 - t**2 / p))) if shrunk else 0
    axes = eigh(np.cov(means.T, fweights=counts), (1 - r) * within + r * t / p * np.eye(p))[1]
    return axes[:, ::-1][:, : len(counts) - 1]


def predictions(known, labels, tested):
    """By the centroid rule and by the quadratic rule, with equal priors: of shape (2, n)."""
    costs = np.empty((2, labels.max() + 1, len(tested)))
    for label in range(costs.shape[1]):
        members = known[labels == label]
        offsets, covariance = tested - members.mean(axis=0), np.atleast_2d(np.cov(members.T))
        costs[0, label] = np.vecdot(offsets, offsets)
        costs[1, label] = np.vecdot(offsets @ np.linalg.inv(covariance), offsets)
        costs[1, label] += np.linalg.slogdet(covariance)[1]
    return costs.argmin(axis=1)


def fold_accuracies(rows, labels, test, dimensions, shrunk=True, inside=None):
    """Of PCA and LDA with both rules, by (subspace, rule, dimension). LDA may be `inside` so many
    principal components, and keeps all its axes for a dimension that is beyond them."""
    principal = projected(rows, principal_axes(rows[~test], inside or K)[1])
    features = principal if inside else rows
    linear = projected(features, discriminants(features[~test], labels[~test], shrunk))
    found = [
        [predictions(x[~test, :k], labels[~test], x[test, :k]) for k in dimensions]
        for x in (principal, linear)
    ]
    return np.mean(found == labels[test], axis=-1).swapaxes(1, 2)

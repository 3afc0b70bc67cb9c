"""The steps that the tests put through every route."""

import numpy as np
import pytest

import bigsubspace as bs

ROUTES = pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
SMALL = bs.Gabor(filters=6, cells=9)
KEEP = np.hypot(*(np.indices((8, 8)) - 3.5)) < 3.6
WEIGHTS = KEEP * np.linspace(0.5, 2, 8)


def profiles(images):
    return np.hstack([images.sum(axis=1), images.sum(axis=2)]).astype(float)


# Each `preprocess`, with another way to the rows that the subspace should see.
CASES = {
    "gabor": (SMALL, SMALL.transform),
    "lighting": ("lighting", lambda X: bs.Lighting().transform(X).reshape(len(X), -1)),
    "mask": (bs.Mask(KEEP), lambda X: X[:, KEEP]),
    "weights": (bs.Mask(WEIGHTS), lambda X: (X * WEIGHTS)[:, KEEP]),
    "function": (profiles, profiles),
    "chain": (
        ["lighting", bs.Mask(KEEP), SMALL],
        lambda X: SMALL.transform(bs.Lighting().transform(X) * KEEP),
    ),
}
EACH_CASE = pytest.mark.parametrize(("preprocess", "by_hand"), CASES.values(), ids=CASES)

"""Comparing and predicting among 900 classes, on rows that are shaped like embeddings."""

from functools import cache, partial

import numpy as np

from benchmarks import inputs
from benchmarks.comparing import (
    ACCURACY,
    FOLDS,
    accuracy_check,
    at_dimensions,
    five_folds,
    loop_over_folds,
)
from benchmarks.harness import job
from benchmarks.references import K

CLASSES, EACH, WIDTH = 900, 90, 480
# The grey levels to a standard deviation, and the level of zero, in each type of pixel.
LEVELS = {"uint8": (24, 128), "uint16": (6000, 32768)}
PEER_BLOCK = 1024


@cache
def embeddings(dtype="float32"):
    """Shuffled rows of correlated features, in classes that overlap, and their labels."""

    def draw():
        rng = np.random.default_rng(0)
        centres = rng.standard_normal((CLASSES, WIDTH)) * np.arange(1, WIDTH + 1) ** -0.1
        latent = rng.standard_normal((len(labels), WIDTH)) + 0.8 * centres[labels]
        axes = np.linalg.qr(rng.standard_normal((WIDTH, WIDTH)))[0]
        rows = (latent * np.arange(4, WIDTH + 4) ** -0.5) @ axes
        return (rows / rows.std()).astype(np.float32)

    labels = np.random.default_rng(1).permutation(np.arange(CLASSES * EACH) % CLASSES)
    rows = inputs.kept("embeddings", draw)
    if dtype in LEVELS:
        gain, zero = LEVELS[dtype]
        rows = np.rint(gain * rows + zero).clip(0, np.iinfo(dtype).max).astype(dtype)
    return rows, labels


# Float32 sums may move an image that lies on a border, and each is 6e-5 of a fold.
@job(
    "classes",
    f"Default `compare` of 81,000 x 480 in {CLASSES} classes",
    ACCURACY,
    tolerance=1e-4,
    dtype="float32",
)
def classes():
    return accuracy_check("classes", embeddings, [K])


@classes.contender(f"bigsubspace, every k to {K}")
def our_comparison():
    from bigsubspace import compare

    rows, labels = embeddings()
    folds = five_folds(labels)
    yield lambda: at_dimensions(compare(rows, labels, cv=folds), [K])


# Its LDA has no shrinkage, so its answer is a little different.
PEER = {"target": 2, "parts": FOLDS, "tolerance": 3e-3}


@classes.contender(f"scikit-learn, k = {K} alone, LDA by svd", "svd", **PEER)
@classes.contender(f"scikit-learn, k = {K} alone, LDA by eigen", "eigen", **PEER)
def sklearn_comparison(solver, folds):
    yield loop_over_folds(*embeddings(), folds, [K], solver)


def fitted_lda(dtype):
    """One model for both contenders, so that they differ in the prediction alone."""
    from bigsubspace import LDA

    return LDA().fit(*embeddings(dtype))


def prediction_check(dtype):
    model, rows = fitted_lda(dtype), embeddings(dtype)[0]
    weights, constants = model.coef_.T, model.intercept_
    true = np.hstack([(some @ weights + constants).argmax(axis=1) for some in np.split(rows, 90)])
    return lambda found: np.mean(found != true)


def our_prediction(dtype):
    model, rows = fitted_lda(dtype), embeddings(dtype)[0]
    yield lambda: model.predict(rows)


def bare_product(dtype):
    model, rows = fitted_lda(dtype), embeddings(dtype)[0]
    weights = np.ascontiguousarray(model.coef_.T, np.float32)
    constants = model.intercept_.astype(np.float32)

    def work():
        best = np.empty(len(rows), np.intp)
        for start in range(0, len(rows), PEER_BLOCK):
            scores = rows[start : start + PEER_BLOCK].astype(np.float32, copy=False) @ weights
            scores += constants
            best[start : start + PEER_BLOCK] = scores.argmax(axis=1)
        return best

    yield work


for dtype in ("float32", *LEVELS):
    title = f"`LDA.predict` of 81,000 x 480 in {CLASSES} classes"
    error = "share of labels unlike those of float64"
    register = job(f"classes-predict-{dtype}", title, error, tolerance=0, dtype=dtype)
    predicting = register(partial(prediction_check, dtype))
    predicting.contender("bigsubspace", dtype)(our_prediction)
    predicting.contender("NumPy's product and argmax", dtype, target=0.9, tolerance=1e-3)(
        bare_product
    )

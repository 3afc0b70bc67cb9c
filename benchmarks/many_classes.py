"""Comparing and predicting among 900 classes, on rows that are shaped like embeddings."""

from functools import cache, partial

import numpy as np

from benchmarks import inputs
from benchmarks.harness import job

CLASSES, EACH, WIDTH, K = 900, 90, 480, 50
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


def checked(error_of):
    """Takes a contender's answer and the error that it is allowed. More than that ends the run."""

    def check(returned):
        answer, allowed = returned
        error = error_of(answer)
        if not error <= allowed:
            raise SystemExit(f"Wrong answer: an error of {error:.3g}, where {allowed:g} is allowed")
        return error

    return check


def five_folds():
    """Stratified, and the same for every contender."""
    return np.argsort(np.argsort(embeddings()[1], kind="stable")) % 5


def true_discriminants(rows, labels):
    """The default LDA in float64, by no code of bigsubspace's: its axes as columns, and means."""
    from scipy.linalg import eigh

    means = np.array([rows[labels == label].mean(axis=0) for label in range(CLASSES)])
    deviations, freedom = rows - means[labels], len(rows) - CLASSES
    within = deviations.T @ deviations / freedom
    t, t2 = np.trace(within), (within**2).sum()
    r = min(1, (t2 + t**2) / ((freedom + 1) * (t2 - t**2 / WIDTH)))
    shrunk = (1 - r) * within + r * t / WIDTH * np.eye(WIDTH)
    return eigh(np.cov(means.T), shrunk)[1][:, ::-1], means  # The classes are of one size.


def true_accuracies():
    """Of PCA and LDA with the centroid and quadratic rules, at K dimensions."""
    rows, labels = embeddings()
    rows, correct = rows.astype(float), np.zeros((2, 2))
    for test in (five_folds() == fold for fold in range(5)):
        principal = np.linalg.eigh(np.cov(rows[~test].T))[1][:, ::-1]
        for at, axes in enumerate([principal, true_discriminants(rows[~test], labels[~test])[0]]):
            scores = rows @ axes[:, :K]
            tested, costs = scores[test], np.empty((2, CLASSES, test.sum()))
            for label in range(CLASSES):
                members = scores[~test & (labels == label)]
                offsets, covariance = tested - members.mean(axis=0), np.cov(members.T)
                costs[0, label] = np.vecdot(offsets, offsets)
                costs[1, label] = np.vecdot(offsets @ np.linalg.inv(covariance), offsets)
                costs[1, label] += np.linalg.slogdet(covariance)[1]
            correct[at] += (costs.argmin(axis=1) == labels[test]).sum(axis=1)
    return correct / len(labels)


@job("classes", f"Default compare; 81,000 x 480 float32 in {CLASSES} classes", "accuracy error")
def classes():
    true = inputs.kept("classes", true_accuracies)
    return checked(lambda found: abs(found - true).max())


@classes.contender(f"bigsubspace, every k to {K}")
def our_comparison():
    from bigsubspace import compare

    (rows, labels), folds = embeddings(), five_folds()
    # Its float32 sums may move a few of the 81,000 images that lie on a border.
    yield lambda: (compare(rows, labels, cv=folds).accuracy.sel(dimension=K).values, 1e-4)


@classes.contender(f"scikit-learn, k = {K} alone, LDA by eigen", "eigen", target=2)
@classes.contender(f"scikit-learn, k = {K} alone, LDA by svd", "svd", target=2)
def sklearn_comparison(solver):
    """Each subspace is fitted once a fold, in float32, and serves both rules."""
    from sklearn.decomposition import PCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
    from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis as QDA
    from sklearn.neighbors import NearestCentroid

    (rows, labels), folds = embeddings(), five_folds()

    def work():
        correct = np.zeros((2, 2))
        for test in (folds == fold for fold in range(5)):
            train, known, tested = rows[~test], labels[~test], rows[test]
            for at, subspace in enumerate([PCA(K), LDA(solver=solver, n_components=K)]):
                scores, new = subspace.fit_transform(train, known), subspace.transform(tested)
                for rule, classifier in enumerate([NearestCentroid(), QDA(tol=0)]):
                    predicted = classifier.fit(scores, known).predict(new)
                    correct[at, rule] += (predicted == labels[test]).sum()
        return correct / len(labels), 3e-3  # Its LDA has no shrinkage.

    yield work


def fitted_lda(dtype):
    """One model for both contenders, so that they differ in the prediction alone."""
    from bigsubspace import LDA

    return LDA().fit(*embeddings(dtype))


def prediction_check(dtype):
    model, rows = fitted_lda(dtype), embeddings(dtype)[0]
    weights, constants = model.coef_.T, model.intercept_
    true = np.hstack([(some @ weights + constants).argmax(axis=1) for some in np.split(rows, 90)])
    return checked(lambda found: np.mean(found != true))


def our_prediction(dtype):
    model, rows = fitted_lda(dtype), embeddings(dtype)[0]
    yield lambda: (model.predict(rows), 0)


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
        return best, 1e-3

    yield work


for dtype in ("float32", *LEVELS):
    title = f"LDA.predict; 81,000 x 480 {dtype} in {CLASSES} classes"
    error = "share of labels unlike those of float64"
    predicting = job(f"classes-predict-{dtype}", title, error)(partial(prediction_check, dtype))
    predicting.contender("bigsubspace", dtype)(our_prediction)
    predicting.contender("NumPy, float32 product and argmax", dtype, target=0.9)(bare_product)

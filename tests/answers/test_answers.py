"""Scores, ranks, calibration and novelty of every kind of model, against plain NumPy and SciPy."""

import re
import tracemalloc

import cloudpickle
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

import bigsubspace as bs
from bigsubspace.errors import InputError

MODELS = [
    bs.LDA(),
    bs.NearestCentroid(),
    bs.KNeighbors(4),
    bs.SubspaceClassifier(bs.PCA(8), "qda"),
    bs.SubspaceClassifier(bs.PCA(8), "knn"),
    bs.SubspaceClassifier(bs.PCA(8), bs.YeoJohnson("linear")),
    bs.SubspaceClassifier(bs.PCA(8), "logistic"),
    bs.SubspaceClassifier(bs.PCA(8), "svm"),
    bs.SubspaceClassifier(bs.PCA(8), GaussianNB()),
]


@pytest.fixture(scope="module")
def parts(digits):
    """Training images and labels, then held-out ones. The labels are text."""
    X, y = digits[0], np.char.add("d", digits[1].astype(str))
    return X[:500], y[:500], X[500:900], y[500:900]


@pytest.fixture(scope="module", params=MODELS, ids=lambda model: " ".join(repr(model).split()))
def model(request, parts):
    return clone(request.param).fit(*parts[:2])


def test_the_top_labels_are_the_scores_in_order(model, parts):
    X = parts[2]
    scores, top = model.decision_function(X), model.predict_top(X, 4)
    order = np.argsort(-scores, axis=1, kind="stable")[:, :4]
    assert top.label.dims == top.confidence.dims == ("sample", "rank")
    assert np.isfinite(scores).all()
    assert_array_equal(top.label, model.classes_[order])
    assert_array_equal(top.label.sel(rank=1), model.predict(X))
    assert (np.diff(top.confidence, axis=1) <= 0).all()
    probabilities = (
        model.predict_proba(X) if hasattr(model, "predict_proba") else softmax(scores, 1)
    )
    assert_allclose(top.confidence, np.take_along_axis(probabilities, order, 1), atol=1e-12)


def test_calibration_has_the_least_log_loss_and_is_saved(model, parts, tmp_path):
    X, y = parts[2:]
    scores, labels = model.decision_function(X), model.predict(X)
    truth = np.arange(len(y)), np.searchsorted(model.classes_, y)
    best = minimize_scalar(
        lambda log: -np.log(softmax(scores / np.exp(log), axis=1)[truth] + 1e-8).mean(),
        bounds=np.log(np.ptp(scores, axis=1).mean()) + np.array([-4, 0]),
        options={"xatol": 1e-8},
    )
    model.save(tmp_path / "raw")
    bs.load(tmp_path / "raw").calibrate(da.from_array(X, 90), y).save(tmp_path / "calibrated")
    again = bs.load(tmp_path / "calibrated")
    expected = softmax(scores / np.exp(best.x), axis=1)
    assert_allclose(again.predict_proba(X), expected, atol=1e-5)
    assert_allclose(again.predict_top(X, 1).confidence[:, 0], expected.max(axis=1), atol=1e-5)
    assert_array_equal(again.predict(X), labels)
    assert_allclose(np.sort(again.novelty(X)), np.arange(400) / 400, atol=0.01)
    with pytest.raises(InputError, match="needs a calibrated model"):
        again.fit(X, y).novelty(X)


def test_lazy_images_get_lazy_answers_with_their_coordinates(parts, client):
    model, X = bs.LDA().fit(*parts[:2]).calibrate(*parts[2:]), parts[2]
    lazy = xr.DataArray(da.from_array(X, 64), {"sample": np.arange(400) * 2}, ("sample", "y", "x"))
    top, novelty = model.predict_top(lazy, 2), model.novelty(lazy)
    assert all(each.chunks for each in (top.label, top.confidence, novelty))
    assert_array_equal(top["sample"], lazy["sample"])
    xr.testing.assert_allclose(
        top.confidence.drop_vars("sample"), model.predict_top(X, 2).confidence
    )
    assert_array_equal(top.label, model.predict_top(X, 2).label)
    assert_allclose(novelty, model.novelty(X), atol=1.01 / 400)
    assert_allclose(np.exp(model.predict_log_proba(lazy)), model.predict_proba(X))


@pytest.mark.parametrize("c", [2, 3])
def test_quadratic_scores_and_novelty_are_those_of_the_gaussians(c):
    random = np.random.default_rng(0)
    y = np.arange(600) % c
    X = random.normal(size=(600, 3)) * (1 + y[:, None]) + y[:, None]
    X[-1] = 1000  # Where every density underflows.
    model = bs.GaussianML().fit(X[:300], y[:300]).calibrate(X[300:500], y[300:500])
    fits = [(X[:300][y[:300] == i].mean(0), np.cov(X[:300][y[:300] == i].T)) for i in range(c)]
    logs = np.column_stack([multivariate_normal(*fit).logpdf(X[500:]) for fit in fits])
    scores = model.decision_function(X[500:])
    if c == 2:
        assert_allclose(scores, logs[:, 1] - logs[:, 0])
    else:
        assert_allclose(np.diff(scores), np.diff(logs))
    far = np.min([cdist(X, [m], "mahalanobis", VI=np.linalg.inv(s))[:, 0] for m, s in fits], axis=0)
    assert_allclose(model.novelty(X[500:]), (far[300:500] < far[500:, None]).mean(axis=1))


def test_one_neighbour_scores_each_class_by_its_nearest_image(parts):
    X, y, others, _ = parts
    squares = cdist(others.reshape(-1, 64), X.reshape(-1, 64), "sqeuclidean")
    nearest = np.column_stack([squares[:, y == label].min(axis=1) for label in np.unique(y)])
    assert_allclose(bs.KNeighbors().fit(X, y).decision_function(others), nearest / -2, atol=1e-5)


@pytest.mark.parametrize("classifier", [bs.KNeighbors(3), KNeighborsClassifier(3)])
def test_neighbours_are_the_nearest_rows_in_the_subspace(parts, classifier):
    X, y, others, _ = parts
    model = bs.SubspaceClassifier(bs.PCA(6), classifier).fit(da.from_array(X, 70), y)
    expected = cdist(model.transform(others), model.transform(X))
    distances, rows = model.kneighbors(da.from_array(others, 90), 5)
    assert_allclose(distances.compute(), np.sort(expected)[:, :5])
    assert_array_equal(rows.compute(), expected.argsort()[:, :5])
    assert_array_equal(model.kneighbors(others, return_distance=False), rows[:, :3])
    with pytest.raises(InputError, match="fitted to 500 images"):
        model.kneighbors(others, 501)


def test_only_a_rule_of_neighbours_lists_them():
    for has, classifier in [(True, "knn"), (False, "qda")]:
        for wrapped in (classifier, bs.YeoJohnson(classifier)):
            assert hasattr(bs.SubspaceClassifier("pca", wrapped), "kneighbors") == has


@pytest.mark.parametrize(
    "classifier",
    [
        RandomForestClassifier(8, random_state=0),
        SVC(decision_function_shape="ovo"),
        SGDClassifier(random_state=0),
    ],
    ids=["zero probabilities", "no scores by class", "out of core"],
)
def test_any_classifier_is_calibrated_and_measures_as_the_linear_rule(parts, classifier):
    X, y, held, truth = parts
    model = bs.SubspaceClassifier(bs.PCA(8), classifier).fit(da.from_array(X, 100), y)
    top = model.calibrate(held, truth).predict_top(held, 1).sel(rank=1)
    assert_array_equal(top.label, model.classifier_.predict(model.transform(held)))
    assert abs(top.confidence.mean() - (top.label == truth).mean()) < 0.07
    linear = bs.SubspaceClassifier(bs.PCA(8), "linear").fit(X, y).calibrate(held, truth)
    assert_allclose(model.known_distances_, linear.known_distances_, rtol=1e-6)


def test_a_further_batch_voids_the_calibration(parts):
    model = bs.LDA().partial_fit(*parts[:2]).calibrate(*parts[2:])
    assert not hasattr(model.partial_fit(*parts[2:]), "temperature_")


def test_a_top_few_of_many_classes_never_hold_every_score():
    random = np.random.default_rng(0)
    model = bs.NearestCentroid().fit(random.normal(size=(3000, 4)), np.arange(3000))
    X = random.normal(size=(6000, 4))
    model.predict_top(X[:2], 1)  # Which imports what it needs.
    tracemalloc.start()
    top = model.predict_top(X, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000 * 3000 * 8 / 5
    assert_array_equal(top.label[:50], cdist(X[:50], model.centroids_).argsort(axis=1)[:, :3])


def test_what_cannot_be_answered_is_refused(parts):
    X, y = parts[:2]
    model = bs.LDA().fit(X, y)
    with pytest.raises(InputError, match="model has 10 classes"):
        model.predict_top(X, 11)
    with pytest.raises(InputError, match="whole number from 1"):
        model.predict_top(X, 0)
    with pytest.raises(InputError, match="'xx' is not one of the model's classes"):
        model.calibrate(X[:2], ["d1", "xx"])
    with pytest.raises(InputError, match="one label for each image"):
        model.calibrate(X, y[1:])
    images = xr.DataArray(X, {"sample": np.arange(500)}, ("sample", "y", "x"))
    backward = xr.DataArray(y, {"sample": np.arange(500)})[::-1]
    with pytest.raises(InputError, match="differ in their coordinate"):
        model.calibrate(images, backward)
    with pytest.raises(InputError, match="differ in their coordinate"):
        model.predict(images, groups=backward, at_most=50)


def calibration_error(model, X, y):
    """The expected calibration error in 15 bins."""
    top = model.predict_top(X, 1).sel(rank=1)
    confidence, right = top.confidence.values, top.label.values == y
    bins = np.minimum(confidence * 15, 14).astype(int)
    return abs(np.bincount(bins, confidence - right)).sum() / len(y)


@pytest.mark.parametrize(
    ("estimator", "raw", "calibrated"),
    [(bs.LDA(), 0.129, 0.020), (bs.SubspaceClassifier(bs.PCA(50), "qda"), 0.170, 0.049)],
    ids=["lda", "qda"],
)
def test_calibration_errors_on_fashion(fashion, estimator, raw, calibrated):
    X, y, *test = fashion
    model = clone(estimator).fit(X[:50_000], y[:50_000])
    assert calibration_error(model, *test) == pytest.approx(raw, abs=1e-3)
    model.calibrate(X[50_000:], y[50_000:])
    assert calibration_error(model, *test) == pytest.approx(calibrated, abs=1e-3)


@pytest.mark.parametrize(
    ("settings", "least"), [({}, 0.90), ({"preprocess": "gabor"}, 0.98)], ids=["pixels", "gabor"]
)
def test_strangers_among_faces(orl, settings, least):
    X, y = orl
    shot, known = np.arange(400) % 10, y <= 30
    train, held, test = known & (shot < 5), known & np.isin(shot, [5, 6]), ~known | (shot > 6)
    model = bs.LDA(**settings).fit(X[train], y[train]).calibrate(X[held], y[held])
    novelty = model.novelty(X[test])
    assert roc_auc_score(~known[test], novelty) >= least


def test_about_the_chosen_share_of_known_faces_is_turned_away(orl):
    X, y = orl[0][:, ::4, ::4], orl[1]
    shares = []
    for seed in range(12):
        shot = np.random.default_rng(seed).permuted(np.tile(np.arange(10), (40, 1)), axis=1).ravel()
        train, held, test = shot < 5, np.isin(shot, [5, 6]), shot > 6
        model = bs.LDA().fit(X[train], y[train]).calibrate(X[held], y[held])
        shares.append(np.mean(model.novelty(X[test]) > 0.95))
    assert np.mean(shares) == pytest.approx(0.05, abs=0.02)


def test_a_model_saved_without_class_means_ranks_but_is_not_calibrated(parts, tmp_path):
    model = bs.SubspaceClassifier(bs.PCA(4), "logistic").fit(*parts[:2])
    del model.score_means_, model.score_whiteners_  # As version 0.1.0 saved it.
    model.save(tmp_path / "model")
    old = bs.load(tmp_path / "model")
    assert_array_equal(old.predict_top(parts[2], 1).label[:, 0], model.predict(parts[2]))
    with pytest.raises(InputError, match="Fit it again"):
        old.calibrate(*parts[2:])


def test_the_tasks_of_our_own_rules_bring_no_other_library(parts):
    X, y, others, truth = parts
    model = bs.SubspaceClassifier(bs.PCA(4), "knn").fit(X, y).calibrate(others, truth)
    lazy = da.from_array(others)
    for answer in (
        model.predict(lazy, groups=truth, at_most=9),
        model.predict_top(lazy, 2).label.data,
        model.novelty(lazy),
        model.kneighbors(lazy)[0],
    ):
        sent = cloudpickle.dumps(dict(answer.dask))
        assert b"core.rules" in sent
        assert not re.search(b"sklearn|xarray|bigsubspace.estimators", sent)

"""Subspace methods and rules that users write, through public names alone."""

import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bigsubspace as bs
from bigsubspace.errors import InputError
from examples.custom_subspace import MaximumMargin
from tests import oracles
from tests.oracles import blobs, flat

SHAPES = {"tall": (120, 30), "wide": (48, 300)}


def margin_axes(rows, labels, k):
    means = np.array([rows[labels == label].mean(axis=0) for label in labels])
    between, within = means - rows.mean(axis=0), rows - means
    return oracles.signed(np.linalg.eigh(between.T @ between - within.T @ within)[1].T[::-1][:k])


def right_answers(rows, labels, splits, axes_of, k):
    right = 0
    for train, test in splits:
        scores = rows @ axes_of(rows[train], labels[train], k).T
        found = oracles.classify(scores[train], labels[train], scores[test], "centroid")
        right += (found == labels[test]).sum()
    return right


class BusiestPixels(bs.SubspaceMethod):
    """It depends on the pixel axes, so no shortcut suits it."""

    uses_labels = False

    def solve(self, scatter, n_pixels):
        kept = np.argsort(-scatter.within.diagonal())[: self.n_components]
        values = scatter.within.diagonal()[kept]
        return bs.Subspace(scatter.mean, np.eye(n_pixels)[kept], values, values.sum(), len(kept))


def busiest_axes(rows, labels, k):
    return np.eye(rows.shape[1])[np.argsort(-rows.var(axis=0))[:k]]


@pytest.mark.parametrize("solver", ["covariance", "gram"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("standardize", [False, True])
def test_a_fit_equals_the_oracle(shape, solver, standardize):
    images, labels = blobs(*SHAPES[shape], 4, dtype=float, apart=3)
    model = bs.LinearSubspace(MaximumMargin(2), solver=solver, standardize=standardize)
    assert bs.plan(model, images, labels).route == solver
    rows = flat(images, standardize)
    axes = margin_axes(rows, labels, 2)
    assert_allclose(model.fit(images, labels).components_, axes, atol=1e-8)
    assert_allclose(model.transform(images), (rows - rows.mean(axis=0)) @ axes.T, atol=1e-6)


@pytest.mark.parametrize("solver", ["covariance", "gram"])
@pytest.mark.parametrize("cv", ["folds", "loo"])
def test_a_comparison_on_a_cluster_equals_the_oracle(client, solver, cv):
    images, labels = blobs(60, 80, 4, apart=1.5)
    folds = np.arange(60) % (3 if cv == "folds" else 60)
    result = bs.compare(
        da.from_array(images, chunks=(20, -1)),
        labels,
        subspaces={"mmc": MaximumMargin(), "pca": "pca"},
        classifiers="centroid",
        dimensions=[1, 2],
        cv=folds if cv == "folds" else cv,
        solver=solver,
    )
    splits = oracles.splits_of(folds)
    expected = [right_answers(flat(images), labels, splits, margin_axes, k) for k in (1, 2)]
    assert_array_equal(result.correct.sel(subspace="mmc", classifier="centroid"), expected)
    assert result.kind.values.tolist() == ["maximummargin", "pca"]


def test_a_method_that_allows_no_shortcut_gets_none():
    images, labels = blobs(40, 300, 3, apart=2)
    options = {"subspaces": {"own": BusiestPixels(), "lda": "lda"}, "classifiers": "centroid"}
    result = bs.compare(images, labels, cv="loo", dimensions=2, **options)
    splits = oracles.splits_of(np.arange(40))
    assert result.plan["route"] == "covariance"
    assert result.correct[0].item() == right_answers(flat(images), labels, splits, busiest_axes, 2)
    for solver, cause in [("gram", "is_blind_to_rotation"), ("krylov", "principal components")]:
        with pytest.raises(InputError, match=cause):
            bs.LinearSubspace(BusiestPixels(2), solver=solver).fit(images)


def test_a_model_is_built_in_batches_saved_and_loaded(tmp_path):
    images, labels = blobs(120, 30, 4, apart=3)
    model = bs.LinearSubspace(MaximumMargin(2))
    model.partial_fit(images[:50], labels[:50]).partial_fit(images[50:], labels[50:])
    assert_allclose(model.components_, margin_axes(flat(images), labels, 2), atol=1e-8)
    paired = bs.SubspaceClassifier(model, "qda").fit(images, labels)
    paired.save(tmp_path / "model")
    loaded = bs.load(tmp_path / "model")
    assert_array_equal(loaded.predict(images), paired.predict(images))
    with pytest.raises(InputError, match="does not keep it"):
        loaded.fit(images, labels)


class CityBlockRule(bs.Rule):
    def __init__(self, means):
        self.means = means

    def leading(self, k):
        return CityBlockRule(self.means[:, :k])

    def log_scores(self, features):
        return -abs(features[:, None] - self.means).sum(axis=2)


class CityBlock(bs.RuleMethod):
    def statistics(self, n_classes, k):
        return bs.Means.empty(n_classes, k)

    def fit(self, statistics, dimensions):
        return CityBlockRule(statistics.means)


@pytest.mark.parametrize("cv", [np.arange(60) % 3, "loo"])
def test_a_rule_of_ones_own(cv):
    images, labels = blobs(60, 20, 3)
    result = bs.compare(
        images, labels, subspaces="pca", classifiers={"own": CityBlock()}, dimensions=[2, 6], cv=cv
    )
    right = np.zeros(2)
    for train, test in oracles.splits_of(np.arange(60) if isinstance(cv, str) else cv):
        scores = flat(images) @ oracles.pca(flat(images[train]), 6)[1].T
        means = np.array([scores[train][labels[train] == c].mean(axis=0) for c in range(3)])
        found = abs(scores[test, None] - means).cumsum(axis=2).argmin(axis=1)[:, [1, 5]]
        right += (found == labels[test, None]).sum(axis=0)
    assert_array_equal(result.correct.squeeze(), right)
    model = bs.SubspaceClassifier(bs.PCA(6), CityBlock()).fit(images[train], labels[train])
    assert_array_equal(model.predict(images[test]), found[:, 1])


class AlwaysFirst(bs.NearestCentroid):
    def predict(self, X):
        return np.full(len(X), self.classes_[0])


class Doubled(bs.PCA):
    def transform(self, X):
        return 2 * super().transform(X)


def test_what_a_subclass_overrides_is_used_or_refused():
    images, labels = blobs(90, 20, 3, apart=3)
    result = bs.compare(images, labels, classifiers={"own": AlwaysFirst()}, dimensions=2)
    assert_array_equal(result.correct, 30)
    model = bs.SubspaceClassifier(bs.PCA(2), AlwaysFirst()).fit(images, labels)
    assert_array_equal(model.predict(images), 0)
    with pytest.raises(InputError, match="Doubled has its own transform"):
        bs.compare(images, labels, subspaces={"own": Doubled()})
    plain = type("Plain", (bs.PCA,), {})
    assert bs.SubspaceClassifier(plain(2)).fit(images, labels).score(images, labels) > 0.5


def test_a_pickle_carries_the_model_and_not_its_sums():
    model = bs.PCA(5).fit(blobs(1200, 1000, 2)[0])
    assert len(pickle.dumps(model)) < 3 * model.components_.nbytes

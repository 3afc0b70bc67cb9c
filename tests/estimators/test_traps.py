"""Inputs on which other libraries have given wrong answers."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_iris, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import SGDClassifier
from sklearn.neighbors import RadiusNeighborsClassifier

import bigsubspace as bs
from bigsubspace.errors import InputError
from tests import oracles
from tests.oracles import blobs, flat

ROUTES = ["covariance", "gram", "krylov"]


@pytest.mark.parametrize("solver", ROUTES)
@pytest.mark.parametrize("width", [4, 200])
def test_float32_far_from_zero(solver, width):
    spreads = np.pad([3, 2, 1, 0.5], (0, width - 4))
    rows = (np.random.default_rng(0).standard_normal((2000, width)) * spreads + 30_000).astype("f4")
    variances = bs.PCA(4, solver=solver).fit(rows).explained_variance_
    assert_allclose(variances, oracles.pca(flat(rows), 4)[0], rtol=1e-5)
    assert_allclose(variances, [9, 4, 1, 0.25], rtol=0.1)


@pytest.mark.parametrize("solver", ["covariance", "gram"])
@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize("width", [5, 150])
def test_float32_classes_far_apart(solver, is_sorted, width):
    rng = np.random.default_rng(0)
    labels = np.sort(rng.integers(0, 3, 900)) if is_sorted else rng.integers(0, 3, 900)
    centres = 10_000 * rng.standard_normal((3, width)) / np.sqrt(width)
    rows = (rng.standard_normal((900, width)) + centres[labels]).astype("f4")
    lda = bs.LDA(shrinkage=0, solver=solver).fit(da.from_array(rows, chunks=100), labels)
    assert_allclose(lda.components_, oracles.lda(flat(rows), labels, shrinkage=0)[1], atol=1e-5)


def test_extreme_bytes_do_not_overflow():
    rows = (np.random.default_rng(0).random((200_000, 20)) < 0.05).astype(np.uint8) * 255
    rows[:, :2] = [0, 255]
    wide, n = rows.astype(np.int64), len(rows)
    sums = wide.sum(axis=0)
    covariance = (n * (wide.T @ wide) - np.outer(sums, sums)) / n / (n - 1)
    variances = bs.PCA().fit(rows).explained_variance_
    assert_allclose(variances[:18], np.linalg.eigvalsh(covariance)[:1:-1], rtol=1e-13)
    assert_array_equal(variances[18:], 0)


@pytest.mark.parametrize("model", [bs.PCA(20), bs.LDA(), bs.LDA(standardize=True, priors="equal")])
def test_partial_fit_on_sorted_classes_equals_fit(digits, model):
    order = np.argsort(-digits[1], kind="stable")
    images, labels = digits[0][order], digits[1][order].astype(str)
    for start in range(0, len(images), 50):
        batch = images[start : start + 50]
        model.partial_fit(
            batch if start < 1000 else batch.astype(float), labels[start : start + 50]
        )
    stepwise = model.components_, model.transform(images)
    model.fit(images, labels)
    assert_allclose(stepwise[0], model.components_, atol=1e-9)
    assert_allclose(stepwise[1], model.transform(images), atol=1e-8)


def test_partial_fit_of_bytes_is_identical_and_continues_a_fit(digits):
    images, labels = digits
    stepwise = bs.LDA().fit(images[:700], labels[:700]).partial_fit(images[700:], labels[700:])
    assert_array_equal(stepwise.components_, bs.LDA().fit(images, labels).components_)


def test_partial_fit_waits_and_says_why(digits):
    lda = bs.LDA().partial_fit(digits[0][:5], [3] * 5)
    with pytest.raises(NotFittedError, match="at least 2 classes"):
        lda.transform(digits[0])


def test_partial_fit_never_forgets_in_silence(digits):
    pca = bs.PCA(3, solver="gram").fit(digits[0][:100])
    with pytest.raises(InputError, match="partial_fit cannot add"):
        pca.partial_fit(digits[0])


@pytest.mark.parametrize("solver", ROUTES)
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_constant_pixels_duplicates_and_flat_images(solver, dtype):
    images, labels = blobs(60, 140, 3, dtype=dtype)
    images[:, :30], images[10:20], images[20] = 7, images[0], 0.1
    settings = {"standardize": True, "solver": solver}
    for model in (
        bs.PCA(5, whiten=True, **settings),
        bs.LDA(**settings),
        bs.LDA(shrinkage=0, **settings),
    ):
        scores = model.fit(images, labels).transform(images)
        assert np.isfinite(scores).all()
        assert_allclose(scores[20], -model._projection.axes @ model.mean_, atol=1e-9)


@pytest.mark.parametrize("scale", [1 / 255, 1e-12, 1e12])
@pytest.mark.parametrize("model", [bs.GaussianML(), bs.LDA(shrinkage=0), bs.LDA()])
def test_scale_changes_no_label(model, scale):
    rows, labels = load_iris(return_X_y=True)
    expected = model.fit(rows, labels).predict(rows)
    assert_array_equal(model.fit(rows * scale, labels).predict(rows * scale), expected)


def test_a_small_class_is_named_with_the_remedy():
    rows, _ = blobs(40, 8, 2, dtype=float)
    labels = np.array(["many"] * 34 + ["few"] * 6)
    with pytest.raises(InputError, match=r"class 'few'.*largest usable k is 5.*shrinkage"):
        bs.GaussianML().fit(rows, labels)
    expected = oracles.classify(rows, labels, rows, "qda", shrinkage=0.2)
    assert_array_equal(bs.GaussianML(shrinkage=0.2).fit(rows, labels).predict(rows), expected)


def test_a_class_of_duplicates_is_singular():
    rows, labels = blobs(60, 4, 2, dtype=float)
    rows[labels == 1] = rows[labels == 1][np.arange(30) % 3]
    with pytest.raises(InputError, match=r"class 1 has a singular covariance.*usable k is 2"):
        bs.GaussianML().fit(rows, labels)


def test_lda_predicts_in_the_dimensions_kept():
    rows, labels = load_wine(return_X_y=True)
    lda = bs.LDA(1, shrinkage=0).fit(rows, labels)
    scores = lda.transform(rows)
    assert_array_equal(lda.predict(rows), oracles.classify(scores, labels, scores, "linear"))
    assert 0.9 < lda.score(rows, labels) < 0.97


@pytest.mark.parametrize("make", [bs.LDA, bs.GaussianML])
@pytest.mark.parametrize("priors", [[0.5, 0.5], "equal", {"b": 1, "a": 1}])
def test_priors_move_only_the_constant(make, priors):
    rows, labels = blobs(200, 4, 2, dtype=float)[0], np.array(["a"] * 180 + ["b"] * 20)
    plain, equal = (
        make(priors=p).fit(rows, labels).predict_log_proba(rows) for p in (None, priors)
    )
    assert_allclose(np.diff(equal) - np.diff(plain), np.log(9))


@pytest.mark.parametrize("c", [3, 70])
@pytest.mark.parametrize(("covariance", "rule"), [("class", "qda"), ("pooled", "linear")])
def test_posteriors_far_from_every_class(c, covariance, rule):
    rows, labels = blobs(20 * c, 5, c, dtype=float)
    model, far = bs.GaussianML(covariance).fit(rows, labels), np.vstack([rows, rows * 20])
    joint = oracles.log_joint(rows, labels, far, rule)
    assert joint.max(axis=1).min() < -800, "every density of some row must underflow"
    expected = joint - np.logaddexp.reduce(joint, axis=1, keepdims=True)
    assert_allclose(model.predict_log_proba(far), expected, rtol=1e-7, atol=1e-7)
    assert_array_equal(model.predict(far), model.predict_proba(far).argmax(axis=1))


@pytest.mark.parametrize("chunks", [1000, 37])
def test_true_neighbours_and_ties(chunks):
    rng = np.random.default_rng(0)
    train, test = (10_000 + rng.integers(0, 4, (2, 500, 4))).astype("f4")
    labels = rng.integers(0, 7, 500)
    model = bs.KNeighbors().fit(da.from_array(train, chunks=(chunks, 4)), labels)
    predicted = model.predict(da.from_array(test, chunks=(chunks, 4))).compute()
    assert_array_equal(predicted, oracles.classify(flat(train), labels, flat(test), "knn"))


@pytest.mark.parametrize("solver", ROUTES)
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_bad_pixel_is_found_by_row(solver, value, word):
    rows, _ = blobs(100, 6, 2, dtype=float)
    rows[73, 2] = value
    with pytest.raises(InputError, match=f"row 73 contains {word}"):
        bs.PCA(2, solver=solver).fit(da.from_array(rows, chunks=(20, 6)))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", "b", None, "a"], "label of row 2 is missing"),
        (["a", "b", "b", np.nan], "label of row 3 is missing"),
        (["a", "", "b", "a"], "label of row 1 is missing"),
        ([0, np.nan, 1, 1], "label of row 1 is missing"),
        (pd.Series(["a", "b", pd.NA, "a"], dtype="string"), "label of row 2 is missing"),
        (da.from_array(np.array([0, 1, 1, np.nan]), chunks=2), "label of row 3 is missing"),
        ([0, 1, 0], r"4 images, but the labels have shape \(3,\)"),
        (["a"] * 4, "Every image has the label 'a'"),
        (["a", 1, "a", 1], "mix int and str"),
        ("label", "a label for each image"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(InputError, match=message):
        bs.LDA().fit(np.arange(8.0).reshape(4, 2), labels)


@pytest.mark.parametrize("images", [np.empty((0, 4)), da.empty((0, 4))])
def test_no_rows(images):
    with pytest.raises(ValueError, match=r"0 sample|no images"):
        bs.PCA().fit(images)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((2, 4, 16), np.uint8), "images of 8 x 8, and these are 4 x 16"),
        (np.zeros((8, 8), np.uint8), r"pass image\[None\]"),
        (np.zeros((2, 8, 8), np.uint16), "uint16 and the model's pixels were uint8"),
    ],
)
def test_other_images_are_never_scored(digits, images, message):
    with pytest.raises(InputError, match=message):
        bs.LDA().fit(*digits).predict(images)


MODELS = [bs.LDA(), bs.NearestCentroid(), bs.KNeighbors(), bs.GaussianML("pooled")]
MODELS += [bs.SubspaceClassifier(bs.PCA(9), name) for name in ("qda", "logistic")]
MODELS += [bs.YeoJohnson("centroid")]


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
def test_fractions_and_grey_levels_are_never_taken_for_each_other(model, wrap, depth):
    images, labels = blobs(300, 30, 3)
    white = np.iinfo(depth).max
    levels = images.astype(depth) * (white // 255)
    fractions = levels / white
    expected = clone(model).fit(levels, labels).predict(levels)
    for own, other, remedy in [(levels, fractions, "multiply"), (fractions, levels, "divide")]:
        fitted = clone(model).fit(own, labels)
        assert_array_equal(fitted.predict(wrap(own.astype(float))), expected)
        for some in (other, other[:1]):
            with pytest.raises(InputError, match=f"{remedy} by {white}"):
                np.asarray(fitted.predict(wrap(some)))


def test_black_and_white_or_noisy_fractions_are_refused_too():
    images = blobs(300, 30, 3)[0]
    pca = bs.PCA(3).fit(255 * (images > 128))
    for fractions in ((images > 128) * 1.0, images / 240 - 0.03):
        with pytest.raises(InputError, match=r"int64 training images.*multiply by 255"):
            pca.transform(fractions)


@pytest.mark.parametrize("first", [2, 300])
def test_a_batch_on_another_scale_is_refused_and_changes_nothing(first):
    images = blobs(300, 30, 3)[0]
    pca = bs.PCA(3).partial_fit(images[:first])
    with pytest.raises(InputError, match="multiply by 255"):
        pca.partial_fit(images / 255)
    assert pca.partial_fit(images.astype(float)).n_samples_ == first + 300


def test_a_saved_model_still_knows_its_scale(tmp_path, digits):
    bs.SubspaceClassifier(bs.PCA(5)).fit(*digits).save(tmp_path / "m.zarr")
    with pytest.raises(InputError, match="multiply by 255"):
        bs.load(tmp_path / "m.zarr").predict(digits[0] / 16)


def test_what_only_looks_like_another_scale_is_scored():
    images = blobs(300, 30, 3)[0]
    masks, blank = (images > 128).astype(np.uint8), np.zeros((1, 30))
    for pca, given in [
        (bs.PCA(3, standardize=True).fit(images), images / 255),
        (bs.PCA(3).fit(images), blank),
        (bs.PCA(3).fit(images), blank + 1e-13),
        (bs.PCA(3).fit(images), bs.PCA(3).fit(images).components_),
        (bs.PCA(3).fit(masks), masks / 2),
        (bs.PCA(3).fit(masks.astype(float)), masks),
    ]:
        expected = (flat(given, pca.standardize) - pca.mean_) @ pca.components_.T
        assert_allclose(pca.transform(given), expected, atol=1e-9)


@pytest.mark.parametrize("kind", [object, "S", "U", "datetime64[D]"])
@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
@pytest.mark.parametrize("classifier", ["logistic", SGDClassifier(random_state=0)], ids=repr)
def test_a_classifier_from_elsewhere_takes_any_labels_that_ours_do(digits, kind, wrap, classifier):
    images, labels = wrap(digits[0]), digits[1]
    model = bs.SubspaceClassifier(bs.PCA(5), classifier)
    expected = np.asarray(model.fit(images, labels).predict(images)).astype(kind)
    found = np.asarray(model.fit(images, labels.astype(kind)).predict(images))
    assert_array_equal(found, expected)
    assert found.dtype.kind == expected.dtype.kind


@pytest.mark.parametrize("names", [[0.5, 1.5], [1, 2**63], [(1,), (1, 2)], [(1, 2), (3, 4)]])
def test_any_objects_that_sort_are_labels(digits, names):
    images, codes = digits[0], digits[1] % 2
    names, model = np.fromiter(names, object), bs.SubspaceClassifier(bs.PCA(5), "logistic")
    expected = names[model.fit(images, codes).predict(images)]
    assert_array_equal(model.fit(images, names[codes]).predict(images), expected)


@pytest.mark.filterwarnings("ignore:Outlier label other")
def test_a_stranger_is_never_given_the_name_of_a_class(digits):
    images, names = digits[0], np.array(["alice", "bob", "zelda"])[digits[1] % 3]
    rejecting = RadiusNeighborsClassifier(12, outlier_label="other")
    model = bs.SubspaceClassifier(bs.PCA(20), rejecting).fit(images, names)
    stranger = np.full((1, 8, 8), 16, np.uint8)
    assert model.predict(stranger).tolist() == ["other"]
    assert model.predict(da.from_array(stranger)).compute().tolist() == ["other"]
    with pytest.raises(InputError, match="'other'"):
        bs.compare(images, names, subspaces="pca", classifiers=rejecting, dimensions=[20])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (bs.PCA(65), "at most 64 components"),
        (bs.PCA(0), "whole number from 1"),
        (bs.PCA(1.5), "between 0 and 1"),
        (bs.PCA(solver="svd"), "one of 'auto', 'covariance'"),
        (bs.LDA(10), "at most 9 dimensions"),
        (bs.LDA(shrinkage="oas"), "unless 'auto'"),
        (bs.LDA(priors=[1, 2]), "10 non-negative numbers"),
        (bs.GaussianML(priors={0: 1}), "one entry for each class"),
        (bs.KNeighbors(2000), "n_neighbors is 2000"),
        (bs.SubspaceClassifier(bs.GaussianML(), bs.PCA()), "comes before the classifier"),
    ],
)
def test_bad_parameters(digits, model, message):
    with pytest.raises(InputError, match=message):
        model.fit(*digits)


@pytest.mark.parametrize("kind", ["no-data image", "distant clusters"])
def test_float32_images_that_dwarf_the_rest(kind):
    rows, labels = blobs(3000, 200, 3, dtype="f4")
    if kind == "no-data image":
        rows[0] = -9999 * 255
    else:
        rows += 1e5 * np.random.default_rng(0).standard_normal((5, 200))[np.arange(3000) % 5]
    lazy = da.from_array(rows, (500, 200))
    with dask.config.set({"bigsubspace.partition-size": "400kB"}):
        pca, lda = bs.PCA(30).fit(lazy), bs.LDA(shrinkage=0).fit(lazy, labels)
    assert_allclose(pca.explained_variance_, oracles.pca(flat(rows), 30)[0], rtol=1e-4)
    # Sw has a condition number near 1e12, which only a route by the SVD of the rows leaves whole.
    reference = LinearDiscriminantAnalysis(tol=1e-9).fit(flat(rows), labels)
    assert_array_equal(lda.predict(rows), reference.predict(flat(rows)))


@pytest.mark.parametrize("solver", ROUTES)
@pytest.mark.parametrize("scale", [1e-100, 1e80])
def test_extreme_scales(solver, scale):
    rows, _ = blobs(200, 150, 2, dtype=float)
    variances = bs.PCA(5, solver=solver).fit(rows * scale).explained_variance_
    assert_allclose(variances / scale**2, oracles.pca(rows, 5)[0], rtol=1e-5)


@pytest.mark.parametrize("solver", ROUTES)
def test_of_duplicate_images_the_first_is_the_neighbour(solver):
    images = np.random.default_rng(0).integers(0, 255, (70, 300), np.uint8)
    labels, subspace = np.arange(70) % 2, bs.PCA(7, solver=solver)
    twice = da.from_array(np.vstack([images, images]), (33, 300)), np.r_[labels, 1 - labels]
    with dask.config.set({"bigsubspace.partition-size": "10kB"}):
        model = bs.SubspaceClassifier(subspace, "knn").fit(*twice)
        result = bs.compare(
            *twice,
            test=(images ^ 1, labels),
            subspaces={"pca": subspace},
            classifiers="knn",
            dimensions=[5, 7],
        )
    assert_array_equal(model.predict(images ^ 1), labels)
    assert_array_equal(result.accuracy, 1)


@pytest.mark.parametrize(
    ("model", "change"),
    [
        (bs.LDA(), {"standardize": True}),
        (bs.PCA(9, random_state=np.random.RandomState(0)), {"whiten": True}),
        (bs.KNeighbors(), {"n_neighbors": 15}),
    ],
)
def test_parameters_set_after_a_fit_change_nothing(digits, tmp_path, model, change):
    def answers(fitted):
        if isinstance(fitted, bs.PCA):
            return fitted.inverse_transform(fitted.transform(digits[0]))
        return fitted.predict(digits[0])

    expected = answers(model.fit(*digits))
    model.set_params(**change).save(tmp_path / "m")
    assert_array_equal(answers(model), expected)
    assert_array_equal(answers(bs.load(tmp_path / "m")), expected)


@pytest.mark.parametrize("kind", ["S", "T", object])
def test_score_takes_any_labels_that_fit_does(digits, kind):
    labels = digits[1].astype(kind)
    model = bs.LDA().fit(digits[0], labels)
    expected = np.mean(model.predict(digits[0]) == labels)
    assert model.score(digits[0], labels) == expected > 0.95
    assert (
        model.score(digits[0], da.from_array(digits[1].astype(str).astype(object), 500)) == expected
    )

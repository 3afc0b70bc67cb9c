import dask.array as da
import numpy as np
import pytest
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneOut, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import bigsubspace as bs
from bigsubspace.errors import InputError


@pytest.fixture(scope="module")
def skewed():
    random = np.random.default_rng(0)
    labels = np.tile([0, 1], 150)
    normal = random.normal(labels[:, None], 1, (300, 4))
    columns = [np.exp(0.6 * normal[:, 0]), -np.exp(0.4 * normal[:, 1]), normal[:, 2]]
    return np.column_stack([*columns, np.exp(0.2 * normal[:, 3])]) * [30, 10, 1, 0.5], labels


def test_scikit_learns_checks():
    outcomes = check_estimator(bs.YeoJohnson(bs.GaussianML()), on_skip=None)
    passed = {each["check_name"]: each["status"] == "passed" for each in outcomes}
    passed.pop("check_array_api_input", None)  # It runs only with an experimental switch.
    assert len(passed) > 40
    assert all(passed.values())


def test_the_transform_is_scipys_and_keeps_mean_and_variance(skewed):
    rows, labels = skewed
    model = bs.YeoJohnson().fit(rows, labels)
    columns, powers = zip(*map(stats.yeojohnson, stats.zscore(rows).T), strict=True)
    np.testing.assert_allclose(model.lambdas_, powers, atol=1e-5)
    expected = stats.zscore(np.column_stack(columns)) * rows.std(axis=0) + rows.mean(axis=0)
    np.testing.assert_allclose(model.transform_scores(rows), expected, atol=1e-3)


def test_powers_stop_at_their_bounds_and_a_constant_is_left_alone():
    spike = np.append(np.random.default_rng(0).normal(size=999), 1e4)
    rows = np.column_stack([spike, -spike, np.full(1000, 0.1)])
    model = bs.YeoJohnson("centroid").fit(rows, np.arange(1000) % 2)
    np.testing.assert_allclose(model.lambdas_, [-4, 6, 1], atol=1e-5)
    np.testing.assert_allclose(model.transform_scores(rows)[:, 2], 0.1)


@pytest.mark.parametrize(("n", "leave_one_out"), [(300, False), (40, True)])
def test_compare_fits_it_inside_each_fold(skewed, n, leave_one_out):
    rows, labels = (values[:n] for values in skewed)
    folds = np.arange(n) // 2 % 3
    result = bs.compare(
        rows,
        labels,
        subspaces="pca",
        classifiers={"power": bs.YeoJohnson("linear")},
        cv="loo" if leave_one_out else folds,
    )
    splitter = LeaveOneOut() if leave_one_out else PredefinedSplit(folds)
    for k in (1, 3):
        steps = (bs.PCA(k), StandardScaler(), PowerTransformer(), LinearDiscriminantAnalysis())
        expected = cross_val_predict(make_pipeline(*steps), rows, labels, cv=splitter)
        found = bs.confusion_matrix(result, "pca", "power", k).to_numpy()
        assert found.ravel().tolist() == np.bincount(2 * labels + expected).tolist()


@pytest.mark.parametrize("classifier", ["qda", bs.KNeighbors(3)], ids=str)
def test_a_model_is_lazy_and_survives_saving(digits, tmp_path, classifier):
    images, labels = digits
    lazy = da.from_array(images, 400)
    model = bs.SubspaceClassifier(bs.PCA(15), bs.YeoJohnson(classifier)).fit(lazy, labels)
    model.save(tmp_path / "model.zarr")
    found = bs.load(tmp_path / "model.zarr").predict_proba(lazy)
    assert isinstance(found, da.Array)
    np.testing.assert_allclose(found.compute(), model.predict_proba(images), atol=1e-9)
    assert model.score(images, labels) > 0.97


def test_errors_name_the_remedy(skewed):
    with pytest.raises(InputError, match="PowerTransformer"):
        bs.YeoJohnson(LogisticRegression()).fit(*skewed)
    with pytest.raises(InputError, match=r"largest usable k is 2.*shrinkage"):
        bs.YeoJohnson().fit(skewed[0][:6], skewed[1][:6])

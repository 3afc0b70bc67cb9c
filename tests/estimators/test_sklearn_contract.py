import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import bigsubspace as bs
from tests.oracles import blobs, flat


@pytest.mark.parametrize(
    "estimator",
    [
        bs.PCA(),
        bs.LDA(),
        bs.NearestCentroid(),
        bs.KNeighbors(),
        bs.GaussianML(),
        bs.GaussianML("pooled"),
        bs.SubspaceClassifier(),
        bs.SubspaceClassifier(bs.PCA(), bs.GaussianML()),
    ],
    ids=repr,
)
def test_estimator_checks(estimator):
    outcomes = check_estimator(estimator, on_skip=None)
    assert len(outcomes) > 40
    # scikit-learn runs that one only where its experimental array API support is switched on.
    skipped = {outcome["check_name"] for outcome in outcomes if outcome["status"] != "passed"}
    assert skipped <= {"check_array_api_input"}


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("wanted", [12, 0.9])
def test_pca_has_the_same_attributes(digits, wanted, whiten):
    rows = flat(digits[0])
    ours = bs.PCA(wanted, whiten=whiten).fit(rows)
    theirs = PCA(wanted, whiten=whiten, svd_solver="full").fit(rows)
    for name in [name for name in vars(theirs) if name.endswith("_") and name[0] != "_"]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9, err_msg=name)
    scores = theirs.transform(rows)
    assert_allclose(ours.transform(rows), scores, atol=1e-9)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-9)


@pytest.mark.parametrize("c", [2, 4])
def test_textbook_lda_decides_as_scikit_learns(c):
    rows, labels = blobs(300, 12, c, dtype=float)
    ours = bs.LDA(shrinkage=0).fit(rows, labels)
    theirs = LinearDiscriminantAnalysis(solver="eigen").fit(rows, labels)
    assert_allclose(ours.means_, theirs.means_)
    assert_allclose(ours.explained_variance_ratio_, theirs.explained_variance_ratio_)
    assert_array_equal(ours.predict(rows), theirs.predict(rows))
    assert_allclose(ours.decision_function(rows), (rows @ ours.coef_.T + ours.intercept_).squeeze())


def test_votes_are_scikit_learns():
    rows, labels = blobs(400, 6, 5, dtype=float)
    ours, theirs = bs.KNeighbors(4), KNeighborsClassifier(4)
    for model in (ours, theirs):
        model.fit(rows[:300], labels[:300])
    assert_array_equal(ours.predict(rows[300:]), theirs.predict(rows[300:]))
    assert_allclose(ours.predict_proba(rows[300:]), theirs.predict_proba(rows[300:]))


def test_pipeline_search_and_pickle(digits):
    pipeline = make_pipeline(bs.PCA(), bs.GaussianML())
    search = GridSearchCV(pipeline, {"pca__n_components": [2, 20]}, cv=2).fit(*digits)
    assert search.best_params_ == {"pca__n_components": 20}
    again = pickle.loads(pickle.dumps(search.best_estimator_))
    assert np.mean(again.predict(digits[0]) == digits[1]) > 0.99

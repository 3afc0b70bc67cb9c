"""Published data sets against values from float64 references."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bigsubspace as bs

RULES = ["centroid", "qda", "linear", "knn"]
FASHION_CORRECT = {
    ("pca", 9): [6545, 7482, 7097, 7735],
    ("pca", 23): [6725, 7898, 7576, 8280],
    ("pca", 50): [6759, 7988, 7804, 8421],
    ("lda", 5): [7256, 7416, 7256, 6921],
    ("lda", 9): [8151, 8199, 8151, 7911],
}


@pytest.mark.parametrize(("solver", "rtol"), [("auto", 1e-8), ("krylov", 1e-5)])
def test_fashion_variances(fashion, solver, rtol):
    pca = bs.PCA(50, solver=solver).fit(fashion[0])
    expected = [1288132.6139, 787596.4855, 6868.7283]
    assert_allclose(pca.explained_variance_[[0, 1, 49]], expected, rtol=rtol)
    assert pca.explained_variance_ratio_.sum() == pytest.approx(0.8626917, abs=1e-7)


def test_fashion_default_lda(fashion):
    lda = bs.LDA().fit(*fashion[:2])
    assert lda.shrinkage_ == pytest.approx(0.00024514, abs=5e-9)
    assert abs((lda.predict(fashion[2]) == fashion[3]).sum() - 8150) <= 2


def test_fashion_comparison(fashion):
    result = bs.compare(
        *fashion[:2],
        test=fashion[2:],
        subspaces={"pca": bs.PCA(), "lda": bs.LDA(shrinkage=0)},
        classifiers=RULES,
        dimensions=[5, 9, 23, 50],
    )
    for (subspace, k), expected in FASHION_CORRECT.items():
        assert_allclose(result.correct.sel(subspace=subspace, dimension=k), expected, atol=2)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("point", [("pca", 23), ("lda", 5)])
def test_fashion_models(fashion, point, rule):
    subspace = bs.PCA(23) if point[0] == "pca" else bs.LDA(5, shrinkage=0)
    model = bs.SubspaceClassifier(subspace, rule).fit(*fashion[:2])
    correct = (model.predict(fashion[2]) == fashion[3]).sum()
    assert abs(correct - FASHION_CORRECT[point][RULES.index(rule)]) <= 2


@pytest.mark.parametrize(("solver", "rtol"), [("auto", 1e-8), ("krylov", 1e-5)])
def test_orl_variances(orl, solver, rtol):
    assert orl[0].sum() == 464221104
    pca = bs.PCA(50, solver=solver).fit(orl[0])
    expected = [2823910.0644, 2069739.4606, 38479.7109]
    assert_allclose(pca.explained_variance_[[0, 1, 49]], expected, rtol=rtol)
    assert pca.solver_ == ("gram" if solver == "auto" else solver)


def test_orl_default_lda(orl):
    faces, who = orl
    first = np.arange(400) % 10 < 5
    lda = bs.LDA().fit(faces[first], who[first])
    assert lda.shrinkage_ == pytest.approx(0.256544, abs=5e-7)
    assert (lda.predict(faces[~first]) == who[~first]).sum() == 182


@pytest.mark.parametrize(
    ("refit", "expected"),
    [
        (True, [[249, 331, 374, 380, 380], [268, 362, 395, 393, 353]]),
        (False, [[249, 333, 378, 380, 380], [271, 363, 396, 384, 224]]),
    ],
)
def test_orl_leave_one_out(orl, refit, expected):
    result = bs.compare(
        *orl,
        subspaces="pca",
        classifiers=["centroid", "linear"],
        dimensions=[5, 10, 40, 200, 350],
        cv="loo",
        refit=refit,
    )
    assert_allclose(result.correct.sel(subspace="pca"), expected, atol=1)

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_iris

import bigsubspace as bs
from bigsubspace.core.normality import kurtosis_moments, skewness_moments
from bigsubspace.core.sampling import row_keys
from bigsubspace.errors import InputError
from bigsubspace.evaluation.diagnostics import normality_table

IRIS, SPECIES = load_iris(return_X_y=True)


def test_the_published_values_for_iris():
    found = bs.normality(IRIS[:50, :2]).loc["(all)"]
    published = {"royston": 2.698, "skewness": 0.760, "kurtosis": 0.093, "n": 50, "tested": 50}
    assert {name: round(found[name], 3) for name in published} == published


@pytest.mark.parametrize("shape", [(200, 3), (30, 8)], ids=["by moments", "by products"])
def test_mardia_follows_the_definitions(shape):
    rows = np.random.default_rng(0).gamma(3, size=shape) + 1000
    (n, k), centred = shape, rows - rows.mean(axis=0)
    products = centred @ np.linalg.inv(np.cov(rows.T, bias=True)) @ centred.T
    skewness = n * (products**3).mean() / 6
    kurtosis = ((products.diagonal() ** 2).mean() - k * (k + 2)) / np.sqrt(8 * k * (k + 2) / n)
    expected = {"skewness": skewness, "kurtosis": kurtosis}
    found = bs.normality(rows).iloc[0]
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-8, abs=0)


@pytest.mark.parametrize("n", [5, 11, 12, 300])
def test_royston_of_one_light_tailed_column_is_shapiro_and_wilks_test(n):
    column = np.random.default_rng(1).random(n)
    assert stats.kurtosis(column) < 0
    found = bs.normality(column[:, None]).royston.item()
    assert stats.chi2.sf(found, 1) == pytest.approx(stats.shapiro(column).pvalue, rel=1e-5)


@pytest.mark.parametrize("n", [30, 300])
def test_the_kurtosis_of_one_column_is_anscombe_and_glynns_test(n):
    column = np.random.default_rng(2).standard_t(12, n)
    found = bs.normality(column[:, None]).kurtosis_p.item()
    assert found == pytest.approx(stats.kurtosistest(column).pvalue, rel=0.03)


@pytest.mark.parametrize(("n", "k"), [(6, 1), (9, 3), (12, 9)])
def test_the_exact_moments_are_those_of_simulated_samples(n, k):
    rows = np.random.default_rng(0).normal(size=(20_000, n, k))
    basis = np.linalg.qr(rows - rows.mean(axis=1, keepdims=True)).Q
    products = n * basis @ basis.mT
    b1 = (products * products * products).mean(axis=(1, 2))
    b2 = (products.diagonal(axis1=1, axis2=2) ** 2).mean(axis=1)
    for values, (mean, *central) in [(b1, skewness_moments(n, k)), (b2, kurtosis_moments(n, k))]:
        for power, exact in enumerate([0, *central], start=1):
            terms = (values - mean) ** power
            assert abs(terms.mean() - exact) < 4 * stats.sem(terms)


@pytest.mark.parametrize(
    ("n", "k", "correlation"), [(15, 2, 0), (40, 6, -0.19), (60, 8, 0.8), (200, 40, 0)]
)
def test_each_test_rejects_about_one_normal_sample_in_twenty(n, k, correlation):
    covariance = np.where(np.eye(k), 1, correlation)
    samples = np.random.default_rng(0).multivariate_normal(np.zeros(k), covariance, (300, n))
    table = normality_table([(at, n, rows) for at, rows in enumerate(samples)])
    for name in ("royston_p", "skewness_p", "kurtosis_p"):
        assert 0.02 <= (table[name] < 0.05).mean() <= 0.085, name
        assert 0.4 < (table[name] < 0.5).mean() < 0.6, name


def test_royston_of_many_correlated_columns():
    random = np.random.default_rng(0)
    rows = random.normal(size=(2000, 100)) + random.normal(size=(2000, 1))
    found = bs.normality(rows).iloc[0]
    assert found.royston > 0
    assert found.royston_p > 0.01
    assert bs.normality(np.exp(rows / 10)).royston_p.item() < 1e-20


def test_a_wildly_skewed_column_gives_a_finite_statistic():
    found = bs.normality(np.random.default_rng(0).lognormal(0, 5, (2000, 2))).iloc[0]
    assert 100 < found.royston < np.inf
    assert found.royston_p < 1e-20


def test_each_class_is_tested_alone_and_in_natural_order():
    table = bs.normality(IRIS, np.array(["s10", "s2", "s1"])[SPECIES])
    assert table.index.tolist() == ["(all)", "s1", "s2", "s10"]
    alone = bs.normality(IRIS[:50]).iloc[0].rename("s10")
    pd.testing.assert_series_equal(table.loc["s10"], alone)
    assert table.royston_p["(all)"] < 1e-6


def test_past_2000_rows_a_seeded_sample_is_tested_whatever_the_chunking():
    random = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [60_000, 60_000, 500])
    rows = random.normal(size=(len(labels), 3))
    rows[labels == 1] = random.exponential(size=(60_000, 3))
    table = bs.normality(rows, labels)
    assert table.n.tolist() == [120_500, 60_000, 60_000, 500]
    assert table.tested.tolist() == [2000, 2000, 2000, 500]
    assert (table.royston_p > 0.01).tolist() == [False, True, False, True]
    lazy = bs.normality(da.from_array(rows, (7001, 2)), da.from_array(labels, 9000))
    pd.testing.assert_frame_equal(lazy, table, check_exact=True)
    assert bs.normality(rows, labels, random_state=1).royston[0] != table.royston[0]


@pytest.mark.parametrize("seed", [0, 1, 2**40])
def test_the_sample_is_spread_evenly_over_the_rows(seed):
    drawn = np.argsort(row_keys(np.arange(100_000), seed))[:2000]
    assert stats.kstest(drawn / 100_000, "uniform").pvalue > 0.01
    assert stats.chisquare(np.bincount(drawn % 10)).pvalue > 0.01


def test_a_class_that_cannot_be_tested_says_why():
    rows, labels = IRIS[:105].copy(), SPECIES[:105]
    rows[:50, 3] = rows[:50, 0] - rows[:50, 1]
    table = bs.normality(rows, labels)
    assert table.reason.tolist() == [
        "",
        "the covariance is singular",
        "",
        "4 dimension(s) need 6 rows",
    ]
    assert table.royston.isna().tolist() == [False, True, False, True]


def test_bad_scores_are_refused():
    with pytest.raises(InputError, match="row 7 contains NaN"):
        bs.normality(np.where(np.arange(150)[:, None] == 7, np.nan, IRIS))
    with pytest.raises(InputError, match="150 images"):
        bs.normality(IRIS, SPECIES[:10])
    with pytest.raises(InputError, match=r"Scores must have shape \(n, k\)"):
        bs.normality(IRIS.reshape(150, 2, 2))

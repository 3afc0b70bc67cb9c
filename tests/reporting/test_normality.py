import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_iris

import bigsubspace as bs
from bigsubspace.core.sampling import row_keys
from bigsubspace.errors import InputError

IRIS, SPECIES = load_iris(return_X_y=True)


def test_the_published_values_for_iris():
    found = bs.normality(IRIS[:50, :2]).loc["(all)"]
    published = {"royston": 2.698, "royston_p": 0.245, "skewness": 0.760, "skewness_p": 0.944}
    published |= {"kurtosis": 0.093, "kurtosis_p": 0.926, "n": 50, "tested": 50}
    assert {name: round(found[name], 3) for name in published} == published


@pytest.mark.parametrize("shape", [(200, 3), (30, 8)], ids=["by moments", "by products"])
def test_mardia_follows_the_definitions(shape):
    rows = np.random.default_rng(0).gamma(3, size=shape) + 1000
    (n, k), centred = shape, rows - rows.mean(axis=0)
    products = centred @ np.linalg.inv(np.cov(rows.T, bias=True)) @ centred.T
    skewness = n * (products**3).mean() / 6
    kurtosis = ((products.diagonal() ** 2).mean() - k * (k + 2)) / np.sqrt(8 * k * (k + 2) / n)
    expected = {
        "skewness": skewness,
        "skewness_p": stats.chi2.sf(skewness, k * (k + 1) * (k + 2) / 6),
        "kurtosis": kurtosis,
        "kurtosis_p": 2 * stats.norm.sf(abs(kurtosis)),
    }
    found = bs.normality(rows).iloc[0]
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-8, abs=0)


@pytest.mark.parametrize("n", [5, 11, 12, 300])
def test_royston_of_one_light_tailed_column_is_shapiro_and_wilks_test(n):
    column = np.random.default_rng(1).random(n)
    assert stats.kurtosis(column) < 0
    found = bs.normality(column[:, None]).royston_p.item()
    assert found == pytest.approx(stats.shapiro(column).pvalue, rel=1e-5)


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

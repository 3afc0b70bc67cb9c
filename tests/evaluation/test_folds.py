import dask
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bigsubspace.engine.data.labels import Labels
from bigsubspace.engine.data.sources import Source
from bigsubspace.engine.data.tables import Table
from bigsubspace.evaluation.splitting.folds import make_folds


def fold_numbers(labels, cv, groups=None, seed=0, rows_a_partition=10**6):
    with dask.config.set({"bigsubspace.partition-size": rows_a_partition}):
        table = Table.of(Source(np.zeros((len(labels), 1), np.uint8)))
    counted = Labels.count(table, Source(labels))
    (division,) = make_folds(table, counted, cv, groups, seed).divisions
    return counted.attach(table, division.rule, *division.by).numbers()[1]


@given(
    sizes=st.lists(st.integers(1, 70), min_size=2, max_size=6),
    cv=st.integers(2, 10),
    seed=st.integers(0, 99),
    rows=st.integers(5, 100),
)
def test_stratified_folds_are_even_whatever_the_partitions(sizes, cv, seed, rows):
    labels = np.random.default_rng(seed).permutation(np.repeat(range(len(sizes)), sizes))
    cv = min(cv, len(labels))
    folds = fold_numbers(labels, cv, seed=seed)
    assert_array_equal(fold_numbers(labels, cv, seed=seed, rows_a_partition=rows), folds)
    for members in (folds, *(folds[labels == label] for label in range(len(sizes)))):
        assert np.ptp(np.bincount(members, minlength=cv)) <= 1


def test_any_two_images_share_a_fold_as_often_as_by_chance():
    labels = np.arange(40) // 20
    folds = np.array([fold_numbers(labels, 4, seed=seed)[:20] for seed in range(600)])
    shared = (folds[:, :, None] == folds[:, None, :]).mean(axis=0)[np.triu_indices(20, 1)]
    assert abs(shared - 4 / 19).max() < 0.07


def test_groups_stay_whole_and_classes_even():
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 60, 1200)
    labels = groups % 3
    folds = fold_numbers(labels, 5, groups.astype(str), rows_a_partition=100)
    assert all(len(set(folds[groups == group])) == 1 for group in range(60))
    shares = np.array([np.bincount(folds[labels == c]) / (labels == c).sum() for c in range(3)])
    assert abs(shares - 0.2).max() < 0.02


def test_given_folds_may_be_text():
    given_folds = np.array(["10", "2", "-1", "2"], object)
    assert_array_equal(fold_numbers(np.arange(4) % 2, given_folds), [1, 0, -1, 0])

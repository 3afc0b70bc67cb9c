"""Labels under a limit for each group, against a search of every labelling."""

from itertools import product

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bigsubspace as bs
from bigsubspace.errors import InputError


def best_labelling(scores, at_most):
    """Tries each class for each image, and none for as many images as there is no room for."""
    m, c = scores.shape
    usable = np.isfinite(scores[0]).sum()
    options = np.array(list(product(range(c + 1), repeat=m)))
    counts = (options[:, :, None] == np.arange(c + 1)).sum(axis=1)
    allowed = (counts[:, :c] <= at_most).all(axis=1) & (
        counts[:, c] <= max(m - usable * at_most, 0)
    )
    labels = np.where(options[allowed] == c, scores.argmax(axis=1), options[allowed])
    return labels[scores[np.arange(m), labels].sum(axis=1).argmax()]


@pytest.mark.parametrize(
    ("priors", "at_most"),
    [([1, 1, 1], 1), ([1, 1, 1], 2), ([1, 0, 1], 2), ([1, 2, 3, 4, 5], 2), ([1, 1], 9)],
)
def test_labels_have_the_greatest_summed_score(priors, at_most):
    random = np.random.default_rng(0)
    y = np.arange(100) % len(priors)
    model = bs.GaussianML(priors=priors).fit(random.normal(size=(100, 2)) + y[:, None], y)
    groups = random.permutation(np.repeat(np.arange(18), np.arange(18) % 6 + 1))
    X = random.normal(size=(len(groups), 2))
    labels, scores = model.predict(X, groups=groups, at_most=at_most), model.predict_log_proba(X)
    for group in range(18):
        assert_array_equal(
            labels[groups == group], best_labelling(scores[groups == group], at_most)
        )
    assert (labels != model.predict(X)).any() == (at_most < 6)


@pytest.mark.parametrize("scattered", [False, True])
def test_groups_may_span_partitions(digits, client, monkeypatch, tmp_path, scattered):
    monkeypatch.setattr("bigsubspace.engine.data.partitions.SMALLEST_PARTITION_BYTES", 1)
    X, y = digits
    model, rows = bs.LDA().fit(X, y), np.arange(len(X))
    groups = np.char.add("cell", (rows % 97 if scattered else rows // 19).astype(str))
    stored = bs.write_dataset(tmp_path / "d", X, cell=groups)
    lazy = model.predict(da.from_array(X, 100), groups=stored.cell, at_most=2)
    assert lazy.npartitions > 4
    labels = lazy.compute()
    assert max(np.bincount(labels[groups == group]).max() for group in set(groups)) == 2
    assert_array_equal(labels, model.predict(X, groups=groups, at_most=2))
    assert_array_equal(labels, model.predict(stored.images, groups=groups, at_most=2))


def test_bad_groups_are_refused(digits):
    X, y = digits
    model = bs.LDA().fit(X, y)
    for options, message in [
        ({"groups": y}, "go together"),
        ({"at_most": 2}, "go together"),
        ({"groups": y, "at_most": 0}, "whole number from 1"),
        ({"groups": y[1:], "at_most": 2}, "one group for each image"),
        ({"groups": np.where(y == 3, np.nan, y), "at_most": 2}, "group of row 3 is missing"),
    ]:
        with pytest.raises(InputError, match=message):
            model.predict(X, **options)
    with pytest.raises(InputError, match="The group 0 has 100,000 images"):
        model.predict(da.zeros((100_000, 8, 8), dtype="u1"), groups=[0] * 100_000, at_most=10_000)

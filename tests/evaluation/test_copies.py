"""Identical images, and frames of one file, on the two sides of a split."""

import dask
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image

import bigsubspace as bs
from bigsubspace.engine.data.sources import Source
from bigsubspace.engine.data.tables import Table
from bigsubspace.evaluation.splitting import copies
from tests.evaluation.test_folds import fold_numbers

NEAREST = {"subspaces": "pca", "classifiers": "knn", "dimensions": 10}


@pytest.fixture(scope="module")
def twice():
    rng = np.random.default_rng(0)
    order = rng.permutation(400) % 200
    return rng.integers(0, 256, (200, 6, 5), np.uint8)[order], order % 2, order


def folds_of(tmp_path, *data, **options):
    result = bs.compare(*data, predictions=tmp_path / "p.csv", force=True, **NEAREST, **options)
    return result, pd.read_csv(tmp_path / "p.csv").fold


@settings(max_examples=25)
@given(
    dtype=st.sampled_from(["u1", "u2", "f4", "f8", "?"]),
    width=st.integers(1, 9),
    held=st.sampled_from([16, 2**21]),
    partition=st.integers(40, 2000),
)
def test_copies_are_the_rows_that_numpy_finds_equal(dtype, width, held, partition):
    rng = np.random.default_rng(width)
    rows = rng.integers(0, 2, (150, width)).astype(dtype)
    if rows.dtype.kind == "f":
        rows *= rng.choice([-1, 1], rows.shape)  # Zeros of either sign are equal.
    with (
        dask.config.set({"bigsubspace.partition-size": partition}),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(copies, "HASHES_HELD", held)
        ties = copies.identical_images(Table.of(Source(np.asfortranarray(rows))))
    first = [next(at for at in range(150) if (rows[at] == row).all()) for row in rows]
    assert_array_equal(ties.leaders_of(np.arange(150)), first)


def test_copies_share_a_fold_and_count_once(twice, tmp_path):
    images, labels, originals = twice
    with dask.config.set({"bigsubspace.partition-size": "2kB"}):
        result, folds = folds_of(tmp_path, images, labels)
    assert (folds.groupby(originals).nunique() == 1).all()
    assert_array_equal(pd.crosstab(folds, labels), 40)
    assert_array_equal(folds, folds_of(tmp_path, images, labels)[1])
    assert result.selected_lower < 0.5 < result.selected_upper
    assert (result.units, result.overlap) == (200, 0)


def test_data_without_copies_keeps_its_folds(digits, tmp_path):
    assert_array_equal(
        folds_of(tmp_path, *digits, random_state=3)[1], fold_numbers(digits[1], 5, seed=3)
    )


def test_groups_that_share_an_image_share_a_fold(twice, tmp_path):
    images, labels, originals = twice
    groups = np.where(np.arange(400) < 200, originals // 4, 100 + originals // 2)
    result, folds = folds_of(tmp_path, images, labels, groups=groups)
    assert all((folds.groupby(x).nunique() == 1).all() for x in (originals, groups))
    assert (folds.nunique(), result.overlap) == (5, 0)


def test_an_image_that_is_in_every_group_is_counted_since_it_cannot_be_parted(tmp_path):
    images, groups = np.random.default_rng(0).random((200, 12)), np.arange(200) // 10
    images[::10] = 0
    result, folds = folds_of(tmp_path, images, np.arange(200) % 2, groups=groups)
    assert (folds.nunique(), result.overlap) == (5, 20)


@pytest.mark.parametrize("split", ["loo", "test", "column"])
def test_overlap_in_other_splits_is_in_the_headline(twice, split):
    images, labels, originals = (values[:150] for values in twice)
    halves = np.arange(150) % 2
    options, expected = {
        "loo": ({"cv": "loo"}, pd.Series(originals).duplicated(keep=False).sum()),
        "test": (
            {"test": (twice[0][150:], twice[1][150:])},
            np.isin(twice[2][150:], originals).sum(),
        ),
        "column": ({"cv": halves}, 2 * len(np.intersect1d(originals[::2], originals[1::2]))),
    }[split]
    result = bs.compare(images, labels, **NEAREST, **options)
    assert result.overlap == expected > 0
    assert f"{expected} of the test images have an identical image" in bs.summary(result).headline


def films(tmp_path, files):
    rng = np.random.default_rng(0)
    for number in range(files):
        frames = rng.integers(0, 240, (6, 5)) + rng.integers(0, 8, (6, 6, 5))
        first, *rest = map(Image.fromarray, frames.astype(np.uint8))
        (folder := tmp_path / "films" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        first.save(folder / f"{number}.tif", save_all=True, append_images=rest)
    return bs.ingest(tmp_path / "films", tmp_path / "x.zarr", frames="all")


def test_frames_of_one_file_share_a_fold(tmp_path):
    stored = films(tmp_path, 30)
    for dataset in (stored, stored.isel(sample=slice(3, None))):
        result, folds = folds_of(tmp_path, dataset.images / 255, dataset.label)
        assert (folds.groupby(dataset.path.values).nunique() == 1).all()
        assert (result.units, result.overlap) == (30, 0)
        assert result.selected_lower < 0.5
    assert bs.compare(stored.images, stored.label, cv="loo", **NEAREST).overlap == 180


def test_with_a_file_for_each_class_frames_are_parted_and_it_is_said(tmp_path):
    stored = films(tmp_path, 2)
    result = bs.compare(stored.images, stored.label, cv=2, subspaces="pca", dimensions=2)
    assert (result.accuracy.max(), result.overlap) == (1, 12)

"""Models and results come back with the types that they were saved with."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from bigsubspace.errors import InputError, StoreError
from bigsubspace.storage.dataset import describe, verify
from bigsubspace.storage.serialize import load_arrays, load_tree, save_arrays, save_tree

DTYPES = st.sampled_from(["?", "u1", ">i4", "f2", "f8", "c16", "U3", "S3", "M8[ns]", "m8[D]"])
LEAVES = st.one_of(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    DTYPES.map(np.dtype).flatmap(arrays.from_dtype),
    arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=20, max_dims=2)),
    st.lists(st.text() | st.integers()).map(lambda items: np.array(items, object)),
)
TREES = st.recursive(
    LEAVES,
    lambda trees: st.lists(trees) | st.lists(trees).map(tuple) | st.dictionaries(st.text(), trees),
    max_leaves=12,
)


def assert_same(loaded, saved):
    assert type(loaded) is type(saved)
    if isinstance(saved, dict):
        assert_same(list(loaded.items()), list(saved.items()))
    elif isinstance(saved, list | tuple):
        for pair in zip(loaded, saved, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(loaded, saved, strict=True)


@given(TREES)
def test_any_tree_comes_back(tmp_path_factory, tree):
    folder = tmp_path_factory.mktemp("tree")
    save_tree(folder, "model", tree)
    assert_same(load_tree(folder, "model"), tree)


@pytest.fixture
def model(tmp_path):
    tree = {
        "components_": np.random.default_rng(0).normal(size=(90, 2000)).T,
        "classes_": np.arange(30).astype(str),
        "names": np.array(["a", "é"] * 20, object),
        "days": np.arange(30).astype("M8[D]"),
        "priors": {1: 0.5, "float": "nan"},
    }
    save_tree(tmp_path / "m", "model", tree)
    assert_same(load_tree(tmp_path / "m", "model"), tree)
    return tmp_path / "m"


def test_a_model_is_described_and_verified(model):
    assert describe(model)["arrays"]["0-components_"]["shape"] == [2000, 90]
    assert verify(model) == 7
    with pytest.raises(InputError, match="holds a model, where a result is needed"):
        load_arrays(model, "result")


@pytest.mark.parametrize("name", ["zarr.json", "0-components_/c.1.0"])
def test_a_model_cut_short_says_so(model, name):
    (model / name).write_bytes((model / name).read_bytes()[:-40])
    with pytest.raises(StoreError, match="cut short"):
        load_tree(model, "model")


def test_a_newer_model_says_so(model):
    text = (model / "zarr.json").read_text()
    (model / "zarr.json").write_text(text.replace('"format_version": 2', '"format_version": 7'))
    with pytest.raises(StoreError, match=r"newer format \(version 7\)"):
        load_tree(model, "model")


def test_nothing_is_pickled(tmp_path):
    with pytest.raises(InputError, match="rule is a function"):
        save_tree(tmp_path / "m", "model", {"rule": lambda: 0})
    assert not list(tmp_path.iterdir())


def test_a_result_comes_back_and_opens_in_plain_xarray(tmp_path):
    result = xr.Dataset(
        {
            "accuracy": (("subspace", "k"), [[0.5, np.nan], [0.0, 1.0]], {"level": np.float32(2)}),
            "reason": (("subspace", "k"), np.array([["", "singular"], ["", ""]], object)),
            "mistakes": (("mistake", "k"), np.zeros((0, 2), int)),
            "tested": 400,
        },
        {"subspace": ["pca", "lda"], "k": [1, 2], "linear": ("subspace", [False, True])},
        {"shape": (2, 3), "r": float("nan"), "settings": {"cv": 5}},
    )
    save_arrays(tmp_path / "r", "result", result)
    loaded = load_arrays(tmp_path / "r", "result")
    xr.testing.assert_identical(loaded, result)
    assert loaded.dtypes == result.dtypes
    plain = xr.open_zarr(tmp_path / "r")
    assert set(plain.coords) == set(result.coords)
    for name in result.variables:
        np.testing.assert_equal(plain[name].values.tolist(), result[name].values.tolist())

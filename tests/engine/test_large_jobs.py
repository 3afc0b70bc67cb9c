"""Many classes and large images: what fits, what the model depends on, and what is shared."""

import re

import dask.array as da
import numpy as np
import pytest
from dask.utils import parse_bytes
from distributed import get_task_stream
from numpy.testing import assert_allclose, assert_array_equal

import bigsubspace as bs
from bigsubspace.core.linalg.eigen import leading_eigenpairs
from bigsubspace.errors import ResourceError
from tests import oracles
from tests.engine.conftest import GIB, unreadable
from tests.oracles import blobs, flat

GB = 10**9


def labels_of(n, c, singles=0):
    """Of c classes, of which some have one image."""
    return np.concatenate([np.arange(c), np.arange(n - c) % (c - singles)])


@pytest.mark.parametrize("on_workers", [False, True])
@pytest.mark.parametrize("work", [bs.compare, bs.LDA()], ids=["compare", "fit"])
@pytest.mark.parametrize(
    ("shape", "dtype", "classes", "inner"),
    [
        ((13_233, 250, 250), "uint8", (5_749, 4_069), 500),
        ((202_599, 218, 178), "uint8", (10_177, 0), 500),
        ((1_280_000, 768), "float32", (1_000, 0), None),
        ((30_000, 128, 128), "uint8", (10, 0), None),
        ((12_000, 200, 200), "uint8", (300, 0), None),
    ],
)
def test_default_jobs_fit_in_8_gb(allow, shape, dtype, classes, inner, work, on_workers):
    limit = 8 * (GB if inner or shape[1] == 768 else GIB)  # The last two are at exact LDA's edge.
    allow(limit, limit, on_workers, workers=1 + on_workers, threads=2 - on_workers)
    plan = bs.plan(work, unreadable(shape, dtype), labels_of(shape[0], *classes))
    assert max(plan.worker_memory, plan.client_memory) < 0.8 * limit
    assert plan.pca_components == inner
    assert ("Fisherfaces" if inner else "LDA is exact") in str(plan)


@pytest.mark.parametrize("side", [64, 132])
def test_memory_never_changes_the_model(allow, side):
    images, labels, found = unreadable((14_000, side, side)), np.arange(14_000) % 10, []
    for memory in (0.8, 1.5, 4, 16, 200):
        allow(int(memory * GB), int(memory * GB))
        for work in (bs.LDA(), bs.compare):
            try:
                found.append(bs.plan(work, images, labels).pca_components)
            except ResourceError:
                found.append("refused")
    assert found[0] == "refused"
    assert set(found) == {"refused", None if side == 64 else 500}


def test_a_chosen_route_keeps_lda_exact_at_any_size(allow):
    allow(200 * GB, 200 * GB)
    data = unreadable((20_000, 150, 150)), np.arange(20_000) % 10
    assert bs.plan(bs.LDA(solver="covariance"), *data).pca_components is None


def follow(remedy, allow, shape, options):
    """The arguments of the job once a remedy has been taken at its word."""
    number = [int(x.replace(",", "")) for x in re.findall(r"\d[\d,]*", remedy)]
    if remedy.startswith("give"):
        given = dict(re.findall(r"(this process|each worker) ([\d.]+ .iB)", remedy))
        sizes = (parse_bytes(given.get(x, "2GiB")) for x in ("each worker", "this process"))
        allow(*sizes)
    elif remedy.startswith("resize"):
        shape = (shape[0], *number)
    elif remedy.startswith("use solver"):
        options = options | {"solver": "auto"}
    elif remedy.startswith("use cv=10"):
        options = options | {"cv": 10}
    elif remedy.startswith("use the centroid"):
        options = options | {"classifiers": "centroid"}
    elif remedy.startswith("set pca_components"):
        options = options | {"subspaces": {"pca": "pca", "lda": bs.LDA(pca_components=number[0])}}
    else:
        assert remedy.startswith("ask for fewer dimensions")
        options = options | {"dimensions": range(1, number[0] + 1)}
    return shape, options


@pytest.mark.parametrize(
    ("shape", "classes", "options", "expected"),
    [
        ((30_000, 110, 110), 10, {}, "resize"),
        ((300, 200, 200), 10, {"solver": "covariance"}, "solver='auto'"),
        ((400_000, 28, 28), 10, {"cv": "loo"}, "cv=10"),
        ((1_500_000, 20, 20), 10, {"classifiers": "knn"}, "centroid"),
        ((600_000, 20, 20), 3_000, {"dimensions": range(1, 151)}, "fewer dimensions"),
        ((40_000, 100, 100), 10, {"dimensions": 5}, "pca_components"),
    ],
)
def test_every_remedy_works(allow, shape, classes, options, expected):
    labels = np.arange(shape[0]) % classes
    allow(2 * GIB, 2 * GIB)
    with pytest.raises(ResourceError, match=expected) as refusal:
        bs.plan(bs.compare, unreadable(shape), labels, **options)
    for remedy in str(refusal.value).partition("To make it fit: ")[2].split("; or "):
        allow(2 * GIB, 2 * GIB)
        smaller, changed = follow(remedy, allow, shape, options)
        assert bs.plan(bs.compare, unreadable(smaller), labels, **changed).n_images == shape[0]


def test_a_wide_batch_is_not_told_to_set_what_is_set(allow):
    allow(2 * GIB, 2 * GIB)
    with pytest.raises(ResourceError, match="call fit on a lazy array") as refusal:
        bs.PCA(5).partial_fit(unreadable((100, 200, 200)))
    assert "solver" not in str(refusal.value)


@pytest.mark.parametrize("cv", [np.arange(400) % 4, "loo"], ids=["folds", "loo"])
def test_default_dimensions_reach_the_model_that_fit_makes(cv):
    images, labels = blobs(400, 70, 56, apart=0.6)
    labels[:6] = np.arange(100, 106)  # Each is missing from one training set.
    if isinstance(cv, str):
        images, labels = images[:200], labels[:200]
    result = bs.compare(images, labels, cv=cv, classifiers=["centroid", "knn"])
    full = len(set(labels)) - 1
    assert result.dimension.values.tolist() == [*range(1, 51), full]
    right = 0
    for train, test in oracles.splits_of(np.arange(200) if isinstance(cv, str) else cv):
        scores = flat(images) @ oracles.lda(flat(images[train]), labels[train])[1].T
        found = oracles.classify(scores[train], labels[train], scores[test], "centroid")
        right += (found == labels[test]).sum()
    assert_array_equal(result.correct.sel(dimension=full), [[np.nan] * 2, [right, np.nan]])


@pytest.mark.parametrize("solver", ["gram", "krylov"])
def test_folds_share_their_passes_and_equal_the_oracle(solver):
    images, labels = blobs(240, 400, 4)
    folds, reads = np.arange(240) % 6, []
    lazy = da.from_array(images).map_blocks(lambda x: reads.append(1) or x, meta=images[:0])
    subspaces = {"lda": bs.LDA(pca_components=20, tol=1e-6), "pca": bs.PCA(tol=1e-6)}
    options = {"classifiers": "centroid", "dimensions": 3, "solver": solver}
    result = bs.compare(lazy, labels, cv=folds, subspaces=subspaces, **options)
    assert len(reads) <= 14, "one fold alone takes more than five"
    for name, extra in [("lda", {"pca_components": 20}), ("pca", {})]:
        splits = oracles.splits_of(folds)
        tested, found = oracles.refit(flat(images), labels, splits, name, "centroid", 3, **extra)
        assert result.correct.loc[name].item() == sum(np.hstack(found) == labels[np.hstack(tested)])


@pytest.mark.parametrize(("solver", "inner"), [("covariance", None), ("gram", None), ("gram", 10)])
def test_the_workers_solve_the_folds(client, monkeypatch, solver, inner):
    monkeypatch.setattr("bigsubspace.engine.routes.gram.SENT_ORDERS", range(1000))
    images, labels = blobs(300, 80, 4)
    options = {"subspaces": {"lda": bs.LDA(pca_components=inner)}, "solver": solver, "cv": 4}
    with get_task_stream(client) as stream:
        found = bs.compare(da.from_array(images, chunks=(100, -1)), labels, **options)
    solved = [task["worker"] for task in stream.data if "solve" in str(task["key"])]
    assert len(solved) == 4
    assert_array_equal(found.correct, bs.compare(images, labels, **options).correct)


@pytest.mark.parametrize("kind", ["low rank", "repeated", "steep", "huge", "zero"])
def test_awkward_large_matrices(kind):
    rng = np.random.default_rng(0)
    values = {
        "low rank": np.r_[9, 5, 2, np.zeros(1097)],
        "repeated": np.r_[np.full(40, 3.0), 1 / np.arange(1, 1061)],
        "steep": 0.3 ** np.arange(1100),
        "huge": 1e200 / np.arange(1, 1101),
        "zero": np.zeros(1100),
    }[kind]
    mirror = np.eye(1100) - 2 * np.outer(u := rng.standard_normal(1100), u) / (u @ u)
    matrix = (mirror * values) @ mirror
    found, vectors = leading_eigenpairs(matrix, 50)
    assert_allclose(found, values[:50], rtol=1e-11, atol=1e-13 * values[0])
    assert_allclose(vectors @ vectors.T, np.eye(50), atol=1e-12)
    assert_allclose(vectors @ matrix, found[:, None] * vectors, atol=1e-11 * values[0])

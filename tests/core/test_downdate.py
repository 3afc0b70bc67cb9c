"""The rank-one downdate against the dense eigensolver, and against PCA fitted afresh."""

import numpy as np
import pytest

from bigsubspace.core.linalg import downdate
from bigsubspace.core.linalg.downdate import downdated_axes
from bigsubspace.core.subspaces.pca import PCAMethod

SPECTRA = {
    "decaying": lambda rng, r: 1 / np.arange(1, r + 1) ** 1.5,
    "graded": lambda rng, r: np.logspace(0, -20, r),
    "clustered": lambda rng, r: 1 + rng.random(r) * 10.0 ** rng.integers(-15, 0, r),
    "repeated": lambda rng, r: rng.integers(1, 6, r).astype(float),
    "flat tail": lambda rng, r: np.maximum(np.linspace(2, 0, r), 1),
    "huge": lambda rng, r: 1e150 * rng.random(r),
    "tiny": lambda rng, r: 1e-150 * rng.random(r),
}
# Each gives z / sqrt(eigenvalues / weight). At unit length the change removes a direction.
CHANGES = {
    "small": lambda rng, unit: 0.1 * unit,
    "rank loss": lambda rng, unit: unit,
    "indefinite": lambda rng, unit: 30 * unit,
    "sparse": lambda rng, unit: unit * rng.choice([0, 1e-14, 1e-8, 1], len(unit)),
    "one axis": lambda rng, unit: np.eye(len(unit))[0],
    "none": lambda rng, unit: 0 * unit,
}


def assert_leading_eigenpairs(eigenvalues, z, weight, k):
    values, vectors = downdated_axes(eigenvalues, z, weight, k)
    matrix = np.diag(eigenvalues) - weight * np.outer(z, z)
    tolerance = 1e-12 * (eigenvalues[0] + weight * z @ z)
    assert vectors.shape == (len(z), k)
    expected = np.linalg.eigvalsh(matrix)[::-1][:k]
    np.testing.assert_allclose(values, expected, rtol=0, atol=tolerance / 100)
    np.testing.assert_allclose(matrix @ vectors, vectors * values, rtol=0, atol=tolerance)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(k), rtol=0, atol=1e-12)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_eigenpairs_equal_the_dense_solver(spectrum, change):
    rng = np.random.default_rng(0)
    for r, k in [(1, 1), (2, 2), (31, 31), (60, 1), (60, 20), (120, 116), (120, 120)]:
        eigenvalues = np.sort(SPECTRA[spectrum](rng, r))[::-1]
        direction = rng.normal(size=r)
        z = CHANGES[change](rng, direction / np.linalg.norm(direction)) * np.sqrt(eigenvalues / 1.1)
        assert_leading_eigenpairs(eigenvalues, z, 1.1, k)


@pytest.mark.parametrize("k", [10, 48])
def test_leaving_an_image_out_equals_a_new_fit_and_needs_no_dense_solver(monkeypatch, k):
    n = 50
    images = np.random.default_rng(0).normal(size=(n, 80)) / np.arange(1, 81)
    left, singular, axes = np.linalg.svd(images - images.mean(axis=0), full_matrices=False)
    monkeypatch.delattr(np.linalg, "eigh")
    for held, scores in enumerate((left * singular)[:, :-1]):
        values, vectors = downdated_axes(singular[:-1] ** 2, scores, n / (n - 1), k)
        rest = np.delete(images, held, axis=0)
        _, expected, expected_axes = np.linalg.svd(rest - rest.mean(axis=0), full_matrices=False)
        np.testing.assert_allclose(values, expected[:k] ** 2, rtol=1e-9)
        cosines = expected_axes[:k] @ axes[:-1].T @ vectors
        np.testing.assert_allclose(np.abs(cosines), np.eye(k), atol=1e-9)


@pytest.mark.parametrize(("root_error", "axis_error"), [(1e-8, 0), (0, 1e-8), (0, np.nan)])
def test_a_bad_solution_falls_back_to_the_dense_solver(monkeypatch, root_error, axis_error):
    solve = downdate._first_roots

    def spoiled(*arguments):
        roots, axes = solve(*arguments)
        roots[3] += root_error
        axes[3] += axis_error * axes[4]
        return roots, axes

    monkeypatch.setattr(downdate, "_first_roots", spoiled)
    assert_leading_eigenpairs(np.linspace(2, 1, 40), np.full(40, 0.1), 1.0, 10)


def test_a_downdate_does_not_depend_on_where_the_scores_lie_in_memory():
    scores = np.linalg.svd(np.random.default_rng(0).standard_normal((90, 40)), False)[0]
    scores = scores * np.arange(40, 0, -1)
    shifted = np.zeros(scores.nbytes + 1, np.uint8)[1:].view(float).reshape(scores.shape)
    shifted[...] = scores
    found = [PCAMethod(3).without_each(x, np.zeros(90), 1, 40)(7) for x in (scores, shifted)]
    np.testing.assert_array_equal(found[0].components, found[1].components)

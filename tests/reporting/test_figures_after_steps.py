"""Figures of subspaces that see the images through steps."""

import numpy as np
import pytest
from sklearn import decomposition

import bigsubspace as bs
from bigsubspace.errors import InputError
from examples.custom_subspace import MaximumMargin

KEEP = np.arange(120).reshape(12, 10) % 7 > 0


@pytest.fixture(scope="module")
def data(make_images):
    return make_images(3, 20, (12, 10))


def pictures(ax):
    return np.array([image.get_array() for image in ax.images])


def same_picture(shown, values):
    return np.corrcoef(shown.ravel(), values.ravel())[0, 1] > 0.995


@pytest.mark.parametrize("steps", [["lighting"], ["mask"], ["lighting", "mask"]], ids=str)
def test_what_is_shown_is_of_the_pixels_after_the_steps(data, written, new_ax, tmp_path, steps):
    images, labels = data
    keep = KEEP if "mask" in steps else np.ones_like(KEEP)
    after = bs.Lighting().transform(images) if "lighting" in steps else images
    if steps == ["mask"]:
        images = np.where(KEEP, images, np.nan)
    rows = after[:, keep].astype(float)
    rows = (rows - rows.mean(axis=1, keepdims=True)) / rows.std(axis=1, keepdims=True)
    oracle = decomposition.PCA(4, svd_solver="full").fit(rows[:45])
    pca = bs.PCA(
        4, preprocess=[bs.Mask(KEEP) if x == "mask" else x for x in steps], standardize=True
    )
    folds = np.where(np.arange(60) < 45, -1, 0)
    result = bs.compare(images, labels, subspaces={"pca": pca}, dimensions=4, cv=folds)
    bs.save_result(result, tmp_path / "result.zarr")
    result = bs.open_result(tmp_path / "result.zarr")

    page = written(result, images=images, labels=labels)
    shown = page.figure("Before and after").pictures
    assert len(shown) == 4 + 4 * len(steps)
    assert same_picture(shown[1][keep], images[15][keep])
    assert same_picture(shown[-3], after[15] * keep)
    expected = bs.normality(oracle.transform(rows), labels)
    skewness = [float(row[4]) for row in page.figure("Normality").rows[1:]]
    np.testing.assert_allclose(skewness, expected.skewness, atol=0.051)

    rebuilt = oracle.inverse_transform(oracle.transform(rows[:1]))[0]
    for source in (result, pca.fit(images[:45])):
        basis = pictures(bs.plot.basis_images(source, ax=new_ax()))
        np.testing.assert_allclose(basis[:, keep], oracle.components_, atol=1e-5)
        assert not basis[:, ~keep].any()
        ax = bs.plot.reconstructions(source, images[:1], dimensions=4, ax=new_ax())
        np.testing.assert_allclose(pictures(ax)[:, keep], [rebuilt, rows[0]], atol=1e-4)


def test_features_are_never_drawn_as_basis_images(data, written, new_ax):
    images, labels = data
    gabor = bs.Gabor(filters=2, cells=6)
    subspaces = {"gabor": bs.LinearSubspace(MaximumMargin(), preprocess=gabor), "pca": "pca"}
    result = bs.compare(images, labels, subspaces=subspaces, dimensions=2, cv=2)
    page = written(result, images=images, labels=labels)
    assert [title for title in page.titles if "gabor" in title and " + " not in title] == []
    assert "Basis images of pca." in page.titles
    assert "no basis images of gabor" in page
    assert "Scores in gabor are left out" in page
    assert "not an image" in page.figure("Before and after Gabor").caption

    # Three rows and two columns of cells, each with four features in a square.
    mosaic = gabor.transform(images[:1]).reshape(3, 2, 2, 2).swapaxes(1, 2).reshape(6, 4)
    model = bs.PCA(2, preprocess=gabor).fit(images)
    for source in (result, model):
        ax = bs.plot.steps(source, images[:1], ax=new_ax())
        without_lines = np.delete(np.delete(ax.images[1].get_array(), [2, 5], 0), 2, 1)
        np.testing.assert_array_equal(without_lines, mosaic)
        assert len(bs.plot.cumulative_variance(source, ax=new_ax()).lines[0].get_ydata()) >= 2
        with pytest.raises(InputError, match="components are not images"):
            bs.plot.basis_images(source, ax=new_ax())
        with pytest.raises(InputError, match="components are not images"):
            bs.plot.reconstructions(source, images, ax=new_ax())


def test_nothing_is_projected_through_a_function_that_the_result_lacks(data, written, new_ax):
    images, labels = np.where(KEEP, data[0], np.nan), data[1]
    steps = [bs.Mask(KEEP), np.sqrt]
    result = bs.compare(images, labels, subspaces="pca", dimensions=2, preprocess=steps, cv=2)
    page = written(result, images=images, labels=labels)
    assert not [x for x in page.titles if x.startswith(("Scores", "Recons", "Normal", "Before"))]
    assert "could not keep the steps of pca" in page
    with pytest.raises(InputError, match="Pass a fitted model"):
        bs.plot.reconstructions(result, images, ax=new_ax())
    ax = bs.plot.steps(bs.PCA(2, preprocess=steps).fit(images), images[:1], ax=new_ax())
    np.testing.assert_allclose(pictures(ax)[2], np.sqrt(data[0][0] * KEEP, dtype=float))

"""Arrays that a cluster holds in memory are input like any other."""

import gc

import dask.array as da
import numpy as np
import pytest
from distributed import wait
from sklearn.decomposition import PCA

import bigsubspace as bs
from bigsubspace.errors import ClusterError


@pytest.fixture(scope="module")
def images(digits):
    return digits[0][:300] / 16


def persisted(values, chunks):
    return (da.from_array(values, chunks) + 0).persist()


@pytest.mark.parametrize("solver", ["covariance", "gram"])
@pytest.mark.parametrize("chunks", [100, (150, 4, 8)], ids=["whole images", "split images"])
def test_a_fit(client, images, solver, chunks):
    found = bs.PCA(3, solver=solver).fit(persisted(images, chunks))

    expected = PCA(3, svd_solver="full").fit(images.reshape(300, -1))
    np.testing.assert_allclose(found.explained_variance_, expected.explained_variance_, rtol=1e-9)


def test_a_comparison_with_persisted_labels(client, images, digits):
    labels = digits[1][:300]

    found = bs.compare(persisted(images, 100), persisted(labels, 70), dimensions=[5], cv=2)

    expected = bs.compare(images, labels, dimensions=[5], cv=2)
    np.testing.assert_array_equal(found.accuracy, expected.accuracy)


def test_an_array_that_the_cluster_has_dropped(client, images):
    held = persisted(images, 100)
    client.cancel(held)

    with pytest.raises(ClusterError, match="Make the array again"):
        bs.PCA(3).fit(held)


def test_a_lazy_result_keeps_its_persisted_input_alive(client, images):
    model, held = bs.PCA(3).fit(images), persisted(images, 100)
    wait(held)

    scores = model.transform(held)
    del held
    gc.collect()
    client.submit(int, pure=False).result()  # The scheduler has now heard of any release.

    np.testing.assert_allclose(scores.compute(), model.transform(images), atol=1e-12)

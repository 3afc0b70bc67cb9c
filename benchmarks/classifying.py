"""Predicting and searching."""

import numpy as np

from benchmarks import inputs, references
from benchmarks.fitting import UNLIKE, path_of
from benchmarks.harness import job


def pca_and_qda(package):
    rows, labels = inputs.fashion()
    if package == "bigsubspace":
        from bigsubspace import PCA, GaussianML, SubspaceClassifier

        return SubspaceClassifier(PCA(50), GaussianML()).fit(rows, labels)
    from sklearn.decomposition import PCA
    from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
    from sklearn.pipeline import make_pipeline

    return make_pipeline(PCA(50), QuadraticDiscriminantAnalysis()).fit(rows.astype("f4"), labels)


def first_images(n):
    import zarr

    return zarr.open_array(path_of("million") / "images", mode="r")[:n].reshape(n, -1)


def prediction_check():
    def reference():
        rows, labels = inputs.fashion()
        axes = references.principal_axes(rows)[1]
        known, tested = (references.projected(x, axes) for x in (rows, first_images(200_000)))
        return references.predictions(known, labels, tested)[1]

    true = inputs.kept("predictions", reference)
    return lambda found: np.mean(found != true[: len(found)])


many = job("predict", "Predict 200,000 x 784, PCA(50) and QDA", UNLIKE, tolerance=0)(
    prediction_check
)
one = job("predict-one", "Predict one image", UNLIKE, tolerance=0)(prediction_check)


@many.contender("scikit-learn", "sklearn", 200_000, target=3.2)
@one.contender("scikit-learn", "sklearn", 1, target=1)
@many.contender("bigsubspace", "bigsubspace", 200_000)
@one.contender("bigsubspace", "bigsubspace", 1)
def predict(package, n):
    model, rows = pca_and_qda(package), first_images(n)
    dtype = rows.dtype if package == "bigsubspace" else "f4"
    yield lambda: model.predict(rows.astype(dtype, copy=False))


def scores():
    """Fashion-MNIST's 50 principal scores, in the single precision that faiss takes."""
    from sklearn.decomposition import PCA

    rows, labels = inputs.fashion()
    every = inputs.kept("scores", lambda: PCA(50).fit_transform(rows).astype("f4"))
    return every[:60_000], labels[:60_000], every[60_000:]


@job("neighbours", "Exact 1-NN, 10,000 against 60,000 x 50", UNLIKE, tolerance=0, dtype="float32")
def neighbours():
    from scipy.spatial.distance import cdist

    train, labels, test = scores()
    nearest = inputs.kept(
        "nearest", lambda: np.hstack([cdist(some, train).argmin(1) for some in np.split(test, 100)])
    )
    return lambda found: np.mean(found != labels[nearest])


@neighbours.contender("bigsubspace")
def our_neighbours():
    from bigsubspace import KNeighbors

    train, labels, test = scores()
    yield lambda: KNeighbors().fit(train, labels).predict(test)


@neighbours.contender("faiss, flat", target=1)
def faiss_neighbours():
    import faiss

    train, labels, test = scores()

    def search():
        index = faiss.IndexFlatL2(50)
        index.add(train)
        return labels[index.search(test, 1)[1][:, 0]]

    yield search

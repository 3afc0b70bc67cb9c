"""Comparing subspaces, rules and dimensions, by five folds and by leave-one-out."""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np

from benchmarks import inputs
from benchmarks.fitting import UNLIKE
from benchmarks.harness import cluster, job, note
from benchmarks.references import K, fold_accuracies

ACCURACY = "worst error of a fold's accuracy"
FOLDS, EVERY_K = (5, "folds"), range(1, K + 1)
# LDA of the large images works inside so many principal components, by our default.
INSIDE, MOST_PASSES = 500, 12
# Leave-one-out is checked on the first so many images, at every k.
CHECKED = 4


def five_folds(labels):
    """Stratified, and the same for every contender."""
    return np.argsort(np.argsort(labels, kind="stable")) % 5


def accuracy_check(name, data, dimensions, folds=5, **lda):
    """For answers by (fold, subspace, rule, dimension). The first so many `folds` are checked."""

    def reference():
        rows, labels = data()
        tests = [five_folds(labels) == fold for fold in range(folds)]
        return [fold_accuracies(rows, labels, test, dimensions, **lda) for test in tests]

    true = inputs.kept(f"{name}-accuracies", reference)
    return lambda found: abs(found[:folds] - true[: len(found)]).max()


def at_dimensions(result, dimensions):
    """Our answer from a result. For a dimension beyond LDA's last, it is that of the last."""
    last = {"pca": K, "lda": result.sizes["label"] - 1}
    by_subspace = [
        result.fold_accuracy.sel(subspace=name, dimension=np.minimum(dimensions, most)).values
        for name, most in last.items()
    ]
    return np.moveaxis(by_subspace, -1, 0)


def loop_over_folds(rows, labels, count, dimensions, solver="eigen", inside=None):
    """scikit-learn's best, as a function to time, over the first `count` folds: in float32, with
    one fit of each subspace a fold for every k and rule. If LDA is `inside` a PCA, the same PCA
    serves both subspaces. The rows are in memory, so no fixed cost is scaled up with a fold's."""
    from sklearn.decomposition import PCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
    from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis as QDA
    from sklearn.neighbors import NearestCentroid

    def scores(subspace, train, tested, known):
        return subspace.fit_transform(train, known), subspace.transform(tested)

    def accuracies(train, tested, known, truth):
        kept = np.minimum(dimensions, train.shape[1])
        found = {
            k: [rule.fit(train[:, :k], known).predict(tested[:, :k]) for rule in rules]
            for k in set(kept)
        }
        return np.mean([found[k] == truth for k in kept], axis=-1).T

    def one_fold(test):
        known, pixels = labels[~test], [rows[x].astype("f4", copy=False) for x in (~test, test)]
        principal = scores(PCA(inside or K, copy=not inside, random_state=0), *pixels, known)
        lda = LDA(solver=solver, n_components=min(K, labels.max()))
        linear = scores(lda, *(principal if inside else pixels), known)
        return [accuracies(*pair, known, labels[test]) for pair in (principal, linear)]

    folds, rules = five_folds(labels), [NearestCentroid(), QDA(tol=0)]
    return lambda: np.array([one_fold(folds == fold) for fold in range(count)])


@job("folds", "Five folds, 2 subspaces, 2 rules, k to 50; 70,000 x 784", ACCURACY, tolerance=1e-9)
def folds():
    inputs.store("fashion", None)
    return accuracy_check("folds", inputs.fashion, EVERY_K, shrunk=False)


@folds.contender("bigsubspace, threads", False, slow=True)
@folds.contender("bigsubspace, 2 workers", True)
def our_folds(on_workers):
    from bigsubspace import LDA, PCA, compare, open_dataset

    subspaces, cv = {"pca": PCA(), "lda": LDA(shrinkage=0)}, five_folds(inputs.fashion()[1])

    def work():
        dataset = open_dataset(inputs.store("fashion", None))
        result = compare(dataset.images, dataset.label, subspaces=subspaces, cv=cv)
        return at_dimensions(result, EVERY_K)

    with cluster() if on_workers else nullcontext():
        yield work


@folds.contender("scikit-learn loop that reuses each fit", target=30, parts=FOLDS)
def sklearn_folds(count):
    yield loop_over_folds(*inputs.fashion(), count, EVERY_K)


def large_store():
    return inputs.store("compared", 22_000, (132, 132))


def large_images():
    import zarr

    return inputs.load(large_store()), zarr.open_array(large_store() / "label", mode="r")[:]


# The last of 500 components lie close together, so no two solvers keep quite the same ones.
@job("folds-large", "Default `compare` of 22,000 of 132 x 132", ACCURACY, tolerance=5e-3)
def folds_large():
    large_store()
    return accuracy_check("folds-large", large_images, [K], folds=1, inside=INSIDE)


@folds_large.contender(f"bigsubspace, every k to {K}, from Zarr")
def our_large_folds():
    """On threads, so that every chunk that is read can be counted here."""
    from bigsubspace import compare, open_dataset
    from bigsubspace.storage.arrays import ShardedArray

    dataset, read, sizes = open_dataset(large_store()), ShardedArray.read_chunks, []
    cv = five_folds(dataset.label.values)

    def counted(array, chunks, out):
        sizes.append(out.nbytes * (array.name == "images"))
        read(array, chunks, out)

    def work():
        sizes.clear()
        return at_dimensions(compare(dataset.images, dataset.label, cv=cv), [K])

    with patch.object(ShardedArray, "read_chunks", counted):
        yield work
    # Chunks are read whole, so a pass reads a little more than the pixels.
    note("passes", round(sum(sizes) / dataset.images.nbytes), most=MOST_PASSES)


@folds_large.contender(f"scikit-learn, k = {K} alone", target=2, parts=FOLDS)
def sklearn_large_folds(count):
    yield loop_over_folds(*large_images(), count, [K], inside=INSIDE)


def faces(n):
    """Two classes, as in the face study."""
    rows = inputs.kept(f"faces-{n}", lambda: inputs.varied(n, (360, 260))[0].reshape(n, -1))
    # The same garments are drawn, whatever the shape.
    return rows, inputs.kept(f"faces-{n}-labels", lambda: inputs.varied(n)[1] % 2)


def rotated(rows):
    """The n coordinates of each of n rows, which have all the distances of the pixels."""
    rows = rows - rows.mean(axis=0)
    values, vectors = np.linalg.eigh(rows @ rows.T)
    return vectors * np.sqrt(values.clip(0))


def loop_over_images(points, labels, most, count):
    """Whether each of the first `count` images is right when left out, by (k, image)."""
    from sklearn.decomposition import PCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA

    right = np.empty((most, count))
    for row in range(count):
        others, pca = np.arange(len(points)) != row, PCA(most, svd_solver="full")
        scores, own = pca.fit_transform(points[others]), pca.transform(points[[row]])
        for k in range(1, most + 1):
            predicted = LDA().fit(scores[:, :k], labels[others]).predict(own[:, :k])
            right[k - 1, row] = predicted[0] == labels[row]
    return right


def loo_job(name, n, most):
    @job(name, f"Leave-one-out, PCA refitted, k to {most}; {n:,} x 93,600", UNLIKE, tolerance=0)
    def this():
        rows, labels = faces(n)
        true = inputs.kept(name, lambda: loop_over_images(rotated(rows), labels, most, CHECKED))
        return lambda found: np.mean(found[:, :CHECKED] != true[:, : found.shape[1]])

    @this.contender("bigsubspace")
    def ours():
        from bigsubspace import compare

        data = faces(n)
        options = {"subspaces": "pca", "classifiers": "linear", "dimensions": range(1, most + 1)}
        yield lambda: compare(*data, cv="loo", **options).fold_accuracy.values[0, 0]

    return this


loo = loo_job("loo", 200, 195)
loo_job("loo-2000", 2000, 100)


@loo.contender(
    "scikit-learn loop, rotated once", target=450, parts=(200, "folds"), most_parts=CHECKED
)
def sklearn_loo(count):
    """Its one rotation is not timed, since that would be scaled up with the folds."""
    import sklearn.decomposition  # noqa: F401

    rows, labels = faces(200)
    points = rotated(rows).astype("f4")
    yield lambda: loop_over_images(points, labels, 195, count)

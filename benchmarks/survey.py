"""``python -m benchmarks.survey``: every call, through every kind of input, at untuned sizes.

Each cell is how many times as fast we are as scikit-learn in float32. Its time includes the cast
and, where we read a store, loading that store with zarr-python.
Each time is the better of two runs.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import dask
import dask.array as da
import numpy as np
import zarr
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import bigsubspace as bs
from benchmarks import inputs
from benchmarks.harness import cluster, restart_unhindered

K = 30
THREE_FOLDS = {"subspaces": "pca", "classifiers": "linear", "dimensions": [K], "cv": 3}


def collections():
    """A name, the images, their labels, and the images in a chunk."""
    images, labels = inputs.varied(100_000, (100, 10))
    yield "100,000 of 100 x 10", images, labels, None
    order = np.argsort(labels, kind="stable")
    yield "the same, sorted by class", images[order], labels[order], None
    yield "the same, 2 classes", images, labels % 2, None
    yield (
        "the same, 1,000 classes",
        images,
        labels.astype(int) * 100 + np.arange(100_000) % 100,
        None,
    )
    yield "the same, chunks of 50", images, labels, 50
    yield "the same, one chunk", images, labels, 100_000
    yield "the same, uint16", images.astype("u2") * 257, labels, None
    images, labels = inputs.varied(20_000, (64, 64))
    yield "20,000 of 64 x 64", images, labels, None
    images, labels = inputs.varied(30_000, (32, 96))
    yield "30,000 of 32 x 32 x 3", images.reshape(-1, 32, 32, 3), labels, None
    images, labels = inputs.varied(1_500, (112, 92))
    yield "1,500 of 112 x 92", images, labels, None


def seconds(call):
    times = []
    while len(times) < 2 and sum(times) < 3:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def peer_times(images, labels):
    def rows():
        return images.reshape(len(images), -1).astype("f4")

    model = make_pipeline(PCA(K), LinearDiscriminantAnalysis()).fit(rows(), labels)
    lda = LinearDiscriminantAnalysis(
        solver="lsqr" if images[0].size < len(images) and labels.max() < 100 else "svd"
    )
    return [
        seconds(lambda: PCA(K, copy=False).fit(rows())),
        seconds(lambda: lda.fit(rows(), labels)),
        seconds(lambda: model[0].transform(rows())),
        seconds(lambda: model.predict(rows())),
        seconds(lambda: cross_val_score(model, rows(), labels, cv=3)),
    ]


def our_times(model, images, labels):
    return [
        seconds(lambda: bs.PCA(K).fit(images)),
        seconds(lambda: bs.LDA().fit(images, labels)),
        seconds(lambda: np.asarray(model.transform(images))),
        seconds(lambda: np.asarray(model.predict(images))),
        seconds(lambda: bs.compare(images, labels, **THREE_FOLDS)),
    ]


def main(only, folder):
    columns = ["NumPy", "Dask", "Zarr", "xarray", "xarray, 2 workers"]
    print("Each cell: PCA fit / LDA fit / transform / predict / compare\n")
    print(f"| images | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    with cluster() as client:
        for name, images, labels, chunk in collections():
            if only not in name:
                continue
            with dask.config.set(scheduler="threads"):
                stored = bs.write_dataset(
                    folder / "x", images, label=labels, chunks=chunk, force=True
                )
            rows = (chunk or stored.images.data.chunksize[0], *images.shape[1:])
            kinds = [
                (images, labels, "threads"),
                (da.from_array(images, rows, name=False), labels, "threads"),
                (
                    zarr.create_array(folder / "z", data=images, chunks=rows, overwrite=True),
                    labels,
                    "threads",
                ),
                (stored.images, stored.label, "threads"),
                (stored.images, stored.label, client),
            ]
            peer, cells = np.array(peer_times(images, labels)), [name]
            model = bs.SubspaceClassifier(bs.PCA(K), "linear").fit(images, labels)
            plain, ours = (
                seconds(lambda path=path: zarr.open_array(folder / path)[:])
                for path in ("z", "x/images")
            )
            for (*data, scheduler), loading in zip(kinds, [0, 0, plain, ours, ours], strict=True):
                with dask.config.set(scheduler=scheduler):
                    ratios = (peer + loading) / our_times(model, *data)
                cells.append(
                    " / ".join(
                        f"{ratio:.0f}" if ratio > 9.5 else f"{ratio:.1f}" for ratio in ratios
                    )
                )
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    restart_unhindered()
    with TemporaryDirectory() as scratch:
        main(" ".join(sys.argv[1:]), Path(scratch))

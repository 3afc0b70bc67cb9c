"""The benchmarks' images, all made from Fashion-MNIST, and their float64 references.

They are made once, in benchmarks/data or the folder that BIGSUBSPACE_BENCH_DATA names.
"""

import gzip
import os
from functools import cache
from pathlib import Path

import numpy as np

FASHION = Path("/usr/share/datasets/fashion-mnist")
DATA = Path(os.environ.get("BIGSUBSPACE_BENCH_DATA", Path(__file__).parent / "data"))


@cache
def fashion():
    """The 60,000 training images then the 10,000 test images, as rows, and their labels."""

    def read(kind, header):
        files = [FASHION / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k")]
        raw = b"".join(gzip.decompress(file.read_bytes())[header:] for file in files)
        return np.frombuffer(raw, np.uint8).copy()

    return read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8)


def varied(n, shape=(28, 28), seed=0):
    """Garments drawn at random, dimmed and shifted; enlarged and given grain if the shape asks."""
    from scipy.ndimage import zoom

    rng = np.random.default_rng(seed)
    images, labels = fashion()
    chosen = rng.integers(len(images), size=n)
    down, across = (zoom(np.eye(28, dtype="f4"), (side / 28, 1), order=1) for side in shape)
    made = np.empty((n, *shape), np.uint8)
    step = max(1, min(500, 2**20 // (shape[0] * shape[1])))
    for start in range(0, n, step):
        some = images[chosen[start : start + step]].reshape(-1, 28, 28)
        some = some * rng.uniform(0.7, 1, (len(some), 1, 1)).astype("f4")
        if shape != (28, 28):
            some = down @ some @ across.T
            some += 6 * rng.standard_normal(some.shape, np.float32)
        shift = [rng.integers(-(side // 28), side // 28 + 1) for side in shape]
        made[start : start + step] = np.roll(some, shift, (1, 2)).clip(0, 255)
    return made, labels[chosen]


def store(name, n, shape=(28, 28), dtype="uint8"):
    """The path of a dataset of `varied` images, or of Fashion-MNIST itself if `n` is None."""
    path = DATA / f"{name}.zarr"
    if not path.exists():
        import bigsubspace as bs

        images, labels = fashion() if n is None else varied(n, shape)
        if dtype == "float32":
            images = images / np.float32(255)
        bs.write_dataset(path, images.reshape(-1, *shape), label=labels)
    return path


def load(path):
    """A store's images as rows in memory, read as a peer would read them."""
    import zarr

    images = zarr.open_array(path / "images", mode="r")[:]
    return images.reshape(len(images), -1)


def kept(name, make):
    """An array that is computed on the first run only."""
    path = DATA / f"{name}.npy"
    if not path.exists():
        DATA.mkdir(parents=True, exist_ok=True)
        np.save(path, make())
    return np.load(path)


def standardized(rows):
    rows -= rows.mean(axis=1, keepdims=True)
    rows /= rows.std(axis=1, keepdims=True)
    return rows


def true_variances(rows, standardize=False):
    """The 50 largest, by two passes in float64 that share no code with bigsubspace."""
    from scipy.sparse.linalg import eigsh

    def blocks():
        for start in range(0, len(rows), 5000):
            block = rows[start : start + 5000].astype(float)
            yield standardized(block) if standardize else block

    mean = sum(block.sum(axis=0) for block in blocks()) / len(rows)
    if len(rows) < rows.shape[1]:
        return np.linalg.svd(rows - mean, compute_uv=False)[:50] ** 2 / (len(rows) - 1)
    scatter = np.zeros((rows.shape[1],) * 2)
    for block in blocks():
        block -= mean
        scatter += block.T @ block
    return np.sort(eigsh(scatter, 50, return_eigenvectors=False))[::-1] / (len(rows) - 1)

"""The benchmarks' images, all made from Fashion-MNIST, and a place to keep references.

They are made once, in benchmarks/data or the folder that BIGSUBSPACE_BENCH_DATA names.
"""

import gzip
import os
from functools import cache
from pathlib import Path

import numpy as np

FASHION = Path("/usr/share/datasets/fashion-mnist")
DATA = Path(os.environ.get("BIGSUBSPACE_BENCH_DATA", Path(__file__).parent / "data")).absolute()


@cache
def fashion():
    """The 60,000 training images then the 10,000 test images, as rows, and their labels."""

    def read(kind, header):
        files = [FASHION / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k")]
        raw = b"".join(gzip.decompress(file.read_bytes())[header:] for file in files)
        return np.frombuffer(raw, np.uint8).copy()

    return read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8)


def enlarged(images, shape, rng):
    """Float32 images of 28 x 28, stretched to that shape and given grain."""
    from scipy.ndimage import zoom

    down, across = (zoom(np.eye(28, dtype="f4"), (side / 28, 1), order=1) for side in shape)
    return down @ images @ across.T + 6 * rng.standard_normal((len(images), *shape), np.float32)


def varied(n, shape=(28, 28), seed=0):
    """Garments drawn at random, dimmed and shifted; enlarged and given grain if the shape asks."""
    rng = np.random.default_rng(seed)
    images, labels = fashion()
    chosen = rng.integers(len(images), size=n)
    made = np.empty((n, *shape), np.uint8)
    step = max(1, min(500, 2**20 // (shape[0] * shape[1])))
    for start in range(0, n, step):
        some = images[chosen[start : start + step]].reshape(-1, 28, 28)
        some = some * rng.uniform(0.7, 1, (len(some), 1, 1)).astype("f4")
        if shape != (28, 28):
            some = enlarged(some, shape, rng)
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
        np.save(partial := path.with_suffix(".partial.npy"), make())
        partial.rename(path)
    return np.load(path)


def standardized(rows):
    rows -= rows.mean(axis=1, keepdims=True)
    rows /= rows.std(axis=1, keepdims=True)
    return rows

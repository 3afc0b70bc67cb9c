"""One large file of 256 x 256 frames of 12 bits, ingested, beside reading it with its library.

BIGSUBSPACE_BENCH_STACK_GB sets the size of the pixels, which is 5 GB unless it says otherwise.
"""

import os
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import inputs
from benchmarks.harness import cluster, job

GIGABYTES = float(os.environ.get("BIGSUBSPACE_BENCH_STACK_GB", 5))
SHAPE, BATCH = (256, 256), 250
FRAMES = BATCH * round(GIGABYTES * 1e9 / (BATCH * 2 * SHAPE[0] * SHAPE[1]))
ERROR = "largest difference in the last frames"
# Ingesting may take twice as long as reading, though it also compresses, checksums and writes.
TARGET = 0.5


def batch(number):
    """Garments with grain, each batch a little brighter than the last."""
    first = inputs.kept("stack-frames", lambda: inputs.varied(BATCH, SHAPE)[0])
    return first * np.uint16(12) + np.uint16(number)


def made(name, write):
    path = inputs.DATA / f"stack-{FRAMES}-{name}"
    if not path.exists():
        inputs.DATA.mkdir(parents=True, exist_ok=True)
        write(partial := path.with_suffix(".partial"))
        partial.rename(path)
    return path


def hdf5_file(name, **settings):
    import h5py

    def write(path):
        with h5py.File(path, "w") as file:
            images = file.create_dataset("images", (FRAMES, *SHAPE), "u2", **settings)
            for number, start in enumerate(range(0, FRAMES, BATCH)):
                images[start : start + BATCH] = batch(number)

    return made(name, write)


def tiff_file():
    """As ImageJ saves a stack of over 4 GB: one page, and the other frames straight after it."""
    import tifffile

    frames = (frame for number in range(FRAMES // BATCH) for frame in batch(number))
    layout = {"imagej": True, "truncate": True, "metadata": {"axes": "TYX"}}
    shape = (FRAMES, *SHAPE)
    return made(
        "imagej.tif", lambda to: tifffile.imwrite(to, frames, shape=shape, dtype="u2", **layout)
    )


FILES = {
    "hdf5": lambda: hdf5_file("plain.h5"),
    "hdf5-gzip": lambda: hdf5_file("gzip.h5", chunks=(10, *SHAPE), compression=1, shuffle=True),
    "tiff": tiff_file,
}
TITLES = {"hdf5": "an HDF5 file", "hdf5-gzip": "an HDF5 file with gzip", "tiff": "an ImageJ stack"}


def ours(kind, on_workers):
    from bigsubspace import ingest

    source, frames = FILES[kind](), "all" if kind == "tiff" else None
    with TemporaryDirectory(dir=inputs.DATA) as scratch, cluster() if on_workers else nullcontext():
        store = Path(scratch) / "x.zarr"
        yield lambda: ingest(source, store, frames=frames, force=True).images[-5:].values


def library(kind):
    import h5py
    import tifffile

    def read():
        if kind == "tiff":
            return tifffile.imread(source)[-5:].copy()
        with h5py.File(source) as file:
            return file["images"][:][-5:].copy()

    source = FILES[kind]()
    yield read


def register(kind):
    def prepare():
        FILES[kind]()
        true = batch(FRAMES // BATCH - 1)[-5:]
        return lambda found: abs(found.astype(float) - true).max()

    title = f"{GIGABYTES:g} GB from {TITLES[kind]}"
    this = job(f"ingest-{kind}", title, ERROR, tolerance=0, dtype="uint16")(prepare)
    this.contender("bigsubspace, 2 workers", kind, True)(ours)
    this.contender("bigsubspace, threads", kind, False, slow=True)(ours)
    name = "tifffile" if kind == "tiff" else "h5py"
    this.contender(f"{name}, only reading it into memory", kind, target=TARGET)(library)


for each in FILES:
    register(each)

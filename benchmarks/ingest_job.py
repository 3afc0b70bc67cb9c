"""Many small files of mixed sizes, resized to 100 x 10: `ingest` beside a plain loop.

`python benchmarks/ingest_job.py FOLDER [SCALE]` makes the files if need be, and runs each once.
"""

import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

FILES = 30_000
CLASSES = 24
SHAPE = (100, 10)
# Ten times the pixels in each file.
TENFOLD = 10**0.5


def make_files(folder: Path, count: int = FILES, scale: float = 1.0) -> Path:
    """Banded grey PNGs of 40-160 x 12-32 pixels, times `scale` on each side, in class folders."""
    rng = np.random.default_rng(0)
    for label in range(CLASSES):
        (folder / str(label)).mkdir(parents=True)
    for number in range(count):
        label = number % CLASSES
        height, width = (rng.integers((40, 12), (161, 33)) * scale).astype(int)
        bands = np.sin(np.linspace(0, 6 + label, height))[:, None] * np.hanning(width)
        pixels = 128 + 90 * bands + rng.integers(-8, 9, (height, width))
        file = folder / f"{label}/{number}.png"
        Image.fromarray(pixels.astype(np.uint8)).save(file, compress_level=1)
    return folder


def ours(folder: Path, store: Path) -> int:
    """Ingest on the active Dask scheduler, and return the number of images stored."""
    import bigsubspace as bs

    return bs.ingest(folder, store, shape=SHAPE, force=True).sizes["sample"]


def pillow_loop(folder: Path) -> np.ndarray:
    """The usual script. It does less than `ours`: it neither anti-aliases nor stores anything."""
    files = sorted(folder.glob("*/*.png"))
    images = np.empty((len(files), *SHAPE), np.uint8)
    for row, file in enumerate(files):
        with Image.open(file) as image:
            pixels = np.asarray(image.convert("L"))
        factors = np.divide(SHAPE, pixels.shape)
        ndimage.zoom(pixels, factors, images[row], order=3, mode="reflect", grid_mode=True)
    return images


if __name__ == "__main__":
    source = Path(sys.argv[1]) / "files"
    if not source.exists():
        make_files(source, scale=float(sys.argv[2]) if sys.argv[2:] else 1.0)
    for job, arguments in [(ours, [source.with_name("store.zarr")]), (pillow_loop, [])]:
        started, cpu = time.perf_counter(), time.process_time()
        job(source, *arguments)
        wall, cpu = time.perf_counter() - started, time.process_time() - cpu
        print(f"{job.__name__}: {wall:.2f} s, {cpu:.2f} s of CPU")

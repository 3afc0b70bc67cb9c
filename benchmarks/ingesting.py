"""Many small files of mixed sizes, resized to 100 x 10."""

from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import inputs
from benchmarks.harness import cluster, job

FILES, CLASSES, SHAPE = 30_000, 24, (100, 10)
ERROR = "mean difference from the loop, in grey levels"


def files(times):
    """Banded grey PNGs of 40-160 x 12-32 pixels, or so many `times` as many, in class folders."""
    from PIL import Image

    folder, rng = inputs.DATA / f"files-{times}", np.random.default_rng(0)
    for number in range(FILES if not folder.exists() else 0):
        label = number % CLASSES
        height, width = (rng.integers((40, 12), (161, 33)) * times**0.5).astype(int)
        bands = np.sin(np.linspace(0, 6 + label, height))[:, None] * np.hanning(width)
        pixels = 128 + 90 * bands + rng.integers(-8, 9, (height, width))
        file = folder / f"{label:02}/{number:05}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(file, compress_level=1)
    return folder


def loop(paths):
    """The usual script. It does less than `ingest`: it neither anti-aliases nor stores anything."""
    from PIL import Image
    from scipy import ndimage

    images = np.empty((len(paths), *SHAPE), np.uint8)
    for row, path in enumerate(paths):
        with Image.open(path) as image:
            pixels = np.asarray(image.convert("L"))
        factors = np.divide(SHAPE, pixels.shape)
        ndimage.zoom(pixels, factors, images[row], order=3, mode="reflect", grid_mode=True)
    return images[:100]


def check(times):
    true = loop(sorted(files(times).glob("*/*.png"))[:100])
    return lambda found: abs(found.astype(float) - true).mean()


# The loop does not anti-alias, so the more that an image shrinks, the more its pixels differ.
small = job("ingest", "30,000 small PNG files to 100 x 10", ERROR, tolerance=2)(lambda: check(1))
larger = job("ingest-10x", "30,000 PNG files of ten times the pixels", ERROR, tolerance=4)(
    lambda: check(10)
)


@small.contender("bigsubspace, threads", 1, False, slow=True)
@larger.contender("bigsubspace, 2 workers", 10, True)
@small.contender("bigsubspace, 2 workers", 1, True)
def ours(times, on_workers):
    from bigsubspace import ingest

    with TemporaryDirectory() as scratch, cluster() if on_workers else nullcontext():
        store = Path(scratch) / "x.zarr"
        yield lambda: ingest(files(times), store, shape=SHAPE, force=True).images[:100].values


@larger.contender("Pillow and `ndimage.zoom`", 10)
@small.contender("Pillow and `ndimage.zoom`", 1, target=2)
def pillow_loop(times):
    import scipy.ndimage  # noqa: F401

    folder = files(times)
    yield lambda: loop(sorted(folder.glob("*/*.png")))

"""Made-up collections, and a browser."""

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from bigsubspace.storage.arrays import ShardedArray

matplotlib.use("agg")


@pytest.fixture(scope="session")
def make_images():
    """Noisy copies of one random image for each class, and their class numbers."""

    def make(n_classes, each, shape, noise=60):
        random = np.random.default_rng(0)
        codes = np.tile(np.arange(n_classes), each)
        means = random.normal(128, 12, (n_classes, *shape))
        return random.normal(means[codes], noise).clip(0, 255).astype(np.uint8), codes

    return make


@pytest.fixture
def new_ax():
    return lambda: FigureCanvasAgg(Figure((8, 6), layout="constrained")).figure.add_subplot()


@pytest.fixture
def chunks_read(monkeypatch):
    """The store and number of every chunk of images that this process reads."""
    seen, read = [], ShardedArray.read_chunks

    def counting(array, chunks, out):
        if array.name == "images":
            seen.extend((array.root.name, chunk) for chunk in chunks)
        read(array, chunks, out)

    monkeypatch.setattr(ShardedArray, "read_chunks", counting)
    return seen


@pytest.fixture
def browser(chromium):
    from playwright.sync_api import sync_playwright

    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    with sync_playwright() as driver:
        started = driver.chromium.launch(
            executable_path=chromium, args=[f"--disable-{x}" for x in quiet]
        )
        yield started
        started.close()

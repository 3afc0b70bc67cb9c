"""The command line and the images that the examples share."""

import argparse
import os
from pathlib import Path

import numpy as np
import xarray as xr
from sklearn.datasets import load_digits

import bigsubspace as bs

# Where Debian's dataset-fashion-mnist puts the four IDX files.
FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def command_line(
    description: str, shape: tuple[int, int] | None = None, takes_images: bool = True
) -> argparse.Namespace:
    """The arguments of an example. `shape` is its usual size for the images of a folder."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if takes_images:
        parser.add_argument(
            "folder", nargs="?", help="your images; by default Fashion-MNIST or digits"
        )
        parser.add_argument("--label-table", help="a CSV file with a path column and label columns")
        parser.add_argument(
            "--shape", type=int, nargs=2, default=shape, metavar=("HEIGHT", "WIDTH")
        )
    parser.add_argument("--out", type=Path, default=Path("example-output"), help="a folder")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    return arguments


def open_images(arguments: argparse.Namespace, color: str = "gray") -> xr.Dataset:
    """A store of the user's folder, or else of the public images."""
    store = arguments.out / "example-images.zarr"
    if arguments.folder is None:
        return public_images(store)
    options = {"shape": arguments.shape, "label_table": arguments.label_table}
    return bs.ingest(arguments.folder, store, color=color, force=True, **options)


def public_images(store: Path) -> xr.Dataset:
    """A store of Fashion-MNIST's training images, or without them of scikit-learn's digits."""
    images = FASHION_MNIST / "train-images-idx3-ubyte.gz"
    if images.exists():
        print("Images: Fashion-MNIST (Zalando Research)")
        labels = FASHION_MNIST / "train-labels-idx1-ubyte.gz"
        return bs.ingest(images, store, label_table=labels, force=True)
    print("Images: scikit-learn's digits")
    digits = load_digits()
    labels = digits.target.astype(str)
    return bs.write_dataset(store, digits.images.astype(np.uint8), label=labels, force=True)

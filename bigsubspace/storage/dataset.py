"""Opening, describing and verifying our stores."""

import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from bigsubspace.errors import StoreError
from bigsubspace.storage.arrays import ShardedArray
from bigsubspace.storage.chosen_rows import chosen_arrays
from bigsubspace.storage.manifest import DOCUMENT, Manifest
from bigsubspace.storage.places.locations import Location, Url
from bigsubspace.storage.row_choice import RowChoice

if TYPE_CHECKING:
    import xarray as xr

DATASET = "dataset"
_VERIFYING_THREADS = 4
_FAULTS_SHOWN = 10
# The coordinate that names each image's file, where the images are frames.
FRAME_OF = "frame_of"


def open_dataset(
    url: Url,
    storage_options: Mapping[str, Any] | None = None,
    *,
    where: Mapping[str, object] | None = None,
    min_class_size: int | None = None,
    label: str | None = None,
) -> "xr.Dataset":
    """Open a dataset, or some of its rows, without reading any pixels.

    Chosen rows are read straight from the store, as the whole is, and keep its recipe. They work
    with checkpoints, and a report finds them again. Only the columns that choose are read now.

    Parameters
    ----------
    url
        A local path or an fsspec URL.
    storage_options
        Passed to fsspec, here and on the workers.
    where : dict, optional
        Keep the rows that have this value, or one of these, in each column that is a key.
    min_class_size : int, optional
        Then leave out the classes that have fewer images than this.
    label : str, optional
        The column of those classes. By default `label`, or else the only one that could be.

    Returns
    -------
    xarray.Dataset
        `images` has dims (sample, y, x[, channel]), or (sample, feature) if it was written flat,
        and `attrs["recipe"]` if it was made from image files. Other columns lie along `sample`.
        All are Dask arrays in the same blocks, and every read of them is checked. Rows chosen
        from a dataset with no `path` have one, which is their row number in it.

    Examples
    --------
    >>> import numpy as np, bigsubspace as bs
    >>> _ = bs.write_dataset("memory://sites.zarr", np.zeros((4, 8, 8)), site=list("ABCA"))
    >>> open_dataset("memory://sites.zarr", where={"site": ["A", "C"]}).path.values
    array([0, 2, 3])
    """
    location = Location.of(url, storage_options)
    if not where and min_class_size is None:
        return open_columns(location, DATASET)
    arrays = _arrays(location, Manifest.read(location, DATASET))
    return open_columns(location, DATASET, RowChoice.of(arrays, where, min_class_size, label))


def open_columns(url: Url, kind: str, choice: RowChoice | None = None) -> "xr.Dataset":
    """Open lazily any store whose arrays lie along `sample`, or a `choice` of a dataset's rows."""
    import xarray as xr

    location = Location.of(url)
    manifest = Manifest.read(location, kind)
    arrays = _arrays(location, manifest)
    leader = arrays.get("images") or min(arrays.values(), key=lambda a: a.layout.shard_rows)
    shown = arrays if choice is None else chosen_arrays(arrays, choice)
    described = {"path": {"dimension_names": ["sample"], "attributes": {}}} | manifest.arrays
    variables = {
        name: xr.Variable(
            described[name]["dimension_names"],
            array.lazy(leader.layout.shard_rows),
            described[name]["attributes"],
            {"source": array.location},
        )
        for name, array in shown.items()
    }
    attrs: dict[str, object] = {"identity": manifest.identity, "format_version": manifest.version}
    if choice is not None:
        attrs["row_choice"] = asdict(choice)
    # As a coordinate it stays with the images, through any choice of rows or change of pixels.
    has_frames = kind == DATASET and {"path", "frame"} <= arrays.keys() and FRAME_OF not in arrays
    coords = {FRAME_OF: variables["path"]} if has_frames else {}
    return xr.Dataset(variables, coords, attrs={**attrs, **(manifest.content or {})})


def describe(url: Url, storage_options: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """What a dataset, model or result holds, as JSON values, from its metadata alone.

    The keys are `location`, `kind`, `format_version`, `identity`, and `arrays`, which gives the
    `shape`, `dtype`, `chunk_rows` and `shards` of each. A dataset also has `images` (a count),
    `image_shape`, `dtype`, `columns`, `recipe`, `skipped` (path and reason of each damaged file
    left out) and `passed_over` (a count of files that are not images).
    """
    location = Location.of(url, storage_options)
    manifest = Manifest.read(location)
    arrays = _arrays(location, manifest)
    summary: dict[str, Any] = {
        "location": str(location),
        "kind": manifest.kind,
        "format_version": manifest.version,
        "identity": manifest.identity,
    }
    if manifest.kind == DATASET:
        summary |= {
            "images": arrays["images"].shape[0],
            "image_shape": list(arrays["images"].shape[1:]),
            "dtype": str(arrays["images"].dtype),
            "columns": [name for name in arrays if name != "images"],
            "recipe": manifest.arrays["images"]["attributes"].get("recipe"),
            "skipped": [],
            "passed_over": 0,
            **(manifest.content or {}),
        }
    summary["arrays"] = {
        name: {
            "shape": list(array.shape),
            "dtype": "text" if array.dtype.kind == "O" else str(array.dtype),
            "chunk_rows": array.layout.chunk_rows,
            "shards": len(array.layout.shards),
        }
        for name, array in arrays.items()
    }
    return summary


def verify(url: Url, storage_options: Mapping[str, Any] | None = None) -> int:
    """Read every byte of a dataset, model or result, and return the number of shards checked.

    Raises
    ------
    StoreError
        Names each damaged chunk, up to ten.
    """
    location = Location.of(url, storage_options)
    manifest = Manifest.read(location)
    arrays = _arrays(location, manifest).values()
    shards = [(array, shard) for array in arrays for shard in array.layout.shards]
    with ThreadPoolExecutor(_VERIFYING_THREADS) as pool:
        found = list(pool.map(lambda pair: _shard_fault(*pair), shards))
    folder = location / manifest.folder
    found += [_metadata_fault(folder / name, m) for name, m in manifest.arrays.items()]
    if faults := list(dict.fromkeys(filter(None, found))):
        more = len(faults) - _FAULTS_SHOWN
        raise StoreError("\n".join(faults[:_FAULTS_SHOWN] + [f"And {more} more."] * (more > 0)))
    return len(shards)


def _arrays(location: Location, manifest: Manifest) -> dict[str, ShardedArray]:
    return {name: ShardedArray.open(location, manifest, name) for name in manifest.arrays}


def _shard_fault(array: ShardedArray, shard: int) -> str | None:
    try:
        array.read(*array.layout.span(shard))
    except StoreError as error:
        return str(error)
    return None


def _metadata_fault(folder: Location, expected: dict[str, Any]) -> str | None:
    """We read an array's metadata from the manifest, but other Zarr readers may use its own."""
    try:
        if json.loads((folder / DOCUMENT).read() or "") == expected:
            return None
    except ValueError:
        pass
    return (
        f"{folder / DOCUMENT} is missing or differs from the store's record. Restore it from a "
        "copy or, if an append was interrupted, run that again."
    )

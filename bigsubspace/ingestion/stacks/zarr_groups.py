"""Choosing the array of images in a Zarr hierarchy: plain, xarray's, OME-Zarr or our own."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import zarr

from bigsubspace.errors import InputError, StoreError
from bigsubspace.ingestion.stacks.stack_rows import StackRows
from bigsubspace.storage.arrays import StoredArray
from bigsubspace.storage.failures import redact
from bigsubspace.storage.locations import Location
from bigsubspace.storage.values import storable
from bigsubspace.storage.zarr_store import LocationStore


def open_stack(
    location: Location, array: str | None, sample_axis: Sequence[int | str], sparse: bool
) -> tuple[StackRows, dict[str, np.ndarray], dict[str, Any]]:
    """The images, the columns that lie beside them, and the attributes of their array."""
    try:
        root = zarr.open(location.url if location.is_local else LocationStore(location), mode="r")
    except StoreError:
        raise
    except (ValueError, KeyError, TypeError, OSError) as error:
        raise InputError(f"Cannot open {location} as Zarr: {redact(str(error))}") from None
    if isinstance(root, zarr.Array):
        if array is not None:
            raise InputError(f"{location} is one array. Leave out --array.")
        rows = StackRows.of(StoredArray.of(root, sparse), location.name, _axes(root), sample_axis)
        return replace(rows, folder=location), {}, dict(root.attrs)
    path, images = _choose(location, root, array)
    folder, _, name = path.rpartition("/")
    group: Any = root[folder] if folder else root
    sparse = sparse or "image-label" in _ome(group)  # Masks are mostly background.
    axes = _ome_axes(group, name) or _axes(images)
    rows = StackRows.of(
        StoredArray.of(images, sparse), f"{location.name}/{path}", axes, sample_axis
    )
    along = [axes[axis] for axis in rows.samples] if axes else None
    columns = {
        key: storable(key, StoredArray.of(column).read(0, len(rows)))
        for key, column in sorted(_arrays(group, 0).items())
        if column.shape == (len(rows),) and _axes(column) in (None, along) and [key] != along
    }
    return replace(rows, folder=location / path), columns, dict(images.attrs)


def _choose(location: Location, root: zarr.Group, array: str | None) -> tuple[str, zarr.Array]:
    if array is None and (scales := _ome(root).get("multiscales")):
        array = scales[0]["datasets"][0]["path"]  # The full resolution.
    path = (array or "images").strip("/")
    if isinstance(found := root.get(path), zarr.Array):
        return path, found
    stacks = {key: node for key, node in sorted(_arrays(root, None).items()) if node.ndim > 1}
    if array is None and len(stacks) == 1:
        return next(iter(stacks.items()))
    listed = ", ".join(f"{key} {node.shape}" for key, node in list(stacks.items())[:10])
    problem = f"has no array {array}" if array else "does not say which array holds the images"
    raise InputError(f"{location} {problem}. Choose with --array from: {listed or 'none'}.")


def _arrays(group: zarr.Group, depth: int | None) -> dict[str, zarr.Array]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Object at .* is not recognized")  # .DS_Store and such.
        members = group.members(max_depth=depth)
    return {key: node for key, node in members if isinstance(node, zarr.Array)}


def _ome(group: zarr.Group) -> dict[str, Any]:
    attributes: dict[str, Any] = dict(group.attrs)
    return attributes.get("ome", attributes)


def _ome_axes(group: zarr.Group, name: str) -> list[str] | None:
    for scale in _ome(group).get("multiscales", []):
        if name in (level["path"] for level in scale["datasets"]):
            axes = scale.get("axes", "tczyx")  # Before version 0.3 there were always these five.
            return [axis["name"] if isinstance(axis, dict) else axis for axis in axes]
    return None


def _axes(array: zarr.Array) -> list[str] | None:
    names: Any = getattr(array.metadata, "dimension_names", None)
    names = names or array.attrs.get("_ARRAY_DIMENSIONS")
    return list(names) if names else None

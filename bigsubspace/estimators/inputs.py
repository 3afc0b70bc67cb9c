"""Checks on what users pass, and output in the same kind of array."""

import os
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d

from bigsubspace.core.depths import check_depth
from bigsubspace.engine.data.labels import Labels
from bigsubspace.engine.data.sources import Source, is_labelled, is_lazy
from bigsubspace.engine.data.tables import Table
from bigsubspace.errors import InputError
from bigsubspace.ingestion.decoders.decoded import shape_text
from bigsubspace.ingestion.storing.targets import IMAGE_DIMS


def image_source(*collections: Any) -> Source:
    """Collections of images, end to end. Whether each pixel is finite is checked as it is read."""
    source = Source(*map(_checked_images, collections))
    if len({array.shape[1:] for array in source.arrays}) > 1:
        shapes = " and ".join(shape_text(array.shape[1:]) for array in source.arrays)
        raise InputError(f"The training and test images are {shapes}. Resize them to one shape.")
    check_depth(source.arrays[0].dtype, source.arrays[-1].dtype, "training images'", strict=True)
    if len({tuple(images.columns) for images in collections if hasattr(images, "columns")}) > 1:
        raise InputError("The training and test tables differ in their columns. Order them alike.")
    return source


def _checked_images(images: Any) -> Any:
    if hasattr(images, "data_vars") or isinstance(images, str | os.PathLike):
        raise InputError(
            f"X must be an array of images, not a {type(images).__name__}. With "
            "ds = bs.open_dataset(store), pass ds.images."
        )
    if is_labelled(images) and "sample" in images.dims[1:]:
        images = images.transpose("sample", ...)
    if np.ma.is_masked(images):
        raise InputError("X has masked pixels. Fill them in or leave those images out.")
    if not is_lazy(images) and (type(images) is not np.ndarray or images.dtype.kind not in "biuf"):
        if isinstance(images, list) and images and isinstance(images[0], str | os.PathLike):
            raise InputError("X holds text, not pixels. bs.ingest makes a dataset of image files.")
        images = check_array(images, allow_nd=True, ensure_2d=False, ensure_all_finite=False)
    if len(images.shape) < 2 or images.dtype.kind not in "biuf":
        raise InputError(
            f"X must hold numbers in the shape (n, pixels) or (n, height, width[, channel]), not "
            f"{images.dtype} in {images.shape}. Reshape your data, or check that the images come "
            "first and the labels second."
        )
    (rows,) = Source(images).arrays
    if 0 in rows.shape:
        what = "sample" if rows.shape[0] == 0 else "feature"
        raise InputError(
            f"X has 0 {what}(s) (shape={rows.shape}) while a minimum of 1 is required. There are "
            "no images to work on."
        )
    return rows


def column_source(*columns: Any) -> Source:
    """Columns of labels, groups or folds, end to end."""
    return Source(*map(_checked_column, columns))


def _checked_column(values: Any) -> Any:
    if is_lazy(values):
        return values
    if hasattr(values, "data_vars") or not (array := np.asarray(values)).ndim:
        raise InputError(
            f"A column must hold a label for each image, as ds.label or ds['name'] does, and this "
            f"is a {type(values).__name__}."
        )
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        # NumPy would turn a NaN or a number among strings into text.
        return array if all(isinstance(v, str) for v in values) else np.array(values, object)
    return column_or_1d(array, warn=True) if array.shape[1:] == (1,) else array


def count_labels(table: Table, *columns: Any, at_least: int = 2) -> Labels:
    """The census of the class labels."""
    if any(column is None for column in columns):
        raise InputError("This requires y to be passed, but the target y is None. Give the labels.")
    if len({_checked_column(column).dtype.kind in "biuf" for column in columns}) > 1:
        raise InputError("Of the training and test labels, only one set is numbers. Use one type.")
    labels = Labels.count(table, column_source(*columns))
    classes = labels.classes
    if (
        classes.dtype.kind == "f"
        and not (np.isfinite(classes) & (classes == classes.round())).all()
    ):
        raise InputError(
            "Unknown label type: continuous. The labels must name classes, as whole numbers or "
            "text, and contain no NaN or infinity."
        )
    if len(classes) < at_least:
        raise InputError(
            f"Every image has the label {classes.item()!r}, which makes 1 class. Recognition "
            "needs at least 2: check which column holds the labels."
        )
    return labels


def class_priors(priors: Any, classes: np.ndarray) -> np.ndarray | None:
    """A list, a dict by label or "equal" as one probability for each class."""
    if priors is None:
        return None
    if isinstance(priors, str):
        check_choice("priors", priors, ("equal",))
        priors = np.ones(len(classes))
    elif isinstance(priors, dict):
        if odd := set(priors) ^ set(classes.tolist()):
            raise InputError(
                f"priors must have one entry for each class, but {min(odd, key=repr)!r} is in "
                "only one of priors and the labels."
            )
        priors = [priors[label] for label in classes.tolist()]
    weights = np.asarray(priors, float)
    if weights.shape != classes.shape or not (weights >= 0).all() or not 0 < weights.sum() < np.inf:
        raise InputError(
            f"priors must be {len(classes)} non-negative numbers, one for each class in sorted "
            f"order, not {priors!r}."
        )
    return weights / weights.sum()


def check_choice(name: str, value: Any, choices: Any) -> None:
    """Refuse a value that is not one of the named choices."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_count(name: str, value: Any) -> int:
    """A whole number from 1."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise InputError(f"{name} must be a whole number from 1, not {value!r}.")
    return int(value)


def check_fraction(name: str, value: Any, ends: bool = True) -> float:
    """A number between 0 and 1, with or without those `ends`."""
    if not isinstance(value, Real) or not (0 < float(value) < 1 or (ends and value in (0, 1))):
        raise InputError(f"{name} must be a number between 0 and 1, not {value!r}.")
    return float(value)


def pixel_dims(shape: tuple[int, ...]) -> tuple[str, ...]:
    """Names for the dimensions of one image."""
    return IMAGE_DIMS.get(1 + len(shape)) or tuple(f"axis_{i}" for i in range(len(shape)))


def like(images: Any, values: Any, dims: tuple[str, ...] = (), **coords: np.ndarray) -> Any:
    """One result for each image; a DataArray, with the same coordinates, if the images were."""
    if not is_labelled(images):
        return values
    sample = "sample" if "sample" in images.dims else images.dims[0]
    kept = {name: coord for name, coord in images.coords.items() if coord.dims == (sample,)}
    coords = {name: value for name, value in coords.items() if name not in kept}
    return type(images)(values, dims=(sample, *dims), coords=kept | coords)

"""Questions put to the result of a comparison, and its place in storage."""

import numpy as np
import pandas as pd
import xarray as xr
from natsort import index_natsorted

from bigsubspace.errors import InputError
from bigsubspace.evaluation.migration import migrated
from bigsubspace.evaluation.results import OTHER_POINT, POINT
from bigsubspace.evaluation.significance import mcnemar_p
from bigsubspace.storage.locations import Location, Url
from bigsubspace.storage.serialize import load_arrays, save_arrays

Point = tuple[str, str, int]


def accuracy_table(result: xr.Dataset) -> pd.DataFrame:
    """One row for each point: subspace, classifier, dimension, accuracy, lower and upper."""
    return result[["accuracy", "lower", "upper"]].to_dataframe(list(POINT)).reset_index()


def best_points(result: xr.Dataset) -> pd.DataFrame:
    """The row of `accuracy_table` at each pairing's best k, the lowest of equals; best first.

    A k that is chosen on the folds that score it makes its accuracy a little optimistic.
    """
    ranked = accuracy_table(result).dropna()
    ranked = ranked.sort_values(["accuracy", "dimension"], ascending=[False, True], kind="stable")
    return ranked.drop_duplicates(["subspace", "classifier"]).reset_index(drop=True)


def mcnemar(result: xr.Dataset, first: Point, second: Point) -> float:
    """The p-value of McNemar's exact test between two (subspace, classifier, dimension) points."""
    one, other = _at(result, first), _at(result, second)
    both = one.both_correct.sel(dict(zip(OTHER_POINT, second, strict=True))).item()
    return float(mcnemar_p(one.correct.item() - both, other.correct.item() - both))


def confusion_matrix(
    result: xr.Dataset, subspace: str, classifier: str, dimension: int
) -> pd.DataFrame:
    """Test images by true label (rows) and predicted label (columns), in natural order."""
    truth, predicted, images = confusion_cells(result, (subspace, classifier, dimension))
    labels = result.label.values
    counts = np.zeros((len(labels), len(labels)), np.int64)
    counts[truth, predicted] = images
    order = index_natsorted(labels.tolist())
    return pd.DataFrame(
        counts[np.ix_(order, order)],
        index=pd.Index(labels[order], name="true"),
        columns=pd.Index(labels[order], name="predicted"),
    )


def confusion_cells(result: xr.Dataset, point: Point) -> list[np.ndarray]:
    """The true class number, the predicted one and the count of each cell that is not empty."""
    check_defined(result, point)
    places = [result.indexes[name].get_loc(at) for name, at in zip(POINT, point, strict=True)]
    own = result.confusion_point.values == np.ravel_multi_index(places, result.accuracy.shape)
    return [result[f"confusion_{name}"].values[own] for name in ("truth", "predicted", "count")]


def check_defined(result: xr.Dataset, point: Point) -> None:
    """Refuse a point that the result lacks, or that is undefined."""
    if reason := _at(result, point).reason.item():
        raise InputError(f"{point} is undefined: {reason}.")


def save_result(result: xr.Dataset, path: Url, *, force: bool = False) -> None:
    """Write a result as Zarr, which plain xarray opens too. `force` replaces an earlier output."""
    if not isinstance(result, xr.Dataset):
        raise InputError("save_result takes the result first, and then the path.")
    save_arrays(path, "result", result, force)


def open_result(path: Url) -> xr.Dataset:
    """Read a saved result, checking every chunk."""
    result = migrated(load_arrays(path, "result"))
    result.encoding["source"] = str(Location.of(path))  # As xarray notes it of what it opens.
    return result


def _at(result: xr.Dataset, point: Point) -> xr.Dataset:
    for name, value in zip(POINT, point, strict=True):
        if value not in result.indexes[name]:
            raise InputError(f"The result has no {name} {value!r}, only {result[name].values}.")
    return result[["correct", "both_correct", "reason"]].sel(dict(zip(POINT, point, strict=True)))

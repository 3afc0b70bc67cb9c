"""``bigsubspace predict`` and ``bigsubspace transform``."""

from typing import TYPE_CHECKING, Any

import click

from bigsubspace.cli.models import column, open_images
from bigsubspace.cli.options import (
    MANY_FILES,
    cluster_options,
    dry_run_option,
    emit,
    force_option,
    json_option,
    together,
    use_processes_if,
)
from bigsubspace.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

_shared = together(
    click.argument("model"),
    click.argument("source", metavar="STORE|FOLDER|IMAGE"),
    click.argument("out", metavar="OUT.csv|OUT.zarr"),
    click.option("--skip-bad", is_flag=True, help="Leave out damaged image files, and list them."),
    cluster_options,
    dry_run_option,
    json_option,
    force_option,
)


@click.command()
@click.option("--label", metavar="COLUMN", help="Also print the accuracy against this column.")
@_shared
def predict(model: str, source: str, out: str, label: str | None, **flags: bool) -> None:
    """Label images with MODEL. Files are prepared exactly as its training images were.

    OUT has the columns path and prediction, then the store's other columns.
    """
    _apply("predict", "prediction", model, source, out, label, **flags)


@click.command()
@_shared
def transform(model: str, source: str, out: str, **flags: bool) -> None:
    """Project images into MODEL's subspace.

    OUT has the column path and the scores, then the store's other columns.
    """
    _apply("transform", "scores", model, source, out, None, **flags)


def _apply(
    method: str,
    name: str,
    saved: str,
    source: str,
    out: str,
    label: str | None,
    skip_bad: bool,
    dry_run: bool,
    as_json: bool,
    force: bool,
) -> None:
    import bigsubspace as bs
    from bigsubspace.ingestion.exports import export, export_kind
    from bigsubspace.storage.locations import Location

    model = bs.load(saved)
    if not hasattr(model, method):
        raise InputError(f"{saved} is a {type(model).__name__}, which cannot {method}.")
    kind = export_kind(out, f"{method} output", force or dry_run)
    dataset = _images_for(model, source, skip_bad and not dry_run)
    is_store = "format_version" in dataset.attrs
    if label and not is_store:
        raise InputError("Image files have no columns. To use --label, ingest them first.")
    truth = column(dataset, label, "--label") if label else None
    values = getattr(model, method)(dataset.images).data
    document: dict[str, Any] = {"images": len(values)}
    if dry_run:
        document |= {"passes": 1, "bytes_read": dataset.images.nbytes, "tasks": values.npartitions}
        emit(document, "\n".join(f"{key:<12}{value:,}" for key, value in document.items()), as_json)
        return

    right = export(out, kind, name, values, dataset, truth, force)
    skipped = [] if is_store else dataset.attrs["skipped"]
    document |= {"output": str(Location.of(out)), "skipped": skipped}
    lines = [f"Wrote the {name} of {len(values):,} image(s) to {document['output']}"]
    lines += [f"Left out {each['path']}: {each['reason']}" for each in skipped]
    if label:
        document["accuracy"] = right / len(values)
        lines.append(f"{right:,} match the column {label!r}: {document['accuracy']:.2%}")
    emit(document, "\n".join(lines), as_json)


def _images_for(model: Any, source: str, skip_bad: bool) -> "xr.Dataset":
    import numpy as np

    from bigsubspace.core.depths import check_depth
    from bigsubspace.engine.data.sources import vouch_for
    from bigsubspace.ingestion import read_images
    from bigsubspace.storage.locations import Location
    from bigsubspace.storage.manifest import read_mark

    location = Location.of(source)
    if location.is_folder() and read_mark(location):
        dataset = open_images(source)
        check_depth(np.dtype(model.pixel_type_), dataset.images.dtype, "model's", strict=True)
        return dataset
    dataset = read_images(source, model.recipe_, model.image_shape_, model.pixel_type_, skip_bad)
    vouch_for(dataset.images.data, dataset.attrs["identity"])
    use_processes_if(len(dataset.images) >= MANY_FILES)
    return dataset

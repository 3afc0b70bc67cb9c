"""``bigsubspace ingest``."""

import os
from itertools import accumulate
from typing import Any

import click

from bigsubspace.cli.info import class_facts
from bigsubspace.cli.options.shared import (
    LARGE_BYTES,
    MANY_FILES,
    cluster_options,
    emit,
    force_option,
    json_option,
    together,
    use_processes_if,
)

array_options = together(
    click.option(
        "--array", metavar="PATH", help="The images within a Zarr group or a file of arrays."
    ),
    click.option(
        "--sample-axis",
        metavar="AXIS",
        multiple=True,
        help="The name or number of an array's axis along which its images lie.",
    ),
    click.option("--sparse", is_flag=True, help="Take the absent chunks of an array for blank."),
)


@click.command()
@click.argument("source")
@click.argument("store")
@click.option(
    "--label-table",
    metavar="FILE",
    help="Text or .xlsx with a column that names the files; for an array, also labels in order.",
)
@click.option(
    "--path-column",
    metavar="NAME",
    help="The table's column of file names, or its number from 1.  [default: found from the cells]",
)
@click.option("--labelled-only", is_flag=True, help="Take only the images that the table labels.")
@click.option("--table-encoding", metavar="NAME", help="Of a table in text.  [default: utf-8]")
@click.option(
    "--label-pattern", metavar="REGEX", help="Its named groups, found in each path, are columns."
)
@click.option("--include", metavar="GLOB", multiple=True, help="Take only these files.")
@click.option("--exclude", metavar="GLOB", multiple=True, help="Leave out these files.")
@click.option("--height", type=click.IntRange(1), metavar="H", help="Resize to H rows.")
@click.option("--width", type=click.IntRange(1), metavar="W", help="Resize to W columns.")
@click.option("--align", is_flag=True, help="Turn each image's object upright, and crop to it.")
@click.option("--pad", is_flag=True, help="Keep the aspect ratio, and fill out with background.")
@click.option(
    "--color",
    type=click.Choice(["gray", "mean", "rgb", "keep"]),
    help="Grey by luma or by channel mean, RGB, or the channels as they are.  [default: gray]",
)
@click.option("--channel", type=click.IntRange(0), metavar="N", help="Take this channel alone.")
@click.option("--depth", type=click.Choice(["8", "16", "float"]), help="Rescale to this depth.")
@click.option(
    "--background",
    type=click.Choice(["white", "black"]),
    help="What shows through transparency.  [default: white]",
)
@click.option(
    "--frames",
    type=click.Choice(["single", "first", "all"]),
    help="Refuse a multi-page file, take its first frame, or take each.  [default: single]",
)
@array_options
@click.option("--skip-bad", is_flag=True, help="Leave out damaged images, and list them.")
@click.option("--append", is_flag=True, help="Add to STORE, by its own recipe.")
@cluster_options
@json_option
@force_option
def ingest(
    source: str, store: str, height: int | None, width: int | None, as_json: bool, **options: Any
) -> None:
    """Make the dataset STORE of the images in SOURCE.

    SOURCE is a folder tree, a zip or tar archive, a Zarr array, or a file or folder of arrays:
    HDF5, MATLAB, MRC, IDX, .npy or .npz. A file's label is the name of its folder, unless a table
    or a pattern gives it.
    """
    if (height is None) != (width is None):
        raise click.UsageError("Give both --height and --width, or neither.")
    import bigsubspace as bs
    from bigsubspace.storage.dataset import describe

    before = describe(store) if options["append"] else None
    counts = accumulate(len(files) for _, _, files in os.walk(source))
    is_large_file = os.path.isfile(source) and os.path.getsize(source) >= LARGE_BYTES
    use_processes_if(is_large_file or any(count >= MANY_FILES for count in counts))
    bs.ingest(source, store, shape=(height, width) if height and width else None, **options)
    document = describe(store)
    del document["arrays"]
    document["added"] = document["images"]
    document.setdefault("unlabelled", 0)
    if before:
        document["added"] -= before["images"]
        document["passed_over"] -= before["passed_over"]
        document["unlabelled"] -= before.get("unlabelled", 0)
        del document["skipped"][: len(before["skipped"])]
    facts, classes = class_facts(store, document["columns"])
    emit(document | facts, _summary(document, classes), as_json)


def _summary(document: dict[str, Any], classes: str) -> str:
    shape = " x ".join(map(str, document["image_shape"]))
    lines = [
        f"Stored {document['added']:,} image(s) of {shape}, {document['dtype']}, in "
        f"{document['location']}",
        f"Columns: {', '.join(document['columns']) or 'none'}",
        f"Classes: {classes}",
    ]
    if document["added"] != document["images"]:
        lines.append(f"It now holds {document['images']:,} images.")
    if document["passed_over"]:
        lines.append(f"Passed over {document['passed_over']:,} hidden or non-image file(s).")
    if document["unlabelled"]:
        lines.append(f"Left out {document['unlabelled']:,} image(s) that have no label.")
    lines += [f"Left out {each['path']}: {each['reason']}" for each in document["skipped"]]
    return "\n".join(lines)

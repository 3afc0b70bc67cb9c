"""``bigsubspace compare`` and ``bigsubspace demo``."""

import re
from typing import TYPE_CHECKING, Any

import click

from bigsubspace.cli.options.models import column, model_options, open_test_images
from bigsubspace.cli.options.shared import (
    CLASSIFIERS,
    SUBSPACES,
    cluster_options,
    dry_run_option,
    emit,
    force_option,
    json_option,
)
from bigsubspace.cli.options.tuning import named_estimators, variants

if TYPE_CHECKING:
    import xarray as xr

    from bigsubspace.cli.result_folder import ResultFolder

MOST_DIMENSIONS = 100_000


def _dimensions(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    sizes: list[int] = []
    for piece in text.split(","):
        match = re.fullmatch(r"\s*(\d+)\s*(?:(?:-|\.\.)\s*(\d+)\s*)?", piece)
        if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]) <= MOST_DIMENSIONS:
            raise click.BadParameter(
                f"{piece!r} is not a number from 1 or a range, as in 1-50,100."
            )
        sizes += range(int(match[1]), int(match[2] or match[1]) + 1)
    return sizes


def _cv(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    if text is None or text.lower() == "loo":
        return text and "loo"
    if not text.isdecimal():
        raise click.BadParameter(f"{text!r} is neither a number of folds nor loo.")
    return int(text)


@click.command()
@click.argument("store")
@click.argument("out")
@click.option(
    "--subspace",
    type=click.Choice(SUBSPACES, case_sensitive=False),
    multiple=True,
    default=SUBSPACES,
    help="May be repeated. Default: both.",
)
@click.option(
    "--classifier",
    type=click.Choice(CLASSIFIERS, case_sensitive=False),
    multiple=True,
    default=("centroid", "qda"),
    help="May be repeated. Default: centroid and qda.",
)
@click.option("--dimensions", metavar="1-50", callback=_dimensions, help="Such as 5,10,20-30.")
@click.option("--cv", metavar="N|loo", callback=_cv, help="Stratified folds (5), or leave-one-out.")
@click.option("--folds", metavar="COLUMN", help="Each image's fold; -1 and train always train.")
@click.option("--test", metavar="STORE", help="Train on all of STORE, and test on this one.")
@click.option("--groups", metavar="COLUMN", help="Keep the images of a group in one fold.")
@click.option("--no-refit", is_flag=True, help="Keep one PCA of all images, tested ones included.")
@click.option(
    "--metric",
    type=click.Choice(["accuracy", "balanced"], case_sensitive=False),
    default="accuracy",
    help="What picks the winner: accuracy (default), or the mean of the classes' recalls.",
)
@model_options(repeats=True)
@cluster_options
@dry_run_option
@json_option
@force_option
def compare(
    store: str,
    out: str,
    subspace: tuple[str, ...],
    classifier: tuple[str, ...],
    dimensions: list[int] | None,
    cv: int | str | None,
    folds: str | None,
    test: str | None,
    groups: str | None,
    no_refit: bool,
    metric: str,
    dry_run: bool,
    as_json: bool,
    force: bool,
    **settings: Any,
) -> None:
    """Cross-validate each subspace with each classifier in each number of dimensions.

    Writes report.html, results.csv, classes.csv, predictions.csv and results.zarr into the folder
    OUT. Repeat --preprocess, --shrinkage, --qda-shrinkage or --pca-components to compare values.
    """
    from bigsubspace.cli.result_folder import ResultFolder
    from bigsubspace.evaluation.comparison import planned_comparison

    if sum(choice is not None for choice in (cv, folds, test)) > 1:
        raise click.UsageError("Give only one of --cv, --folds and --test.")
    chosen, *_ = grid = variants(settings)
    subspaces, classifiers = named_estimators(grid, subspace, classifier)
    dataset = chosen.open(store)
    data = (dataset.images, column(dataset, chosen.label, "--label"))
    options: dict[str, Any] = {
        "subspaces": subspaces,
        "classifiers": classifiers,
        "dimensions": dimensions,
        "cv": column(dataset, folds, "--folds") if folds else 5 if cv is None else cv,
        "groups": column(dataset, groups, "--groups") if groups else None,
        "refit": not no_refit,
        "metric": metric,
        "random_state": chosen.seed,
    }
    if test:
        tested = open_test_images(test, dataset, chosen.label)
        options["test"] = (tested.images, column(tested, chosen.label, "--label"))
    if dry_run:
        plan = planned_comparison(*data, reports=True, predictions=out, **options)[1]
        emit(plan.to_dict(), str(plan), as_json)
        return
    _run(store, data, options, ResultFolder(out, force), as_json)


@click.command()
@click.argument("out", default="bigsubspace-demo")
@cluster_options
@json_option
@force_option
def demo(out: str, as_json: bool, force: bool) -> None:
    """Store scikit-learn's digits in OUT, and compare PCA with LDA on them."""
    from sklearn.datasets import load_digits

    import bigsubspace as bs
    from bigsubspace.cli.result_folder import ResultFolder

    folder = ResultFolder(out, force)
    digits = load_digits()
    images = digits.images.astype("uint8")
    store = f"{out}/digits.zarr"
    dataset = bs.write_dataset(store, images, label=digits.target, force=folder.force)
    _run(store, (dataset.images, dataset.label), {}, folder, as_json)


def _run(
    store: str,
    data: tuple["xr.DataArray", "xr.DataArray"],
    options: dict[str, Any],
    folder: "ResultFolder",
    as_json: bool,
) -> None:
    """Compare, fill the folder, and print the answer."""
    from bigsubspace.cli.compare_output import answer_of
    from bigsubspace.evaluation.comparison import comparing

    n_images = len(data[0]) + (len(options["test"][0]) if "test" in options else 0)
    target = folder.predictions_for(n_images)
    with comparing(*data, reports=True, predictions=target, **options) as (result, predictions):
        assert predictions is not None
        folder.write(result, predictions, target)
    emit(*answer_of(result, store, folder, target), as_json)

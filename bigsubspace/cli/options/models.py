"""The options that configure subspaces and classifiers, and the estimators made from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import click

from bigsubspace.cli.options.row_options import Where, min_class_size_option, where_option
from bigsubspace.cli.options.shared import LARGE_BYTES, Command, together, use_processes_if
from bigsubspace.cli.options.steps import step_options, steps_of
from bigsubspace.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

    from bigsubspace.storage.row_choice import RowChoice

# What the estimators call the settings that they know by another name.
_PARAMETERS = {"qda_shrinkage": "shrinkage", "distance": "metric"}


class _Shrinkage(click.FloatRange):
    def __init__(self) -> None:
        super().__init__(0, 1)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return "auto" if str(value).lower() == "auto" else super().convert(value, param, ctx)


def model_options(repeats: bool = False) -> Callable[[Command], Command]:
    """The options. With `repeats`, those that can be tuned may be given several times."""
    return together(
        click.option(
            "--label", default="label", metavar="COLUMN", help="The column of class labels."
        ),
        where_option,
        min_class_size_option,
        step_options(repeats),
        click.option(
            "--standardize", is_flag=True, help="Bring each image to mean 0 and variance 1."
        ),
        click.option(
            "--shrinkage",
            metavar="X",
            type=_Shrinkage(),
            multiple=repeats,
            help="LDA's r: auto (default), or 0 (textbook) to 1. Without LDA, as --qda-shrinkage.",
        ),
        click.option(
            "--qda-shrinkage",
            type=_Shrinkage(),
            multiple=repeats,
            metavar="X",
            help="Blend qda's class covariances toward the pooled one: 0 (default) to 1, or auto.",
        ),
        click.option(
            "--distance",
            type=click.Choice(["euclidean", "cosine"], case_sensitive=False),
            help="What centroid and knn measure. Default: euclidean.",
        ),
        click.option(
            "--pca-components",
            type=click.IntRange(1),
            multiple=repeats,
            metavar="K",
            help="Do LDA inside K principal components (Fisherfaces).",
        ),
        click.option(
            "--priors",
            type=click.Choice(["equal"], case_sensitive=False),
            help="For the Gaussian rules, in place of the training frequencies.",
        ),
        click.option(
            "--solver",
            type=click.Choice(["auto", "covariance", "gram", "krylov"], case_sensitive=False),
            default="auto",
            help="The route. By default the plan chooses.",
        ),
        click.option(
            "--seed",
            type=click.IntRange(0),
            default=0,
            metavar="N",
            help="For folds and the Krylov route.",
        ),
    )


@dataclass(frozen=True)
class Settings:
    """The values of `model_options`."""

    label: str = "label"
    where: Where = field(default_factory=dict)
    min_class_size: int | None = None
    preprocess: tuple[str, ...] = ()
    mask: str | None = None
    standardize: bool = False
    shrinkage: float | str | None = None
    qda_shrinkage: float | str | None = None
    distance: str | None = None
    pca_components: int | None = None
    priors: str | None = None
    solver: str = "auto"
    seed: int = 0

    def open(self, store: str) -> "xr.Dataset":
        """The rows of the store that these options choose."""
        return open_images(store, self.where, self.min_class_size, self.label)

    def estimators(
        self, subspaces: Sequence[str], classifiers: Sequence[str]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The named subspaces and classifiers, configured. An option that none takes is refused."""
        from bigsubspace.estimators.names import new_classifier, new_subspace

        if "lda" not in subspaces and None not in (self.shrinkage, self.qda_shrinkage):
            raise InputError("Without LDA, --shrinkage means --qda-shrinkage. Give one of them.")
        shared: dict[str, object]
        shared = {"standardize": self.standardize, "solver": self.solver, "random_state": self.seed}
        shared["preprocess"] = steps_of(self.preprocess, self.mask)
        spaces = {name: new_subspace(name).set_params(**shared) for name in subspaces}
        rules = {name: new_classifier(name) for name in classifiers}
        everything = spaces | rules
        for setting, takers in self.takers(subspaces, classifiers).items():
            option, parameter = f"--{setting.replace('_', '-')}", _PARAMETERS.get(setting, setting)
            if (value := getattr(self, setting)) is None:
                continue
            if not everything.keys() & set(takers):
                raise InputError(
                    f"{option} is for {' or '.join(takers)}, which is not in use here."
                )
            for name in everything.keys() & set(takers):
                everything[name].set_params(**{parameter: value})
        return spaces, rules

    @staticmethod
    def takers(subspaces: Sequence[str], classifiers: Sequence[str]) -> dict[str, list[str]]:
        """The subspaces or classifiers that each setting is for, where it is not for all."""
        return {
            "shrinkage": ["lda" if "lda" in subspaces else "qda"],
            "qda_shrinkage": ["qda"],
            "distance": ["centroid", "knn"],
            "pca_components": ["lda"],
            "priors": ["qda", "rda", "linear"] if classifiers else ["lda"],
        }


def open_images(
    store: str, where: Where | None = None, min_class_size: int | None = None, label: str = "label"
) -> "xr.Dataset":
    """A dataset or some of its rows, with worker processes to read it if it is large."""
    from bigsubspace.storage.dataset import open_dataset

    named = None if label == "label" else label
    dataset = open_dataset(store, where=where, min_class_size=min_class_size, label=named)
    if choice := _choice_of(dataset):
        small = sum(map(len, choice.without.values()))
        note = f" That leaves out {small:,} smaller class(es)." if small else ""
        click.echo(f"Using {len(dataset.images):,} of the store's images.{note}", err=True)
    use_processes_if(dataset.images.nbytes >= LARGE_BYTES)
    return dataset


def open_test_images(store: str, training: "xr.Dataset", label: str) -> "xr.Dataset":
    """A test set, less the rows and the small classes that were left out of the `training` set."""
    from bigsubspace.storage.dataset import DATASET, open_columns

    tested = open_images(store)
    if (choice := _choice_of(training)) is None:
        return tested
    name = label if label in tested else label_of(tested) or label
    small = [each for labels in choice.without.values() for each in labels]
    return open_columns(store, DATASET, replace(choice, without={name: small} if small else {}))


def _choice_of(dataset: "xr.Dataset") -> "RowChoice | None":
    from bigsubspace.storage.row_choice import RowChoice

    return RowChoice.from_json(dataset.attrs.get("row_choice"))


def label_of(dataset: "xr.Dataset") -> str | None:
    """The name of the column that is the label unless the user names another, if there is one."""
    from bigsubspace.storage.label_column import ROWS_JUDGED, label_column

    return label_column(list(map(str, dataset)), lambda name: dataset[name][:ROWS_JUDGED].values)


def column(dataset: "xr.Dataset", name: str, option: str) -> "xr.DataArray":
    """A column that the user named with `option`. `label` stands for the only one that could be."""
    from bigsubspace.storage.label_column import check_column

    if name == "label" and name not in dataset and (found := label_of(dataset)):
        click.echo(f"The labels are the column {found!r}.", err=True)
        return dataset[found]
    check_column(name, [str(each) for each in dataset.data_vars if each != "images"], option)
    return dataset[name]

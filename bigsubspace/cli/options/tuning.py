"""The grid of subspaces and classifiers that ``compare`` makes of options given more than once."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

from bigsubspace.cli.options.models import Settings

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

# The options that may be repeated, and how a value of each shows in a name.
_SHOWN = {
    "preprocess": lambda steps: ",".join(steps) or "pixels",
    "shrinkage": lambda value: f"shrinkage={value}",
    "qda_shrinkage": lambda value: f"shrinkage={value}",
    "pca_components": lambda value: f"pca={value}",
}


def variants(given: Mapping[str, Any]) -> list[Settings]:
    """The settings for each combination of the repeated options' values."""
    values = {name: dict.fromkeys(given[name]) for name in _SHOWN if given[name]}
    single = {name: value for name, value in given.items() if name not in _SHOWN}
    combinations = (dict(zip(values, each, strict=True)) for each in product(*values.values()))
    return [Settings(**single, **each) for each in combinations]


def named_estimators(
    settings: list[Settings], subspaces: Sequence[str], classifiers: Sequence[str]
) -> tuple[dict[str, "BaseEstimator"], dict[str, "BaseEstimator"]]:
    """Each distinct subspace and classifier, named as in ``lda(gabor, shrinkage=0.1)``."""
    varied = [name for name in _SHOWN if len({getattr(x, name) for x in settings}) > 1]
    takers = settings[0].takers(subspaces, classifiers) | {"preprocess": list(subspaces)}
    configured = [each.estimators(subspaces, classifiers) for each in settings]
    named: tuple[dict[str, BaseEstimator], dict[str, BaseEstimator]] = {}, {}
    for role, names in enumerate((subspaces, classifiers)):
        for name, (each, estimators) in product(names, zip(settings, configured, strict=True)):
            own = ", ".join(_SHOWN[x](getattr(each, x)) for x in varied if name in takers[x])
            named[role].setdefault(f"{name}({own})" if own else name, estimators[role][name])
    return named

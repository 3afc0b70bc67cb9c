"""Which classes a figure shows, when there are more than it could tell apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from natsort import index_natsorted

from bigsubspace.errors import InputError


@dataclass(frozen=True)
class ShownClasses:
    """Some classes, each as a group of its own, and all the others as one last group.

    Attributes
    ----------
    names : list
        The labels of the classes shown, in natural order.
    groups : ndarray of shape (c,)
        The group of every class.
    """

    names: list[Any]
    groups: np.ndarray

    @classmethod
    def of(cls, classes: np.ndarray | None, most: int, first: Any = ()) -> "ShownClasses":
        """The class numbers `first`, then others in natural order, up to `most` in all."""
        if classes is None:
            return cls([], np.zeros(1, int))
        order = index_natsorted(classes.tolist())
        chosen = set(list(dict.fromkeys([*first, *order]))[:most])
        shown = [code for code in order if code in chosen]
        groups = np.full(len(classes), len(shown))
        groups[shown] = np.arange(len(shown))
        return cls(classes[shown].tolist(), groups)

    @classmethod
    def named(cls, classes: np.ndarray | None, most: int, wanted: Any) -> "ShownClasses":
        """The labels `wanted` or, for None, the first `most`."""
        if wanted is None:
            return cls.of(classes, most)
        codes = {} if classes is None else {name: at for at, name in enumerate(classes.tolist())}
        wanted = np.atleast_1d(wanted).tolist()
        if unknown := [name for name in wanted if name not in codes]:
            raise InputError(
                f"No image has the label {unknown[0]!r}. Choose classes among the labels given, "
                f"such as {list(codes)[:3]}."
            )
        return cls.of(classes, len(set(wanted)), [codes[name] for name in wanted])

    @property
    def others(self) -> int:
        """How many classes are not shown."""
        return len(self.groups) - len(self.names)


def most_confused(truth: np.ndarray, predicted: np.ndarray, counts: np.ndarray) -> list[int]:
    """The class numbers in the cells of mistakes, from the fullest cell down."""
    order = np.argsort(-counts, kind="stable")
    pairs = np.column_stack([truth, predicted])[order[(truth != predicted)[order]]]
    return list(dict.fromkeys(pairs.ravel().tolist()))

"""Rules by which each worker finds the fold numbers of its own partition."""

from dataclasses import dataclass

import numpy as np

from bigsubspace.engine.data.labels import encode
from bigsubspace.engine.data.passes import ALWAYS_TRAIN
from bigsubspace.evaluation.tally import SparseCounts


def after(n_train: int, start: int, codes: np.ndarray) -> np.ndarray:
    """One test set: the rows that follow the first `n_train`."""
    return np.where(row_numbers(start, codes) < n_train, ALWAYS_TRAIN, 0)


def row_numbers(start: int, codes: np.ndarray) -> np.ndarray:
    """A fold for each row."""
    return np.arange(start, start + len(codes))


def look_up(
    keys: np.ndarray, folds: np.ndarray, start: int, codes: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """The fold of each value in a column."""
    return folds[encode(keys, values)]


def as_given(start: int, codes: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """A column of fold numbers, as it is."""
    return folds


@dataclass(frozen=True)
class Stratified:
    """Shuffles each class, lays the classes end to end, and deals the rows round the folds.

    A row's fold follows from its rank within its class, so no partition needs another's labels
    and the result does not depend on where the partitions are cut. `seen` counts each class
    in the rows before each of the `bounds`.
    """

    count: int
    seed: int
    bounds: np.ndarray
    seen: np.ndarray

    def __call__(self, start: int, codes: np.ndarray) -> np.ndarray:
        sizes, here = self.seen[-1], np.bincount(codes, minlength=self.seen.shape[1])
        earlier = self.seen[np.searchsorted(self.bounds, start)]
        ranks = np.empty(len(codes), np.int64)
        order = np.argsort(codes.astype(np.min_scalar_type(len(sizes))), kind="stable")
        ranks[order] = np.arange(len(codes)) + np.repeat(earlier - (here.cumsum() - here), here)
        keys = np.random.default_rng(self.seed).integers(
            2**63, size=(4, len(sizes)), dtype=np.uint64
        )
        places = (sizes.cumsum() - sizes)[codes] + _permuted(ranks, codes, sizes, keys)
        return places % self.count


def _permuted(
    ranks: np.ndarray, codes: np.ndarray, sizes: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    """A keyed permutation of ``range(size)`` for each class, evaluated at the given ranks.

    Each round is one-to-one on the numbers below the next power of two. A result that is out of
    range goes round again, which keeps the whole one-to-one on the range.
    """
    bits = np.maximum(np.frexp(sizes)[1], 4).astype(np.uint64)
    places, pending = ranks.astype(np.uint64), np.arange(len(ranks))
    while len(pending):
        values, own = places[pending], codes[pending]
        mask, half = ((np.uint64(1) << bits) - np.uint64(1))[own], (bits // 2)[own]
        for key in keys:
            values = ((values + (key >> 32)[own]) * (key | 1)[own]) & mask
            values ^= values >> half
        places[pending] = values
        pending = pending[values >= sizes[own]]
    return places.astype(np.int64)


def count_pairs(
    class_keys: np.ndarray,
    group_keys: np.ndarray,
    start: int,
    labels: np.ndarray,
    groups: np.ndarray,
) -> SparseCounts:
    """Rows by ``group * c + class``, from which whole groups are dealt to folds."""
    return SparseCounts.of(
        encode(group_keys, groups) * len(class_keys) + encode(class_keys, labels)
    )

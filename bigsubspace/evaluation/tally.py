"""Counts of right and wrong answers, which merge across partitions in bounded space.

A *point* is one pairing of a subspace and a classifier at one number of dimensions.
"""

from dataclasses import dataclass

import numpy as np

MISTAKES_KEPT = 12
MISTAKE = np.dtype([("confidence", float), ("row", int), ("truth", int), ("predicted", int)])


@dataclass(frozen=True)
class SparseCounts:
    """How often each of the sorted `keys` occurred."""

    keys: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray) -> "SparseCounts":
        """Count these non-negative integers."""
        if keys.max(initial=0) > 4 * keys.size:
            return cls(*np.unique(keys, return_counts=True))
        dense = np.bincount(keys.ravel())
        return cls(np.flatnonzero(dense), dense[dense > 0])

    def __add__(self, other: "SparseCounts") -> "SparseCounts":
        keys = np.concatenate([self.keys, other.keys])
        order = np.argsort(keys, kind="stable")  # Two sorted runs merge in linear time.
        keys, counts = keys[order], np.concatenate([self.counts, other.counts])[order]
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        return SparseCounts(keys[starts], np.add.reduceat(counts, starts))


@dataclass(frozen=True)
class Tally:
    """The outcome of every point on some test images.

    Attributes
    ----------
    both_right : ndarray of shape (points, points)
        Images that both points got right, which is all that a paired test needs.
    tested, wrong : SparseCounts
        Images by fold, and mistakes by ``fold * points + point``.
    confusion : SparseCounts
        Images by ``(point * c + truth) * c + predicted``.
    mistakes : ndarray of shape (points, MISTAKES_KEPT)
        The most confident mistakes, padded with row -1.
    """

    both_right: np.ndarray
    tested: SparseCounts
    wrong: SparseCounts
    confusion: SparseCounts
    mistakes: np.ndarray

    @classmethod
    def of(
        cls,
        predicted: np.ndarray,
        confidence: np.ndarray,
        truth: np.ndarray,
        folds: np.ndarray,
        rows: np.ndarray,
        n_classes: int,
    ) -> "Tally":
        """From verdicts of shape (points, images), for at most 2^24 images in rising `rows`."""
        points = np.arange(len(predicted))[:, None]
        wrong = predicted != truth
        right = (~wrong).astype(np.float32)
        at_point, at_image = np.nonzero(wrong)
        cells = predicted + truth.astype(np.int64) * n_classes
        cells += points * n_classes**2

        mistakes = np.full(
            (len(predicted), MISTAKES_KEPT), np.array((-np.inf, -1, -1, -1), MISTAKE)
        )
        ends = np.searchsorted(at_point, points[:, 0], side="right")
        for point, images in enumerate(np.split(at_image, ends[:-1])):
            images = images[_largest(confidence[point, images])]
            kept = mistakes[point, : len(images)]
            kept["confidence"], kept["row"] = confidence[point, images], rows[images]
            kept["truth"], kept["predicted"] = truth[images], predicted[point, images]
        return cls(
            (right @ right.T).astype(np.int64),
            SparseCounts.of(folds),
            SparseCounts.of(folds.astype(np.int64)[at_image] * len(predicted) + at_point),
            SparseCounts.of(cells),
            mistakes,
        )

    def __add__(self, other: "Tally") -> "Tally":
        both = np.concatenate([self.mistakes, other.mistakes], axis=1)
        order = np.lexsort((both["row"], -both["confidence"]))[:, :MISTAKES_KEPT]
        return Tally(
            self.both_right + other.both_right,
            self.tested + other.tested,
            self.wrong + other.wrong,
            self.confusion + other.confusion,
            np.take_along_axis(both, order, axis=1),
        )


def _largest(values: np.ndarray) -> np.ndarray:
    """Where the `MISTAKES_KEPT` largest values are, largest first and the earlier of equals."""
    bar = np.partition(values, -MISTAKES_KEPT)[-MISTAKES_KEPT] if len(values) > 64 else -np.inf
    candidates = np.flatnonzero(values >= bar)
    return candidates[np.argsort(-values[candidates], kind="stable")[:MISTAKES_KEPT]]

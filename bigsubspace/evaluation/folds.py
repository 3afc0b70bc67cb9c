"""Ways to divide rows into folds, as rules that each worker applies to its own partition."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from natsort import index_natsorted

from bigsubspace.core.tally import SparseCounts
from bigsubspace.engine.labels import FoldRule, Labels, encode
from bigsubspace.engine.passes import ALWAYS_TRAIN, UNUSED
from bigsubspace.engine.sources import Source
from bigsubspace.engine.tables import Table
from bigsubspace.errors import InputError
from bigsubspace.estimators.inputs import column_source


@dataclass(frozen=True)
class Division:
    """Disjoint test sets, numbered from 0. Each is trained on all the rows in use but its own."""

    count: int
    rule: FoldRule
    by: tuple[Source, ...] = ()


@dataclass(frozen=True)
class Folds:
    """A whole cross-validation. One whose test sets overlap takes a division for each."""

    divisions: list[Division]
    description: str
    names: np.ndarray | None = None
    leave_one_out: bool = False


def make_folds(table: Table, labels: Labels, cv: Any, groups: Any, seed: int) -> Folds:
    """The folds that `compare` was asked for."""
    if isinstance(cv, str):
        if cv != "loo":
            raise InputError(f"cv must be a number of folds or 'loo', not {cv!r}.")
        if groups is None:
            return Folds([Division(len(table), _row_numbers)], "leave-one-out", leave_one_out=True)
        return _by_column(table, groups, "group")
    if hasattr(cv, "split"):
        return _from_splitter(table, labels, cv, groups)
    if isinstance(cv, Integral):
        grouped = None if groups is None else Labels.count(table, column_source(groups), "group")
        most, what = (len(grouped.keys), "groups") if grouped else (len(table), "images")
        if not 2 <= int(cv) <= most:
            raise InputError(f"cv is {cv}, but {most:,} {what} make from 2 to {most:,} folds.")
        if grouped:
            return _whole_groups(table, labels, grouped, int(cv), seed)
        rule = _Stratified(int(cv), seed, table.bounds, labels.census.cumsum(axis=0))
        return Folds([Division(int(cv), rule)], f"{cv} stratified folds")
    if groups is not None:
        raise InputError("cv gives each image's fold already, so groups would go unused. Drop one.")
    if cv is None or np.isscalar(cv):
        raise InputError(f"cv must be a whole number, 'loo', a splitter or an array, not {cv!r}.")
    return _by_column(table, cv, "fold")


def held_out(n_train: int) -> Folds:
    """One test set: all the rows after the first `n_train`."""
    return Folds([Division(1, partial(_after, n_train))], "a separate test set")


def _after(n_train: int, start: int, codes: np.ndarray) -> np.ndarray:
    return np.where(_row_numbers(start, codes) < n_train, ALWAYS_TRAIN, 0)


def _row_numbers(start: int, codes: np.ndarray) -> np.ndarray:
    return np.arange(start, start + len(codes))


def _look_up(
    keys: np.ndarray, folds: np.ndarray, start: int, codes: np.ndarray, values: np.ndarray
) -> np.ndarray:
    return folds[encode(keys, values)]


def _as_given(start: int, codes: np.ndarray, folds: np.ndarray) -> np.ndarray:
    return folds


@dataclass(frozen=True)
class _Stratified:
    """Shuffles each class, lays the classes end to end, and deals the rows round the folds.

    A row's fold follows from its rank within its class, so no partition needs another's labels
    and the result does not depend on where the partitions are cut.
    """

    count: int
    seed: int
    bounds: np.ndarray
    seen: np.ndarray

    def __call__(self, start: int, codes: np.ndarray) -> np.ndarray:
        sizes, here = self.seen[-1], np.bincount(codes, minlength=self.seen.shape[1])
        earlier = self.seen[np.searchsorted(self.bounds, start)] - here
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


def _by_column(table: Table, values: Any, what: str) -> Folds:
    column = Labels.count(table, column_source(values), what)
    names = column.classes.tolist()
    always_trains = ("-1", "-1.0") if what == "fold" else ()
    tested = [at for at in index_natsorted(names) if str(names[at]) not in always_trains]
    if len(names) < 2:
        raise InputError(
            f"Every image is in {what} {names[0]!r}, which leaves none to train on or none to "
            f"test. Give at least two {what}s."
        )
    folds = np.full(len(names), ALWAYS_TRAIN)
    folds[tested] = np.arange(len(tested))
    division = Division(len(tested), partial(_look_up, column.keys, folds), (column.source,))
    kind = "given folds" if what == "fold" else "folds of one group each"
    return Folds([division], f"{len(tested):,} {kind}", column.classes[tested])


def _whole_groups(table: Table, labels: Labels, groups: Labels, count: int, seed: int) -> Folds:
    """Put each group, largest first, in the fold that has least of its classes."""
    pairs = partial(_count_pairs, labels.keys, groups.keys)
    cells = table.scan_sum("labels", pairs, labels.source, groups.source)
    group_of, class_of = np.divmod(cells.keys, len(labels.keys))
    edges = np.searchsorted(group_of, np.arange(len(groups.keys) + 1))
    shares = cells.counts / labels.counts[class_of]
    filled, sizes = np.zeros((len(labels.keys), count)), np.zeros(count, int)
    group_sizes, folds = groups.counts, np.empty(len(groups.keys), int)
    for group in np.lexsort((np.random.default_rng(seed).random(len(folds)), -group_sizes)):
        own = slice(edges[group], edges[group + 1])
        fold = np.lexsort((sizes, shares[own] @ filled[class_of[own]]))[0]
        folds[group] = fold
        filled[class_of[own], fold] += shares[own]
        sizes[fold] += group_sizes[group]
    division = Division(count, partial(_look_up, groups.keys, folds), (groups.source,))
    return Folds([division], f"{count} stratified folds of whole groups")


def _count_pairs(
    class_keys: np.ndarray,
    group_keys: np.ndarray,
    start: int,
    labels: np.ndarray,
    groups: np.ndarray,
) -> SparseCounts:
    return SparseCounts.of(
        encode(group_keys, groups) * len(class_keys) + encode(class_keys, labels)
    )


def _from_splitter(table: Table, labels: Labels, splitter: Any, groups: Any) -> Folds:
    n = len(table)
    codes, _ = labels.attach(table).numbers()
    splits = splitter.split(np.empty((n, 0)), codes, None if groups is None else np.asarray(groups))
    columns: list[np.ndarray] = []
    for train, test in splits:
        own = np.full(n, UNUSED, np.int32)
        own[train], own[test] = ALWAYS_TRAIN, 0
        if not len(train) or not len(test) or (own != UNUSED).sum() != len(train) + len(test):
            raise InputError(
                f"{splitter!r} gives a fold with no training rows, no test rows, or a row twice."
            )
        last = columns[-1] if columns else None
        # A split joins the last division if it uses the same rows and tests new ones.
        if (
            last is not None
            and ((last == UNUSED) == (own == UNUSED)).all()
            and last[test].max() < 0
        ):
            last[test] = last.max() + 1
        else:
            columns.append(own)
    if not columns:
        raise InputError(f"{splitter!r} gives no folds.")
    divisions = [Division(int(own.max()) + 1, _as_given, (Source(own),)) for own in columns]
    return Folds(divisions, f"{sum(d.count for d in divisions):,} folds from {splitter!r}")

"""The nearest-mean, linear and quadratic rules, for every leading number of dimensions at once.

The Cholesky factor of a leading block is the leading block of the factor. So with
z = L^-1 (y - mean), cumulative sums of z^2 and of log diag L score every k.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bigsubspace.core.linalg.lapack import dpotrf, dtrtri
from bigsubspace.core.pixels import reciprocal, tiles
from bigsubspace.core.rules.protocol import Limit, Verdicts
from bigsubspace.core.statistics import ClassScatters, Means, Scatter

# With fewer classes than this, the rows make the longer axis for NumPy to run along.
MANY_CLASSES = 64
# A linear rule that is judged in under one k of so many takes a product for each, not running sums.
FEW_DIMENSIONS = 6
IN_DOUBT = -1
NO_WHITENERS = np.empty((0, 0, 0))


@dataclass(frozen=True)
class GaussianRule:
    """Picks the class of least cost |W (y - mean)|^2 - 2 log det W - 2 log prior.

    Attributes
    ----------
    means : ndarray of shape (c, k)
    whiteners : ndarray of shape (0, k, k), (1, k, k) or (c, k, k)
        Inverse Cholesky factors W: none for the identity, one for all classes, or one each.
    priors : ndarray of shape (c,)
    limit : Limit or None
        Why the rule has fewer dimensions than it was asked for.
    precision : type
        Of a quadratic rule's products.
    """

    means: np.ndarray
    whiteners: np.ndarray
    priors: np.ndarray
    limit: Limit | None = None
    precision: type = np.float64

    def __reduce__(self) -> tuple[type, tuple]:
        # Without what is cached, which would change the key of a checkpoint.
        return type(self), (self.means, self.whiteners, self.priors, self.limit, self.precision)

    def predict(self, features: np.ndarray) -> np.ndarray:
        """The class number of each row."""
        best = np.empty(len(features), np.intp)
        for tile in self._tiles(len(features), nested=False):
            best[tile] = self._costs(features[tile]).argmin(axis=1)
        return best

    def predict_roughly(self, features: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """The class number of each row, or `IN_DOUBT` if each class's z, off by its error, could
        change it. The rounding of this rule's own `precision` is allowed for, and any overflow.
        """
        best = np.empty(len(features), np.intp)
        if self._is_quadratic:
            for tile in tiles(len(features), len(self.means), at_least=256):
                best[tile] = self._sole_candidates(features[tile], errors)
            return best
        margin = 4 * errors * np.linalg.norm(self._centres[self.priors > 0], axis=1).max()
        for tile in self._tiles(len(features), nested=False):
            costs = self._costs(features[tile])
            winners = np.arange(len(costs)), costs.argmin(axis=1)
            least, costs[winners] = costs[winners], np.inf
            best[tile] = np.where(costs.min(axis=1) - least > margin, winners[1], IN_DOUBT)
        return best

    def log_posteriors(self, features: np.ndarray) -> np.ndarray:
        """The logarithm of each class's posterior probability, of shape (rows, c)."""
        logs = np.empty((len(features), len(self.means)))
        for tile in self._tiles(len(features), nested=False):
            costs = self._costs(features[tile])
            relative = (costs.min(axis=1, keepdims=True) - costs) / 2
            logs[tile] = relative - np.log(np.exp(relative).sum(axis=1, keepdims=True))
        return logs

    def posteriors(self, features: np.ndarray) -> np.ndarray:
        """Each class's posterior probability, of shape (rows, c)."""
        return np.exp(self.log_posteriors(features))

    def leading(self, k: int) -> "GaussianRule":
        """The rule in its first k dimensions."""
        return replace(self, means=self.means[:, :k], whiteners=self.whiteners[:, :k, :k])

    def log_scores(self, features: np.ndarray) -> np.ndarray:
        """`log_posteriors`, up to a constant for each row."""
        parts = self._tiles(len(features), nested=False)
        return np.concatenate([self._costs(features[tile]) for tile in parts]) / -2

    def distances(self, features: np.ndarray) -> np.ndarray:
        """The squared Mahalanobis distance of each row from the nearest class.

        Where the classes share a covariance, each one's distance is taken relative to how far that
        class lies from the middle. Fitting pushes the training images apart more than it does
        new ones, so the new images of an outlying class fall farther from its mean.
        """
        known, least = self.priors > 0, np.empty(len(features))
        if self._is_quadratic:
            for tile in self._tiles(len(features), nested=False):
                least[tile] = self._squares(features[tile])[:, known].min(axis=1)
            return least
        centres = self._centres[known]
        lengths = np.vecdot(centres, centres)
        weights = reciprocal(lengths + lengths.mean()) if lengths.any() else 1.0
        for tile in self._tiles(len(features), nested=False):
            rows = self._whitened(features[tile])
            squares = np.vecdot(rows, rows)[:, None] - 2 * rows @ centres.T + lengths
            least[tile] = (squares * weights).min(axis=1)
        return least

    def judge(self, features: np.ndarray, truth: np.ndarray, dimensions: np.ndarray) -> Verdicts:
        """Classify in each number of dimensions. Confidence is log odds against the true class."""
        predicted = np.empty((len(dimensions), len(features)), np.intp)
        confidence = np.empty(predicted.shape)
        features = features[:, : self.means.shape[1]]
        nested = self._is_quadratic or FEW_DIMENSIONS * len(dimensions) > features.shape[1]
        for tile in self._tiles(len(features), nested):
            if nested:
                costs = self._nested_costs(features[tile], dimensions)
            else:
                costs = np.stack([self._linear_costs(features[tile], k) for k in dimensions]).mT
            least, predicted[:, tile] = _least(costs)
            confidence[:, tile] = (costs[:, truth[tile], np.arange(costs.shape[2])] - least) / 2
        return predicted, confidence

    def _sole_candidates(self, features: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """`predict_roughly` for a quadratic rule."""
        (c, k), parts = self.means.shape, self._tiles(len(features), nested=False)
        reach = np.maximum(features.max(axis=0), -features.min(axis=0)) + abs(self._origin)
        sizes = self._gains @ np.append(reach, 1)
        errors = (errors + (k + 4) * np.finfo(self.precision).eps * sizes)[:, None]
        squares = np.hstack([self._squares(features[tile]).T for tile in parts], dtype=float)
        costs = squares + self._constants[-1, :, None]
        margins = errors * (2 * np.sqrt(squares) + errors)
        could_win = ~(costs - margins > (costs + margins).min(axis=0))
        count, number = np.array([np.ones(c), np.arange(c)]) @ could_win.astype(float)
        return np.where(count == 1, number, IN_DOUBT)

    def _costs(self, features: np.ndarray) -> np.ndarray:
        """The costs in all k dimensions, up to a constant for each row."""
        if self._is_quadratic:
            return self._squares(features) + self._constants[-1]
        return self._linear_costs(features, self.means.shape[1])

    def _linear_costs(self, features: np.ndarray, k: int) -> np.ndarray:
        centres = self._centres[:, :k]
        costs = -2 * self._whitened(features)[:, :k] @ centres.T
        costs += np.vecdot(centres, centres) + self._constants[-1]
        return costs

    def _nested_costs(self, features: np.ndarray, dimensions: np.ndarray) -> np.ndarray:
        z = self._deviations(features)
        costs = _running_sums(np.square(z, out=z))
        if len(dimensions) < len(costs):
            costs = costs[dimensions - 1]
        costs += self._constants[dimensions - 1, :, None]
        return costs

    def _squares(self, features: np.ndarray) -> np.ndarray:
        z = self._deviations(features)
        return np.einsum("kcm,kcm->mc", z, z)

    def _deviations(self, features: np.ndarray) -> np.ndarray:
        """z for each dimension, class and row, laid out with the longer of the last two inside."""
        c, k = self.means.shape
        rows_inside = c < min(MANY_CLASSES, len(features))
        if self._is_quadratic:
            affine = np.ones_like(features, np.dtype(self.precision), shape=(len(features), k + 1))
            np.subtract(features, self._origin, out=affine[:, :k])
            z = self._stacked @ affine.T if rows_inside else (affine @ self._stacked.T).T
            return z.reshape(k, c, -1)
        rows, centres = np.ascontiguousarray(self._whitened(features).T), self._centres.T.copy()
        if rows_inside:
            return rows[:, None, :] - centres[:, :, None]
        return (rows[:, :, None] - centres[:, None, :]).transpose(0, 2, 1)

    def _whitened(self, features: np.ndarray) -> np.ndarray:
        centred = features - self._origin
        return centred @ self.whiteners[0].T if len(self.whiteners) else centred

    def _tiles(self, rows: int, nested: bool) -> list[slice]:
        c, k = self.means.shape
        if self._is_quadratic:
            return tiles(rows, c * k * np.dtype(self.precision).itemsize // 16, at_least=32)
        return tiles(rows, c * k // 2, at_least=2) if nested else tiles(rows, c + k, at_least=128)

    @property
    def _is_quadratic(self) -> bool:
        return len(self.whiteners) > 1

    @cached_property
    def _origin(self) -> np.ndarray:
        """A point among the data, so that products of features far from zero do not cancel."""
        return self.means[self.priors > 0].mean(axis=0)

    @cached_property
    def _centres(self) -> np.ndarray:
        return self._whitened(self.means)

    @cached_property
    def _stacked(self) -> np.ndarray:
        """Every class's map from (y - origin, 1) to z, as one matrix of k c rows."""
        shifts = self.whiteners @ (self._origin - self.means)[:, :, None]
        maps = np.concatenate([self.whiteners, shifts], axis=2)
        return maps.transpose(1, 0, 2).reshape(-1, maps.shape[2]).astype(self.precision)

    @cached_property
    def _gains(self) -> np.ndarray:
        """How far each of (y - origin, 1) moves each class's z."""
        return np.linalg.norm(
            self._stacked.reshape(*self.means.shape[::-1], -1).astype(float), axis=0
        )

    @cached_property
    def _constants(self) -> np.ndarray:
        """The terms that do not depend on y, for each k and class."""
        with np.errstate(divide="ignore"):
            constants = np.broadcast_to(-2 * np.log(self.priors), self.means.shape[::-1])
        if self._is_quadratic:
            return constants - 2 * np.log(self.whiteners.diagonal(axis1=1, axis2=2).T).cumsum(
                axis=0
            )
        return constants


def _running_sums(terms: np.ndarray) -> np.ndarray:
    """Cumulative sums along the first axis, in place. On large slices a loop beats `cumsum`."""
    if terms[0].size < 512:
        return np.cumsum(terms, axis=0, out=terms)
    for previous, current in zip(terms, terms[1:], strict=False):  # noqa: RUF007
        current += previous
    return terms


def _least(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The minimum along the middle axis, and where it first occurs."""
    least = costs.min(axis=1)
    if costs.shape[1] >= min(MANY_CLASSES, costs.shape[2]):
        return least, costs.argmin(axis=1)
    # `argmin` would make a call for every few numbers; these operations run along the rows.
    countdown = np.arange(costs.shape[1], 0, -1, dtype=np.uint8)[:, None]
    return least, costs.shape[1] - ((costs == least[:, None]) * countdown).max(axis=1)


@dataclass(frozen=True)
class GaussianMethod:
    """How to fit a `GaussianRule` with the "identity", a "pooled" or each "class" covariance.

    Priors of None are the training frequencies.
    """

    covariance: str
    priors: np.ndarray | None = None
    shrinkage: float = 0.0

    def usable(self, counts: np.ndarray, k: int) -> Limit | None:
        """The limit that these class sizes alone set, if it is below k."""
        present = np.flatnonzero(counts)
        if self.priors is not None and not self.priors[present].any():
            return Limit(0, "every class of a training set has prior 0")
        if self.covariance == "identity":
            return None
        if self.covariance == "class" and not self.shrinkage:
            code = int(present[counts[present].argmin()])
            limit = Limit(int(counts[code]) - 1, f"has {counts[code]} training sample(s)", code)
        else:
            freedom = int(counts.sum()) - len(present)
            limit = Limit(freedom, f"the training images outnumber their classes by {freedom}")
        return limit if limit.dimensions < k else None

    def statistics(self, n_classes: int, k: int) -> Means:
        """An empty accumulator of what `fit` needs."""
        kind = {"identity": Means, "pooled": Scatter, "class": ClassScatters}[self.covariance]
        return kind.empty(n_classes, k)

    def size(self, n: int, n_classes: int, k: int) -> int:
        """The bytes of that accumulator."""
        matrices = {"identity": 0, "pooled": 1, "class": n_classes}[self.covariance]
        return 8 * k * (n_classes + matrices * k)

    def fit(self, statistics: Means, dimensions: np.ndarray) -> GaussianRule:
        """The rule, in as many leading dimensions as leave every covariance regular."""
        counts, means = statistics.counts, statistics.means
        priors = counts if self.priors is None else self.priors * (counts > 0)
        priors = priors / priors.sum()
        if not isinstance(statistics, Scatter | ClassScatters):
            return GaussianRule(means, NO_WHITENERS, priors)
        covariances = self._covariances(statistics)
        # A variance this small, beside the features themselves, is left over from their rounding.
        noise = (1e-12 * abs(means[counts > 0]).max(axis=0)) ** 2
        whiteners, limit = _inverse_factors(covariances, noise)
        return GaussianRule(means[:, : whiteners.shape[1]], whiteners, priors, limit)

    def _covariances(self, statistics: Scatter | ClassScatters) -> np.ndarray:
        if isinstance(statistics, Scatter):
            return statistics.within[None] / statistics.freedom
        counts = statistics.counts
        pooled = statistics.within.sum(axis=0) / statistics.freedom
        weights = (1 - self.shrinkage) * reciprocal(counts - 1)
        covariances = statistics.within * weights[:, None, None] + self.shrinkage * pooled
        covariances[counts < 2] = pooled  # One image has no spread of its own to blend.
        return covariances


def _inverse_factors(covariances: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, Limit | None]:
    """L^-1 for the largest leading block that is regular in every one of the matrices."""
    order = k = covariances.shape[1]
    # LAPACK sees each transposed, and so leaves its lower factor in our upper triangle.
    factors, limit = np.ascontiguousarray(np.triu(covariances)), None
    for code, (factor, covariance) in enumerate(zip(factors, covariances, strict=True)):
        failed = dpotrf(b"L", k, factor, order)
        pivots = factor.diagonal()[: failed - 1 if failed else k] ** 2
        level = (1e-12 * covariance.diagonal() + noise)[: len(pivots)]
        regular = int(np.cumprod(pivots > level).sum())
        if regular < k:
            k = regular
            if len(covariances) > 1:
                limit = Limit(k, "has a singular covariance", code)
            else:
                limit = Limit(k, "the pooled covariance is singular")
        dtrtri(b"L", b"N", k, factor, order)
    return np.ascontiguousarray(factors[:, :k, :k].mT), limit

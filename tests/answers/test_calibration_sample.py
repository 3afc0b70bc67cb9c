"""The temperature, the ranks and their merging, against SciPy and plain sorting."""

from functools import reduce
from operator import add

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from bigsubspace.core.answers.calibration import SAMPLED_IMAGES, CalibrationSample
from bigsubspace.core.answers.ranking import best_classes, true_ranks


def drawn(n, c, temperature):
    """Scores, and classes drawn from their softmax at this temperature."""
    random = np.random.default_rng(c)
    logits = 3 * random.normal(size=(n, c))
    return logits * temperature, (logits + random.gumbel(size=(n, c))).argmax(axis=1)


def sample_of(scores, truth, rows=slice(None)):
    numbers = np.arange(len(truth))[rows]
    return CalibrationSample.of(scores[rows], numbers.astype(float), truth[rows], numbers)


@pytest.mark.parametrize(
    ("c", "scale", "tolerance"), [(2, 1e-12, 1e-4), (10, 1e14, 1e-4), (1000, 7.0, 1e-3)]
)
def test_the_temperature_has_the_least_log_loss_on_any_scale(c, scale, tolerance):
    scores, truth = drawn(400, c, scale)

    def loss(ratio):
        return -log_softmax(scores / (scale * ratio), axis=1)[np.arange(400), truth].mean()

    best = minimize_scalar(loss, bounds=(0.2, 5), options={"xatol": 1e-8}).x
    assert sample_of(scores, truth).fit().temperature / scale == pytest.approx(best, rel=tolerance)


def test_a_sample_is_bounded_and_does_not_depend_on_the_cuts():
    scores, truth = drawn(60_000, 3, 5.0)
    pieces = [sample_of(scores, truth, slice(at, at + 700)) for at in range(0, 60_000, 700)]
    merged = reduce(add, pieces[::-1])
    assert sum(map(len, merged.values)) <= 1.5 * SAMPLED_IMAGES
    whole, joined = sample_of(scores, truth).fit(), merged.fit()
    assert joined.temperature == whole.temperature == pytest.approx(5, rel=0.03)
    assert np.array_equal(joined.distances, whole.distances)
    assert joined.novelty(np.array([-1, 57_000, 1e9])) == pytest.approx([0, 0.95, 1], abs=0.005)


def test_no_mistake_in_a_few_images_does_not_make_for_certainty():
    scores = np.tile([0.0, -4.0], (18, 1))
    temperature = sample_of(scores, np.zeros(18, int)).fit().temperature
    assert softmax(scores[0] / temperature) == pytest.approx([19 / 20, 1 / 20])


def test_one_wild_outlier_hardly_moves_the_temperature():
    scores, truth = drawn(400, 5, 1.0)
    before = sample_of(scores, truth).fit().temperature
    scores[0, truth[0]] = -3000
    assert sample_of(scores, truth).fit().temperature == pytest.approx(before, rel=0.02)


def test_scores_that_mislead_end_in_equal_probabilities():
    scores, truth = drawn(200, 4, 1.0)
    temperature = sample_of(-scores, truth).fit().temperature
    assert softmax(scores / temperature, axis=1) == pytest.approx(0.25, abs=1e-5)


def test_images_of_a_class_that_the_rule_cannot_give_are_left_out():
    scores, truth = drawn(300, 4, 2.0)
    scores[:, 3] = -np.inf
    found, expected = (
        sample_of(scores, truth).fit(),
        sample_of(scores[:, :3], truth, truth < 3).fit(),
    )
    assert found.temperature == pytest.approx(expected.temperature)
    assert np.array_equal(found.distances, np.flatnonzero(truth < 3))
    assert sample_of(scores, truth, truth == 3).fit() is None


@pytest.mark.parametrize("count", [1, 3, 9])
def test_ranks_are_those_of_a_stable_sort(count):
    random = np.random.default_rng(0)
    scores = random.choice([-np.inf, 0, 1, 2], (200, 9))
    order = np.argsort(-scores, axis=1, kind="stable")
    assert np.array_equal(best_classes(scores, count), order[:, :count])
    assert (true_ranks(scores, order[:, count - 1]) == count - 1).all()

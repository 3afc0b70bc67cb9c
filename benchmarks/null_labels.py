"""What a comparison claims on labels without meaning: ``python -m benchmarks.null_labels``."""

import sys

import numpy as np
from sklearn.model_selection import RepeatedStratifiedKFold

import bigsubspace as bs

RUNS = 400


def images(rng, n, width, classes, **options):
    return rng.normal(size=(n, width)), rng.permutation(n) % classes, options


def groups(rng, count, size, classes):
    """Each group's images lie close together, and have one label."""
    numbers = np.arange(count * size) // size
    rows = rng.normal(size=(count, 40))[numbers] + 0.3 * rng.normal(size=(len(numbers), 40))
    return rows, (rng.permutation(count) % classes)[numbers], {"groups": numbers}


def repeated(rng):
    return images(rng, 150, 20, 2, cv=RepeatedStratifiedKFold(n_repeats=3, random_state=0))


DESIGNS = {
    "200 images, 2 classes": lambda rng: images(rng, 200, 60, 2),
    "400 images, 10 classes": lambda rng: images(rng, 400, 60, 10),
    "20 groups of 30, 2 classes": lambda rng: groups(rng, 20, 30, 2),
    "60 groups of 6, 3 classes": lambda rng: groups(rng, 60, 6, 3),
    "150 images, five folds three times": repeated,
    "200 images, and 200 to test": lambda rng: images(
        rng, 200, 30, 2, test=images(rng, 200, 30, 2)[:2]
    ),
}


def claims(design, seed):
    """The best and the selected rate over chance, and whether interval and lead hold."""
    rows, labels, options = design(np.random.default_rng(seed))
    result = bs.compare(rows, labels, random_state=seed, **options)
    chance = result.balanced_chance
    covers = result.selected_lower <= chance <= result.selected_upper
    best, selected = result.accuracy.max() - chance, result.selected_accuracy - chance
    return [float(x) for x in (best, selected, covers, result.lead_p < 0.05)]


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else RUNS
    for name, design in DESIGNS.items():
        means = 100 * np.mean([claims(design, seed) for seed in range(runs)], axis=0)
        print("| {} | {:+.1f} | {:+.1f} | {:.1f}% | {:.1f}% |".format(name, *means), flush=True)

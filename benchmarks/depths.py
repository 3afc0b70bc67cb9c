"""PCA(50) and its `transform` for pixels of each type, in memory, beside a float32 scikit-learn."""

import numpy as np

from benchmarks import inputs
from benchmarks.fitting import EXACT, ROUNDED, WORST
from benchmarks.harness import job
from benchmarks.references import K, true_variances

PEER = "scikit-learn, cast to float32"
ROWS = {"uint8": 500_000, "12-bit": 300_000, "16-bit": 300_000, "float32": 500_000}
# A `transform` is by a model of so many rows, and one row in CHECKED_STEP is checked.
TRAINING_ROWS, CHECKED_STEP = 20_000, 97


def images(kind):
    """Rows of 784 pixels. Those of 12 and 16 bits have noise in all the bits that are added."""
    made = inputs.kept("depths-uint8", lambda: inputs.varied(max(ROWS.values()))[0])
    rows = made.reshape(len(made), -1)[: ROWS[kind]]
    if not kind.endswith("-bit"):
        return rows / np.float32(255) if kind == "float32" else rows
    added = int(kind[:2]) - 8
    deep = np.random.default_rng(0).integers(2**added, size=rows.shape, dtype=np.uint16)
    deep += np.left_shift(rows, added, dtype=np.uint16)
    return deep


def type_of(kind):
    return "uint16" if kind.endswith("-bit") else kind


def our_fit(kind, standardize):
    from bigsubspace import PCA

    rows, pca = images(kind), PCA(K, standardize=standardize)
    yield lambda: (standardize, pca.fit(rows).explained_variance_)


def sklearn_fit(kind):
    """It never standardizes, so it is spared that part of our work."""
    from sklearn.decomposition import PCA

    rows, pca = images(kind), PCA(K)
    yield lambda: (False, pca.fit(rows.astype("f4", copy=False)).explained_variance_)


def fit_job(name, kind, words, tolerance, standardize=False, **targets):
    title = f"PCA(50) of {ROWS[kind]:,} x 784, {words}, in memory"

    @job(name, title, WORST, tolerance=tolerance, dtype=type_of(kind))
    def this():
        true = {
            each: inputs.kept(
                f"depths-{kind}-variances-{each}",
                lambda each=each: true_variances(images(kind), each),
            )
            for each in {False, standardize}
        }
        return lambda answer: abs(answer[1] / true[answer[0]] - 1).max()

    this.contender("bigsubspace", kind, standardize)(our_fit)
    this.contender(PEER, kind, **targets)(sklearn_fit)


fit_job("depths-12-bit", "12-bit", "of 12 bits", EXACT, target=2, avx2_target=1.2)
fit_job("depths-16-bit", "16-bit", "of all 16 bits", ROUNDED, target=1)
fit_job("depths-float32", "float32", "from 0 to 1", ROUNDED, target=1)
fit_job("depths-standardized", "uint8", "standardized against a plain fit", ROUNDED, True, target=1)


def our_transform(kind, score_dtype):
    from bigsubspace import PCA

    rows = images(kind)
    pca = PCA(K, score_dtype=score_dtype).fit(rows[:TRAINING_ROWS])
    yield lambda: (pca.mean_, pca.components_, pca.transform(rows)[::CHECKED_STEP])


def sklearn_transform(kind):
    from sklearn.decomposition import PCA

    rows = images(kind)
    pca = PCA(K).fit(rows[:TRAINING_ROWS].astype("f4"))

    def transform():
        scores = pca.transform(rows.astype("f4", copy=False))
        return pca.mean_, pca.components_, scores[::CHECKED_STEP]

    yield transform


def transform_job(kind):
    name, title = f"depths-transform-{type_of(kind)}", f"`transform` of {ROWS[kind]:,} x 784 to 50"

    @job(name, title, "worst error, over the largest score", tolerance=ROUNDED, dtype=type_of(kind))
    def this():
        checked = images(kind)[::CHECKED_STEP].astype(float)

        def error(answer):
            mean, components, scores = answer
            true = (checked - mean) @ components.T.astype(float)
            return abs(scores - true).max() / abs(true).max()

        return error

    this.contender("bigsubspace, float32 scores", kind, "float32")(our_transform)
    this.contender("bigsubspace, float64 scores", kind, "float64", tolerance=EXACT)(our_transform)
    this.contender(PEER, kind, target=1)(sklearn_transform)


for each in ("uint8", "12-bit", "float32"):
    transform_job(each)

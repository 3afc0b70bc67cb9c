"""The steps, and recognition through them."""

from functools import partial

import numpy as np

from benchmarks import inputs
from benchmarks.harness import job
from tests import step_oracles

LEVELS = "largest error in grey levels"
CHECKED, TRAINING = 8, 60_000


def scipy_lighting(image):
    from scipy.ndimage import gaussian_filter

    inner = max(0.5, np.sqrt(image.size) / 120)
    x = (image / np.float32(image.max())) ** 0.2
    x = gaussian_filter(x, inner, truncate=3) - gaussian_filter(x, 2 * inner, truncate=3)
    powers = np.maximum(np.abs(x), 1e-4) ** 0.1
    contrast = np.minimum(powers, 10**0.1 * powers.mean()).mean() ** 10
    return (128.5 + 127 * np.tanh(x / (10 * contrast))).astype("u1")


def opencv_lighting(image):
    import cv2

    def blurred(sigma):
        size = (2 * int(3 * sigma + 0.5) + 1,) * 2
        return cv2.GaussianBlur(x, size, sigma, borderType=cv2.BORDER_REFLECT)

    inner = max(0.5, np.sqrt(image.size) / 120)
    x = cv2.LUT(image, (np.arange(256, dtype="f4") / image.max()) ** 0.2)
    x = blurred(inner) - blurred(2 * inner)
    powers = cv2.pow(np.maximum(np.abs(x), 1e-4), 0.1)
    contrast = cv2.mean(np.minimum(powers, 10**0.1 * cv2.mean(powers)[0]))[0] ** 10
    return cv2.convertScaleAbs(np.tanh(x / (10 * contrast)), alpha=127, beta=128)


def library_gabor(library, shape):
    """A function of one image, which filters by that library and pools by matrix products."""
    import cv2
    from scipy import ndimage

    def filtered(plane, kernel, out=None):
        if library == "SciPy":
            return ndimage.correlate(plane, kernel, out, mode="nearest")
        return cv2.filter2D(plane, -1, kernel, out, borderType=cv2.BORDER_REPLICATE)

    def gabor(image):
        x = (image - image.min()) / image.std(dtype="f4")
        mean = filtered(x, box)
        gain = 1 / np.sqrt(filtered(x * x, box) - (1 - 0.04**2) * mean**2 + 0.02**2)
        for kernel, out in zip(bank, responses[0], strict=True):
            filtered(x, kernel, out)
        responses[0] *= gain
        np.subtract(-0.4, responses[0], out=responses[1])
        responses[0] -= 0.4
        pooled = down @ responses.clip(0, np.inf, out=responses) @ across.T
        return (128 * np.sqrt(pooled.transpose(2, 3, 0, 1)) + 0.5).clip(0, 255).astype("u1").ravel()

    bank = np.array([step_oracles.gabor_filter(n) for n in range(64)], "f4")
    box, responses = np.full((5, 5), 1 / 25, "f4"), np.empty((2, 64, *shape), "f4")
    down, across = (step_oracles.bilinear_means(np.eye(n), [6]).T.astype("f4") for n in shape)
    return gabor


def step_job(name, n, shape, twin, peers):
    """The step beside calls for each image, of which a process on each core makes its share."""

    def images():
        return inputs.kept(f"steps-{n}-{shape[0]}", lambda: inputs.varied(n, shape)[0])

    title = f"`{name}` of {n:,} of {shape[0]} x {shape[1]}"

    @job(f"{name.lower()}-{shape[0]}", title, LEVELS, tolerance=1)
    def this():
        true = np.array([twin(image) for image in images()[:CHECKED]])
        return lambda found: abs(found - true).max()

    @this.contender("bigsubspace")
    def ours():
        import bigsubspace

        step, stack = getattr(bigsubspace, name)(), images()
        yield lambda: step.transform(stack)[:CHECKED]

    def each_image(make):
        import cv2
        from joblib import Parallel, cpu_count, delayed

        def some(share):
            cv2.setNumThreads(1)
            # The share is mapped from shared memory, and the output is not sent back.
            return np.array(list(map(make(), np.asarray(share))))[:CHECKED]

        shares = np.array_split(images(), cpu_count())
        with Parallel(-1) as processes:
            yield lambda: processes(map(delayed(some), shares))[0]

    for library, make in peers.items():
        slow = library == "SciPy"
        this.contender(f"{library}, for each image", make, target=2, slow=slow)(each_image)


for count, size in ((20_000, (64, 56)), (3_000, (192, 168))):
    calls = {"OpenCV": lambda: opencv_lighting, "SciPy": lambda: scipy_lighting}
    step_job("Lighting", count, size, step_oracles.lighting, calls)
for count, size in ((10_000, (28, 28)), (3_000, (64, 56))):
    calls = {library: partial(library_gabor, library, size) for library in ("OpenCV", "SciPy")}
    step_job("Gabor", count, size, partial(step_oracles.gabor, grid=(6, 6)), calls)


@job(
    "recognition",
    "Fashion-MNIST: fit to 60,000 and score 10,000",
    "accuracy short of 91.5%",
    tolerance=0,
)
def recognition():
    return lambda accuracy: max(0, 0.915 - accuracy)


def fit_and_score(model, images):
    labels = inputs.fashion()[1]
    model.fit(images[:TRAINING], labels[:TRAINING])
    return model.score(images[TRAINING:], labels[TRAINING:])


@recognition.contender('bigsubspace, LDA(preprocess="gabor")')
def gabor_lda():
    from bigsubspace import LDA

    yield partial(fit_and_score, LDA(preprocess="gabor"), inputs.fashion()[0].reshape(-1, 28, 28))


@recognition.contender("scikit-learn, RBF SVC(C=10)", target=20, slow=True)
def svc():
    from sklearn.svm import SVC

    yield partial(fit_and_score, SVC(C=10, cache_size=2000), inputs.fashion()[0] / 255)

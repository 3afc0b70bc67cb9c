"""Accuracy when the test images are rotated, skewed or lit differently from the training images."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from collection import command_line, open_images
from scipy import ndimage

import bigsubspace as bs


def warped(images: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Each image under a linear map about its centre."""
    centre = (np.array(images.shape[1:]) - 1) / 2
    options = {"offset": centre - matrix @ centre, "order": 1, "mode": "nearest"}
    return np.array([ndimage.affine_transform(image, matrix, **options) for image in images])


def rotated(images: np.ndarray, degrees: float) -> np.ndarray:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return warped(images, np.array([[cos, -sin], [sin, cos]]))


def skewed(images: np.ndarray, degrees: float) -> np.ndarray:
    return warped(images, np.array([[1, 0], [np.tan(np.radians(degrees)), 1]]))


def dimmed(images: np.ndarray, percent: float) -> np.ndarray:
    return images * (1 - percent / 100)


def lit_from_the_right(images: np.ndarray, percent: float) -> np.ndarray:
    return images * np.linspace(1 - percent / 100, 1, images.shape[2])


DISTORTIONS = {
    "rotation (degrees)": (rotated, (0, 5, 10, 20)),
    "skew (degrees)": (skewed, (0, 5, 10, 20)),
    "dimming (%)": (dimmed, (0, 25, 50, 75)),
    "side light (%)": (lit_from_the_right, (0, 25, 50, 75)),
}

arguments = command_line(__doc__)
ds = open_images(arguments)
labels = ds.label.values
# The later half of each class is tested, up to about 2,000 images in all.
classes = pd.Series(labels).groupby(labels)
tested = np.minimum(classes.transform("size") // 2, -(-2000 // classes.ngroups))
is_test = classes.cumcount(ascending=False) < tested
train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
clean = ds.images[test].values.astype(float)

models = {}
for standardize, suffix in ((False, ""), (True, ", standardized")):
    models[f"PCA + 1-NN{suffix}"] = bs.SubspaceClassifier(
        bs.PCA(40, standardize=standardize), "knn"
    )
    models[f"LDA{suffix}"] = bs.LDA(standardize=standardize)
models["LDA, gabor"] = bs.LDA(preprocess="gabor")
models["LDA, lighting + gabor"] = bs.LDA(preprocess=["lighting", "gabor"])
for model in models.values():
    model.fit(ds.images[train], labels[train])

plt.style.use("petroff10")
figure, panels = plt.subplots(1, 4, figsize=(13, 3.2), sharey=True, layout="constrained")
for ax, (title, (distort, amounts)) in zip(panels, DISTORTIONS.items(), strict=True):
    table = pd.DataFrame(index=pd.Index(amounts, name=title), columns=list(models), dtype=float)
    for amount in amounts:
        images = distort(clean, amount)
        table.loc[amount] = [100 * model.score(images, labels[test]) for model in models.values()]
    print(table.round(1).to_string(), end="\n\n")
    styles = ["o-", "s-", "o--", "s--", "^-", "^--"]
    table.plot(ax=ax, style=styles, legend=False, ylabel="Rate (%)")
figure.legend(*ax.get_legend_handles_labels(), loc="outside right center")
figure.savefig(arguments.out / "distortions.png", dpi=150)

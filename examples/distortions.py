"""Accuracy when the test images are rotated, skewed or lit differently from the training images."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from collection import command_line, open_images
from scipy import ndimage
from sklearn.model_selection import train_test_split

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


def lit_from_the_left(images: np.ndarray, percent: float) -> np.ndarray:
    return images * np.linspace(1, 1 - percent / 100, images.shape[2])


DISTORTIONS = {
    "rotation (degrees)": (rotated, (0, 5, 10, 20)),
    "skew (degrees)": (skewed, (0, 5, 10, 20)),
    "dimming (%)": (dimmed, (0, 25, 50, 75)),
    "side light (%)": (lit_from_the_left, (0, 25, 50, 75)),
}

arguments = command_line(__doc__)
ds = open_images(arguments)
labels = ds.label.values
rows = np.arange(len(labels))
split = train_test_split(rows, test_size=min(len(rows) // 2, 2000), stratify=labels, random_state=0)
train, test = map(np.sort, split)
clean = ds.images[test].values.astype(float)

models = {}
for standardize, suffix in ((False, ""), (True, ", standardized")):
    models[f"PCA + 1-NN{suffix}"] = bs.SubspaceClassifier(
        bs.PCA(40, standardize=standardize), "knn"
    )
    models[f"LDA{suffix}"] = bs.LDA(standardize=standardize)
for model in models.values():
    model.fit(ds.images[train], labels[train])

plt.style.use("petroff10")
figure, panels = plt.subplots(1, 4, figsize=(11, 3.2), sharey=True, layout="constrained")
for ax, (title, (distort, amounts)) in zip(panels, DISTORTIONS.items(), strict=True):
    table = pd.DataFrame(index=pd.Index(amounts, name=title), columns=list(models), dtype=float)
    for amount in amounts:
        images = distort(clean, amount)
        table.loc[amount] = [100 * model.score(images, labels[test]) for model in models.values()]
    print(table.round(1).to_string(), end="\n\n")
    table.plot(ax=ax, style=["o-", "s-", "o--", "s--"], legend=ax is panels[-1], ylabel="Rate (%)")
figure.savefig(arguments.out / "distortions.png", dpi=150)

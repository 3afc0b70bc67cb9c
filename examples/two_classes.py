"""Two Gaussian classes on which the two rules part, and on which PCA beats LDA.

The means differ a little along y, and the spreads differ much along x. In one dimension LDA keeps
y, which suits the nearest mean. PCA keeps x, of which only the Gaussian rule can make use.
"""

import matplotlib.pyplot as plt
import numpy as np
from collection import command_line

import bigsubspace as bs

arguments = command_line(__doc__, takes_images=False)
random = np.random.default_rng(0)
narrow = random.normal((0, 0.5), (0.6, 1), (2000, 2))
wide = random.normal((0, -0.5), (5, 1), (2000, 2))
points, labels = np.vstack([narrow, wide]), np.repeat(["narrow", "wide"], 2000)

print(bs.summary(bs.compare(points, labels, dimensions=1)))

figure, panels = plt.subplots(2, figsize=(7, 5.5), layout="constrained")
for ax, rule in zip(panels, (bs.NearestCentroid(), bs.GaussianML()), strict=True):
    bs.plot.decision_regions(rule.fit(points, labels), points, labels, ax=ax)
    ax.set(title=type(rule).__name__, xlabel="x", ylabel="y")
figure.savefig(arguments.out / "two-classes.png", dpi=150)

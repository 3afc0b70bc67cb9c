"""Compare two subspaces and two classifiers, and draw the figure of the README."""

import matplotlib.pyplot as plt
from collection import command_line, open_images

import bigsubspace as bs

arguments = command_line(__doc__)
ds = open_images(arguments)

result = bs.compare(ds.images, ds.label)
print(bs.summary(result))

figure, ax = plt.subplots(figsize=(7, 3.8), layout="constrained")
bs.plot.recognition_curves(result, ax=ax)
ax.set_ylim(bottom=100 * result.accuracy.sel(dimension=slice(3, None)).min())
figure.savefig(arguments.out / "recognition.png", dpi=150)

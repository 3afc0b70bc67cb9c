"""The protocol of Wu et al., "On optimal subspaces for appearance-based object recognition".

Images are resized to 100 x 10 and standardized. Two halves swap as training and test set, and
PCA and textbook LDA each meet the nearest-prototype and the Gaussian rule at k = 10 to 30.
A `cell` column in the label table keeps each cell's chromosomes in one half.
"""

import numpy as np
from collection import command_line, open_images

import bigsubspace as bs

arguments = command_line(__doc__, shape=(100, 10))
ds = open_images(arguments)

# The study's table is at k = 23, all that LDA has for 24 classes. Fewer classes give it fewer.
k = min(23, len(np.unique(ds.label)) - 1)
result = bs.compare(
    ds.images,
    ds.label,
    subspaces={"PCA": bs.PCA(), "LDA": bs.LDA(shrinkage=0)},
    classifiers={"Gaussian ML": bs.GaussianML(), "nearest prototype": bs.NearestCentroid()},
    dimensions=range(min(10, k), 31),
    cv=2,
    groups=ds.get("cell"),
    standardize=True,
)
print(bs.summary(result, k))
bs.report(result, arguments.out / "chromosomes.html", force=True)

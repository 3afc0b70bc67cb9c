"""The protocol of a study of the FEI faces: PCA, normality tests, and leave-one-out accuracy.

Each column of the label table, such as gender and expression, is recognized in turn: once with
a single PCA of all images, as in the study, and once with PCA refitted without the test image.
"""

import numpy as np
import xarray as xr
from collection import command_line, open_images

import bigsubspace as bs


def stand_in(public: xr.Dataset) -> xr.Dataset:
    """200 images with two label columns: 100 each of two classes, every second one mirrored."""
    labels = public.label.values.astype(str)
    rows = np.concatenate([np.flatnonzero(labels == kind)[:100] for kind in ("7", "9")])
    images, mirrored = public.images[rows].values, np.arange(200) % 2 == 1
    images[mirrored] = images[mirrored, :, ::-1]
    store = arguments.out / "example-pairs.zarr"
    return bs.write_dataset(store, images, kind=labels[rows], mirrored=mirrored, force=True)


arguments = command_line(__doc__)
ds = open_images(arguments, color="mean")
if arguments.folder is None:
    ds = stand_in(ds)

scores = bs.PCA(10).fit_transform(ds.images)
for number, column in enumerate(sorted(ds.data_vars.keys() - {"images", "path"}), start=1):
    labels = ds[column]
    print(f"\n== {column}: normality of ten scores, then of their Yeo-Johnson transforms")
    transformed = bs.YeoJohnson("linear").fit(scores, labels).transform_scores(scores)
    for values in (scores, transformed):
        print(bs.normality(values, labels).head(3).round(3).to_string())

    for refit, name in ((False, "one-pca"), (True, "refitted")):
        result = bs.compare(
            ds.images,
            labels,
            subspaces="pca",
            classifiers=("linear", "qda"),
            dimensions=range(1, 196),
            cv="loo",
            refit=refit,
        )
        print(f"\n== {column}: leave-one-out accuracy, {name}")
        shown = [k for k in (1, 5, 10, 40, 90, 150, 195) if k in result.dimension]
        print(result.accuracy.sel(subspace="pca", dimension=shown).to_pandas().round(3))
        bs.report(result, arguments.out / f"faces-{number}-{name}.html", force=True)

    both = {"qda": bs.GaussianML(), "yeo-johnson": bs.YeoJohnson(bs.GaussianML())}
    result = bs.compare(
        ds.images, labels, subspaces="pca", classifiers=both, dimensions=5, cv="loo"
    )
    print(f"\n== {column}: QDA without and with the transform, refitted\n{bs.summary(result)}")

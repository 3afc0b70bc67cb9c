"""Commands, each beside a scikit-learn script that does its job in float32.

Both start a new interpreter and read the same input. The model is PCA(50) and the linear rule.
"""

import csv
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import inputs
from benchmarks.fitting import UNLIKE
from benchmarks.harness import job

PROGRAM = Path(sys.executable).with_name("bigsubspace")
MODELS = inputs.DATA / "one-file"
PREDICT_SCRIPT = """
import sys, joblib, numpy
from PIL import Image
image = numpy.asarray(Image.open(sys.argv[2]), "f4").reshape(1, -1)
open(sys.argv[3], "w").write(f"prediction\\n{joblib.load(sys.argv[1]).predict(image)[0]}")
"""
COMPARE_SCRIPT = """
import sys, zarr
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
store = zarr.open_group(sys.argv[1], mode="r")
X, y = store["images"][:].reshape(-1, 784).astype("f4"), store["label"][:]
accuracy = cross_val_score(make_pipeline(PCA(50), LinearDiscriminantAnalysis()), X, y).mean()
open(sys.argv[2], "w").write(f"accuracy\\n{accuracy}")
"""


def command(table, column, *words):
    """Runs in an empty folder. The answer is the first number in a column of a file it writes."""

    def work():
        subprocess.run([sys.executable, *words], cwd=folder, check=True, capture_output=True)
        with Path(folder, table).open(encoding="utf-8-sig") as file:
            return float(next(csv.DictReader(file))[column])

    with TemporaryDirectory() as folder:
        yield work


def pipeline():
    from sklearn.decomposition import PCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.pipeline import make_pipeline

    return make_pipeline(PCA(50), LinearDiscriminantAnalysis())


@job("command-predict", "The command `predict`, of one file", UNLIKE, tolerance=0)
def predict():
    """The models are saved afresh, so that each is as its library now writes it."""
    import joblib
    from PIL import Image

    import bigsubspace as bs

    # A model prepares files only if its own images were ingested.
    source = inputs.FASHION / "t10k-images-idx3-ubyte.gz"
    dataset = bs.ingest(source, MODELS / "images.zarr", force=True)
    ours = bs.SubspaceClassifier(bs.PCA(50), "linear").fit(dataset.images, dataset.label)
    ours.save(MODELS / "model.zarr", force=True)
    rows, labels = (values[-10_000:] for values in inputs.fashion())
    joblib.dump(pipeline().fit(rows.astype("f4"), labels), MODELS / "model.joblib")
    Image.fromarray(rows[1].reshape(28, 28)).save(MODELS / "one.png")
    true = inputs.kept("one-file", lambda: pipeline().fit(rows, labels).predict(rows[1:2]))
    return lambda found: np.mean(found != true)


ONE = [MODELS / "one.png", "one.csv"]
for name, words, target in [
    ("bigsubspace", [PROGRAM, "predict", MODELS / "model.zarr", *ONE, "--force"], None),
    ("scikit-learn script", ["-c", PREDICT_SCRIPT, MODELS / "model.joblib", *ONE], 2),
]:
    predict.contender(name, "one.csv", "prediction", *words, target=target)(command)


# The command draws folds of its own, which moves the accuracy a little.
@job("command-compare", "The command `compare`, of 70,000 x 784", "accuracy error", tolerance=1e-3)
def compare():
    from sklearn.model_selection import cross_val_score

    inputs.store("fashion", None)
    true = inputs.kept("command-compare", lambda: cross_val_score(pipeline(), *inputs.fashion()))
    return lambda found: abs(found - true.mean())


STORE = inputs.DATA / "fashion.zarr"
ONE_POINT = ["--subspace", "pca", "--classifier", "linear", "--dimensions", "50", "--force"]
for name, words, target in [
    ("bigsubspace, with its report", [PROGRAM, "compare", STORE, ".", *ONE_POINT], None),
    ("scikit-learn script", ["-c", COMPARE_SCRIPT, STORE, "results.csv"], 1),
]:
    compare.contender(name, "results.csv", "accuracy", *words, target=target)(command)

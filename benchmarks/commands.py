"""``python -m benchmarks.commands``: each command beside a scikit-learn script that does its job.

Both start a new interpreter, read the same store and write their output. The script works in
float32, and the scores that it writes have half the bytes of ours.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

import bigsubspace as bs
from benchmarks import inputs
from benchmarks.fitting import path_of
from benchmarks.harness import restart_unhindered
from benchmarks.survey import seconds

READ = """
import pickle, sys, zarr
from pathlib import Path
store = zarr.open_group(sys.argv[1], mode="r")
X = store["images"][:]
X = X.reshape(len(X), -1).astype("f4")
"""
MODEL = """
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
model, y = make_pipeline(PCA(50), LinearDiscriminantAnalysis()), store["label"][:]
"""
LOAD = 'model = pickle.loads(Path("model.pickle").read_bytes())\n'
COMMANDS = {
    "fit STORE model.zarr --subspace pca": MODEL
    + 'Path("model.pickle").write_bytes(pickle.dumps(model.fit(X, y)))',
    "predict model.zarr STORE labels.csv": LOAD
    + 'import pandas; pandas.Series(model.predict(X)).to_csv("peer.csv")',
    "transform model.zarr STORE scores.zarr": LOAD
    + 'zarr.create_array("peer.zarr", data=model[0].transform(X), overwrite=True)',
    "compare STORE out --subspace pca --classifier linear --dimensions 50 --cv 5": MODEL
    + "from sklearn.model_selection import cross_val_score; print(cross_val_score(model, X, y))",
}
ONE_FILE = """
import joblib, numpy
from PIL import Image
image = numpy.asarray(Image.open("one.png"), "f4").reshape(1, -1)
open("peer.csv", "w").write(str(joblib.load("model.pickle").predict(image)[0]))
"""


def main(folder):
    def timed(*words):
        line = [sys.executable, *words]
        return seconds(lambda: subprocess.run(line, cwd=folder, check=True, capture_output=True))

    def print_row(words, size, *script):
        ours, theirs = timed(program, *words, "--force"), timed("-c", *script)
        cells = f"`{words[0]}` | {size} | {ours:.2f} s | {theirs:.2f} s | {theirs / ours:.1f}"
        print(f"| {cells} |", flush=True)

    program = Path(sys.executable).with_name("bigsubspace")
    stores = {"70,000": inputs.store("fashion", None), "1,000,000": path_of("million")}
    print("| command | images | time | script | ratio |\n|---|--:|--:|--:|--:|")
    for size, store in stores.items():
        for line, script in COMMANDS.items():
            words = [store if word == "STORE" else word for word in line.split()]
            print_row(words, size, READ + script, store)
    # A model prepares files only if its own images were ingested.
    store, (line, script) = Path(folder, "ingested.zarr"), next(iter(COMMANDS.items()))
    bs.ingest(inputs.FASHION / "t10k-images-idx3-ubyte.gz", store)
    print_row([store if x == "STORE" else x for x in line.split()], "10,000", READ + script, store)
    Image.fromarray(bs.open_dataset(store).images[0].values).save(Path(folder, "one.png"))
    print_row(["predict", "model.zarr", "one.png", "one.csv"], "1 file", ONE_FILE)


if __name__ == "__main__":
    restart_unhindered()
    with TemporaryDirectory() as scratch:
        main(scratch)

"""``python -m benchmarks.commands``: each command beside a scikit-learn script that does its job.

Both start a new interpreter, read the same store and write their output. The script works in
float32, and the scores that it writes have half the bytes of ours.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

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


def main(folder):
    def timed(*words):
        line = [sys.executable, *words]
        return seconds(lambda: subprocess.run(line, cwd=folder, check=True, capture_output=True))

    program = Path(sys.executable).with_name("bigsubspace")
    stores = {"70,000": inputs.store("fashion", None), "1,000,000": path_of("million")}
    print("| command | images | time | script | ratio |\n|---|--:|--:|--:|--:|")
    for size, store in stores.items():
        for line, script in COMMANDS.items():
            words = [store if word == "STORE" else word for word in line.split()]
            ours, theirs = timed(program, *words, "--force"), timed("-c", READ + script, store)
            cells = f"`{words[0]}` | {size} | {ours:.2f} s | {theirs:.2f} s | {theirs / ours:.1f}"
            print(f"| {cells} |", flush=True)


if __name__ == "__main__":
    restart_unhindered()
    with TemporaryDirectory() as scratch:
        main(scratch)

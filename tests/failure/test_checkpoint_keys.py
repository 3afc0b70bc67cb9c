"""A checkpoint's key covers everything that a result depends on, and nothing else."""

import enum
import importlib
import os
import re
import subprocess
import sys
import threading
from dataclasses import dataclass
from functools import cache, partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from sklearn.neighbors import KNeighborsClassifier

import bigsubspace as bs
from bigsubspace.engine.runtime.fingerprints import fingerprint
from bigsubspace.errors import InputError
from tests.failure.jobs import run_here

SQUARE = np.arange(16).reshape(4, 4)


def test_an_array_and_its_transpose_each_get_their_own_model(digits, tmp_path):
    images = digits[0][:200]
    with bs.checkpoint(tmp_path):
        for given in (images, images.transpose(0, 2, 1)):
            np.testing.assert_allclose(bs.PCA(2).fit(given).mean_, given.mean(axis=0).ravel())


def scaled_by(factor):
    return lambda rows: rows * factor


def class_with(factor):
    @dataclass
    class Step:
        mode: enum.Enum = enum.Enum("Mode", "fast slow").fast

        @staticmethod
        @cache
        def gain():
            return factor

        @property
        def twice(self):
            return 2 * self.gain()

    return Step


PAIRS = {
    "strides": lambda: (SQUARE.copy(), SQUARE.T),
    "labelled strides": lambda: (xr.DataArray(SQUARE), xr.DataArray(SQUARE.T)),
    "table strides": lambda: (pd.DataFrame(SQUARE), pd.DataFrame(SQUARE.T)),
    "joined text": lambda: (np.array(["a-b", "c"], object), np.array(["a", "b-c"], object)),
    "mask": lambda: (np.ma.masked_equal(SQUARE, 1), np.ma.masked_equal(SQUARE, 2)),
    "closure": lambda: (scaled_by(SQUARE), scaled_by(SQUARE.T)),
    "default": lambda: (lambda rows, gain=1: rows, lambda rows, gain=2: rows),
    "partial": lambda: (partial(np.add, 1), partial(np.add, 1.0)),
    "vectorized": lambda: (np.vectorize(scaled_by(1)), np.vectorize(scaled_by(2))),
    "class": lambda: (class_with(1)(), class_with(2)()),
    "estimator": lambda: tuple(KNeighborsClassifier(weights=scaled_by(k)) for k in (1, 2)),
}


@pytest.mark.parametrize("pair", PAIRS)
def test_values_that_differ_have_keys_that_differ(pair):
    first, second = PAIRS[pair]()
    assert fingerprint(first) != fingerprint(second)
    assert fingerprint(first) == fingerprint(PAIRS[pair]()[0])


def test_a_key_is_the_same_in_another_process():
    code = (
        "from bigsubspace.engine.runtime.fingerprints import fingerprint\n"
        "class Step:\n"
        "    def __call__(self, x): return x in {'a', 'b', 'c'} and Step\n"
        "print(fingerprint(Step(), {'d', 'e', 'f'}, object()))"
    )
    seeded = (os.environ | {"PYTHONHASHSEED": seed} for seed in "12")
    first, second = (subprocess.check_output([sys.executable, "-c", code], env=e) for e in seeded)
    assert first == second


CLASSIFIER = """
from sklearn.dummy import DummyClassifier
import own_choice

class Mine(DummyClassifier):
    def predict(self, X):
        return super().predict(X) * 0 + own_choice.answer() + {}
"""


def test_edited_code_of_the_user_is_run_again(digits, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    images, labels = digits[0][:60], np.repeat([0, 1, 2], [10, 20, 30])
    for in_method, in_helper in [(0, 0), (1, 0), (1, 1)]:
        (tmp_path / "own_rule.py").write_text(CLASSIFIER.format(in_method))
        (tmp_path / "own_choice.py").write_text(f"N = {in_helper}\ndef answer(): return N")
        importlib.invalidate_caches()
        classifiers = {"mine": importlib.import_module("own_rule").Mine()}
        with bs.checkpoint(tmp_path / "kept"):
            result = bs.compare(
                images, labels, subspaces="pca", classifiers=classifiers, dimensions=2, cv=2
            )
        del sys.modules["own_rule"], sys.modules["own_choice"]
        assert result.correct.item() == 10 * (1 + in_method + in_helper)


def test_what_cannot_be_hashed_is_refused():
    with pytest.raises(InputError, match=r"generator.*__dask_tokenize__"):
        fingerprint(scaled_by(x for x in "ab"))


@pytest.fixture
def server():
    """Serves `files`, a dict from path and query to an array and the headers to send with it."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path not in served.files:
                return self.send_error(404)
            array, headers = served.files[self.path]
            np.save(content := BytesIO(), array)
            body = content.getvalue()
            if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                headers = headers | {"Content-Range": f"bytes {span[1]}-{span[2]}/{len(body)}"}
                body = body[int(span[1]) : int(span[2]) + 1]
            self.send_response(206 if span else 200)
            for header in (headers | {"Content-Length": len(body)}).items():
                self.send_header(*header)
            self.end_headers()
            return self.command == "GET" and self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.files = {}
        threading.Thread(target=served.serve_forever, args=(0.01,)).start()
        yield served
        served.shutdown()


def test_each_file_on_the_web_gets_its_own_predictions(server, digits, tmp_path):
    model = bs.NearestCentroid().fit(*digits)
    model.save(tmp_path / "model")
    first, second, third = np.split(digits[0][:21], 3)

    def predict(path, images, headers):
        server.files[path] = images, headers
        url, out = f"http://127.0.0.1:{server.server_port}{path}", tmp_path / "out.csv"
        run_here("predict", tmp_path / "model", url, out, "--force", "--checkpoint", tmp_path / "k")
        assert_array_equal(pd.read_csv(out).prediction, model.predict(images))

    monday, tuesday = ({"Last-Modified": f"{day} Jan 2024 10:00:00 GMT"} for day in (1, 2))
    predict("/x.npy", first, monday)
    predict("/x.npy", second, tuesday)
    predict("/x.npy?part=2", third, tuesday)
    predict("/x.npy?part=3", first, tuesday)

    server.files["/y.npy"] = first, {}
    with bs.checkpoint(tmp_path / "k"), pytest.raises(InputError, match="neither an ETag"):
        bs.ingest(f"http://127.0.0.1:{server.server_port}/y.npy", tmp_path / "store")

"""A checkpoint's key covers everything that a result depends on, and nothing else."""

import enum
import importlib
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.neighbors import KNeighborsClassifier

import bigsubspace as bs
from bigsubspace.engine.runtime.fingerprints import fingerprint
from bigsubspace.errors import InputError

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

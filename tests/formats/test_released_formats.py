"""What a release stored must open whole in every later one. Never regenerate these fixtures."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bigsubspace as bs
from bigsubspace.storage.dataset import verify
from bigsubspace.storage.manifest import FORMAT_VERSION


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request):
    folder = Path(__file__).with_name(str(request.param))
    return folder, json.loads((folder / "answers.json").read_text())


def test_dataset(stored):
    folder, answers = stored
    dataset = bs.open_dataset(folder / "dataset.zarr")
    assert verify(folder / "dataset.zarr") == 3
    assert_array_equal(dataset.images, answers["pixels"])
    assert_array_equal(dataset.label, answers["labels"])
    assert_array_equal(dataset.half, np.arange(18) % 2)


def test_models(stored):
    folder, answers = stored
    images = np.array(answers["pixels"], np.uint8)
    for name, expected in answers["models"].items():
        model = bs.load(folder / f"{name}.zarr")
        assert_array_equal(model.predict(images[:, ::-1]), expected["labels"])
        assert_allclose(model.predict_proba(images[:3, ::-1]), expected["probabilities"], 1e-6)
    assert bs.load(folder / "lda.zarr").partial_fit(images, answers["labels"]).n_samples_ == 36


def test_result(stored, tmp_path):
    folder, answers = stored
    result = bs.open_result(folder / "result.zarr")
    assert_array_equal(result.correct.fillna(-1), answers["correct"])
    assert (
        bs.confusion_matrix(result, "pca", "qda", 1).values.trace() == answers["correct"][0][1][0]
    )
    assert result.is_principal.values.tolist() == [True, False]
    assert result.uses_labels.values.tolist() == [False, True]
    bs.report(result, tmp_path / "report.html")
    assert "Recognition" in (tmp_path / "report.html").read_text(encoding="utf-8")

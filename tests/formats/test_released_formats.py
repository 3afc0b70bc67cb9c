"""What a release stored must open whole in every later one. Never regenerate these fixtures."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bigsubspace as bs
from bigsubspace.storage.dataset import describe, verify
from bigsubspace.storage.manifest import FORMAT_VERSIONS


@pytest.fixture(params=range(1, max(FORMAT_VERSIONS.values()) + 1))
def stored(request):
    folder = Path(__file__).with_name(str(request.param))
    return folder, json.loads((folder / "answers.json").read_text())


def test_dataset():
    """Datasets are still of version 1."""
    folder = Path(__file__).with_name("1")
    answers = json.loads((folder / "answers.json").read_text())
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


def test_a_result_of_version_1_gains_what_its_counts_imply(tmp_path):
    result = bs.open_result(Path(__file__).with_name("1") / "result.zarr")
    for point in bs.accuracy_table(result).dropna().iloc[:, :3].itertuples(index=False):
        counts = bs.confusion_matrix(result, *point).values
        recalls = counts.diagonal() / counts.sum(axis=1)
        assert result.balanced_accuracy.loc[tuple(point)] == pytest.approx(recalls.mean())
    assert_array_equal(result.balanced_accuracy.isnull(), result.accuracy.isnull())
    assert bs.class_table(result).tested.tolist() == [6, 6, 6]
    assert result.chance == pytest.approx(1 / 3)
    assert "of version 0.1.0, does not allow for groups" in bs.summary(result).headline
    bs.save_result(result, tmp_path / "again.zarr")
    assert describe(tmp_path / "again.zarr")["format_version"] == 2
    assert bs.open_result(tmp_path / "again.zarr").equals(result)


def test_version_2_keeps_steps_calibration_and_the_selected_rate():
    folder = Path(__file__).with_name("2")
    answers = json.loads((folder / "answers.json").read_text())
    model, result = bs.load(folder / "steps.zarr"), bs.open_result(folder / "result.zarr")
    assert_allclose(
        model.novelty(np.array(answers["pixels"], np.uint8)[:, ::-1]), answers["novelty"]
    )
    assert_allclose([result.selected_accuracy, result.temperature], answers["selected"])
    assert repr(bs.best_model(result)) == answers["best_model"]

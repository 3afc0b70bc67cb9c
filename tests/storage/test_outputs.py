"""Nothing is replaced unasked, and an interrupted write never looks complete."""

import csv
import itertools
import shutil
import threading

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import bigsubspace as bs
from bigsubspace.errors import InputError, OutputExistsError, StoreError
from bigsubspace.storage.dataset import verify
from bigsubspace.storage.manifest import Manifest
from bigsubspace.storage.outputs.publish import check_output, write_csv, write_file
from bigsubspace.storage.outputs.transaction import Draft
from bigsubspace.storage.places.locations import Location
from bigsubspace.storage.serialize import save_tree
from bigsubspace.storage.shards import Layout

OLD, NEW = np.random.default_rng(0).integers(0, 256, (2, 200, 64, 64), np.uint8)


def test_replaces_only_with_force_and_only_its_own_kind(tmp_path):
    bs.write_dataset(tmp_path / "d", OLD, stale=np.arange(200))
    with pytest.raises(OutputExistsError, match="--force"):
        bs.write_dataset(tmp_path / "d", NEW)
    with pytest.raises(OutputExistsError, match="does not replace with a model"):
        save_tree(tmp_path / "d", "model", {}, force=True)
    (tmp_path / "d/notes.txt").write_text("mine")
    np.testing.assert_array_equal(bs.write_dataset(tmp_path / "d", NEW, force=True).images, NEW)
    assert {p.name for p in (tmp_path / "d").iterdir()} == {"images", "notes.txt", "zarr.json"}


@pytest.mark.parametrize("name", ["photo.png", "zarr.json", "images/photo.png", ".pending/x"])
def test_force_never_deletes_what_is_not_ours(tmp_path, name):
    file = tmp_path / name
    file.parent.mkdir(exist_ok=True)
    file.write_text('{"zarr_format": 3, "node_type": "group", "attributes": {}}')
    for output in (tmp_path, file):
        with pytest.raises(OutputExistsError, match="--force"):
            bs.write_dataset(output, OLD, force=True)
    with pytest.raises(OutputExistsError):
        check_output(tmp_path, True)
    assert file.exists()


def test_a_column_never_overwrites_a_folder_of_the_users(tmp_path):
    bs.write_dataset(tmp_path, OLD)
    (tmp_path / "notes").mkdir()
    with pytest.raises(InputError, match="in the way"):
        bs.write_dataset(tmp_path, NEW, force=True, notes=np.arange(200))


def test_a_dataset_can_be_replaced_by_a_view_of_itself(tmp_path):
    ds = bs.write_dataset(tmp_path / "d", OLD)
    ds = bs.write_dataset(tmp_path / "d", ds.images[::-1], force=True)
    np.testing.assert_array_equal(ds.images, OLD[::-1])


@pytest.mark.parametrize("how", ["force", "append"])
def test_a_failed_write_keeps_the_old_data(tmp_path, how):
    def fail_late(block, block_id=None):
        return block + 1 // (3 - block_id[0])

    bs.write_dataset(tmp_path / "d", OLD)
    lazy = da.from_array(NEW, (50, 64, 64)).map_blocks(fail_late, meta=NEW[:0])
    with pytest.raises(ZeroDivisionError):
        bs.write_dataset(tmp_path / "d", lazy, **{how: True})
    np.testing.assert_array_equal(bs.open_dataset(tmp_path / "d").images, OLD)
    assert verify(tmp_path / "d") == 2


@pytest.mark.parametrize("how", ["new", "force", "append"])
def test_a_kill_at_any_step_leaves_whole_data_or_a_refusal(tmp_path, monkeypatch, how):
    """A copy of the store before each change is what a kill at that moment would leave."""
    store, options = tmp_path / "d", {} if how == "new" else {how: True}
    if how != "new":
        bs.write_dataset(store, OLD, label=["old"] * 200)
    moments, numbers, one_at_a_time = [], itertools.count(), threading.RLock()

    def photographed(change):
        def step(*arguments):
            with one_at_a_time:
                if store.exists():
                    moments.append(shutil.copytree(store, tmp_path / str(next(numbers))))
                return change(*arguments)

        return step

    with monkeypatch.context() as patch:
        for name in ("write", "remove", "copy_from"):
            patch.setattr(Location, name, photographed(getattr(Location, name)))
        final = bs.write_dataset(store, NEW, label=["new"] * 200, **options).load()

    states = []
    for moment in moments:
        try:
            found = bs.open_dataset(moment).load()
        except StoreError as error:
            states.append("incomplete" if "incomplete" in str(error) else error)
        else:
            states.append("new" if found.equals(final) else "old")
            if states[-1] == "old":
                np.testing.assert_array_equal(found.images, OLD)
                assert set(found.label.values) == {"old"}
        if states[-1] != "new" or how == "force":
            assert bs.write_dataset(moment, NEW, label=["new"] * 200, **options).equals(final)
            assert not (moment / ".pending").exists()
    expected = {"new": ["incomplete"], "force": ["old"], "append": ["old"]}[how]
    assert [state for state, _ in itertools.groupby(states)] == [*expected, "new"]


def test_of_two_writes_at_once_the_earlier_fails_and_harms_nothing(tmp_path):
    def overtaken():
        with Draft(Location.of(tmp_path / "d"), "dataset") as draft:
            writer = draft.add("images", Layout.choose(OLD.shape, OLD.dtype))
            bs.write_dataset(tmp_path / "d", NEW)
            writer.write_all(OLD)

    with pytest.raises(StoreError, match="another write"):
        overtaken()
    np.testing.assert_array_equal(bs.open_dataset(tmp_path / "d").images, NEW)


def test_an_append_that_is_overtaken_before_it_begins_adds_nothing(tmp_path):
    bs.write_dataset(tmp_path, OLD[:3])
    late = Draft(Location.of(tmp_path), "dataset", base=Manifest.read(Location.of(tmp_path)))
    bs.write_dataset(tmp_path, OLD[3:5], append=True)
    with pytest.raises(StoreError, match="Another write changed"), late:
        pass
    np.testing.assert_array_equal(bs.open_dataset(tmp_path).images, OLD[:5])


def test_bytes_that_are_not_text_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"label has b'.xe9', which is not UTF-8"):
        bs.write_dataset(tmp_path, OLD[:2], label=np.array([b"a", b"\xe9"]))


@pytest.mark.parametrize("remote", [False, True])
def test_a_file_appears_only_when_complete(tmp_path, remote):
    url = Location.of(f"{'memory:/' * remote}{tmp_path}/out/report.html")

    def interrupted():
        with write_file(url, True) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    with write_file(url) as file:
        file.write(b"whole")
        assert url.info() is None
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    with pytest.raises(OutputExistsError), write_file(url):
        pass
    assert (url.read(), url.parent.children()) == (b"whole", ["report.html"])


def test_csv_text_cannot_run_as_a_formula(tmp_path):
    unsafe = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "-"]
    safe = ["-1", "+1.5", "-1e-3", "007", "NA", "a=b", 'x,"y"\r=z', "é"]
    frames = [pd.DataFrame({"=name": cells, "n": -1}) for cells in (unsafe, safe)]
    frames[0] = frames[0].astype({"=name": "category"})
    write_csv(tmp_path / "out.csv", iter(frames))
    with open(tmp_path / "out.csv", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "n"]
    assert rows == [[cell, "-1"] for cell in [f"'{cell}" for cell in unsafe] + safe]

"""Damage is an error on every read path, and never black images."""

import json
import pickle
import shutil

import numpy as np
import pytest
import xarray as xr
import zarr
from fsspec.implementations.local import LocalFileSystem
from numcodecs import Blosc
from zarr.codecs import BloscCodec

import bigsubspace as bs
from bigsubspace.errors import InputError, StoreError
from bigsubspace.storage.arrays import stored_behind
from bigsubspace.storage.dataset import verify
from bigsubspace.storage.foreign.foreign_zarr import as_stored
from bigsubspace.storage.places import locations

IMAGES = np.random.default_rng(0).integers(0, 64, (300, 64, 64), np.uint8)
LABELS = np.arange(300).astype(str)


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 4]) + content[position + 1 :]


DAMAGES = {
    "deleted": lambda file: file.unlink(),
    "emptied": lambda file: file.write_bytes(b""),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-9]),
    "flipped": lambda file: file.write_bytes(flipped(file.read_bytes(), -20)),
}
READS = {
    "lazy": lambda store, name: bs.open_dataset(store)[name].values,
    "rows": lambda store, name: stored_behind(bs.open_dataset(store)[name].data).read(0, 300),
    "zarr": lambda store, name: as_stored(zarr.open_group(store)[name]).read(0, 300),
    "verify": lambda store, name: verify(store),
    "ingest": lambda store, name: bs.ingest(store, store.with_name("copy")),
}


@pytest.fixture
def store(tmp_path):
    bs.write_dataset(tmp_path / "d", IMAGES, label=LABELS, chunks=32)
    return tmp_path / "d"


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("chunk", ["images/c.1.0.0", "label/c.0"])
def test_a_damaged_chunk_is_named(store, chunk, damage, read):
    DAMAGES[damage](store / chunk)
    with pytest.raises(StoreError, match=f"chunk {chunk}"):
        READS[read](store, chunk.split("/")[0])


def test_no_byte_of_a_shard_goes_unchecked(tmp_path):
    stored = stored_behind(bs.write_dataset(tmp_path / "d", IMAGES[:2, :9], chunks=512).images.data)
    file = tmp_path / "d/images/c.0.0.0"
    content = file.read_bytes()
    for position in range(len(content)):
        for spoiled in (flipped(content, position), content[:position]):
            file.write_bytes(spoiled)
            with pytest.raises(StoreError):
                stored.read(0, 2)


def test_a_shard_from_another_place_or_time_is_refused(store):
    last = (store / "images/c.2.0.0").read_bytes()
    bs.write_dataset(store, IMAGES[:2], label=LABELS[:2], append=True)
    (store / "images/c.2.0.0").write_bytes(last)
    shutil.copy(store / "images/c.0.0.0", store / "images/c.1.0.0")
    with pytest.raises(StoreError, match=r"(?s)c.1.0.0.*not the one.*c.2.0.0.*before an append"):
        verify(store)


def test_black_images_read_as_black(tmp_path):
    ds = bs.write_dataset(tmp_path / "d", np.zeros((300, 64, 64), np.uint8))
    assert not ds.images.values.any()
    assert verify(tmp_path / "d") == 3


def test_a_store_can_be_moved_but_not_under_a_reader(store):
    ds = bs.open_dataset(store)
    store.rename(store.with_name("moved"))
    with pytest.raises(StoreError, match="cannot see"):
        ds.images.load()
    np.testing.assert_array_equal(bs.open_dataset(store.with_name("moved")).images, IMAGES)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:-30], "cut short"),
        (lambda text: text.replace("[300, 64", "[200, 64"), "fails its checksum"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "newer format"),
    ],
)
def test_the_root_document_is_checked(store, spoil, message):
    (store / "zarr.json").write_text(spoil((store / "zarr.json").read_text()))
    with pytest.raises(StoreError, match=message):
        bs.open_dataset(store)


def test_verify_checks_the_metadata_that_other_readers_use(store):
    file = store / "label/zarr.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"shape": [9]}))
    with pytest.raises(StoreError, match=r"label/zarr\.json"):
        verify(store)


def test_says_what_is_there_instead(tmp_path):
    zarr.create_group(tmp_path / "other")
    (tmp_path / "photos").mkdir()
    for name, message in [("no", "nothing at"), ("other", "did not write"), ("photos", "ingest")]:
        with pytest.raises(InputError, match=message):
            bs.open_dataset(tmp_path / name)


@pytest.mark.parametrize(("failures", "succeeds"), [(2, True), (9, False)])
def test_a_passing_error_is_retried(store, monkeypatch, failures, succeeds):
    stored = stored_behind(bs.open_dataset(store).images.data)
    errors = [ConnectionResetError("by https://me:hunter2@host/x?token=hunter2")] * failures
    fetch = LocalFileSystem.cat_file

    def flaky(*arguments, **options):
        if errors:
            raise errors.pop()
        return fetch(*arguments, **options)

    monkeypatch.setattr("bigsubspace.storage.places.failures.RETRY_PAUSES", (0, 0, 0))
    monkeypatch.setattr(LocalFileSystem, "cat_file", flaky)
    if succeeds:
        np.testing.assert_array_equal(stored.read(0, 9), IMAGES[:9])
    else:
        with pytest.raises(
            StoreError, match=r"ConnectionResetError: by https://host/x\."
        ) as caught:
            stored.read(0, 9)
        assert "hunter2" not in str(caught.value)


FOREIGN = {
    "v2": ({"zarr_format": 2, "compressors": Blosc()}, "1.0.0"),
    "v2 raw": ({"zarr_format": 2, "compressors": None}, "1.0.0"),
    "v3": ({}, "c/1/0/0"),
    "v3 blosc": ({"compressors": BloscCodec()}, "c/1/0/0"),
    "v3 sharded": ({"shards": (100, 64, 64), "compressors": BloscCodec()}, "c/1/0/0"),
}


@pytest.mark.parametrize("form", FOREIGN)
@pytest.mark.parametrize("damage", ["deleted", "emptied", "cut"])
def test_foreign_zarr_is_read_and_checked(tmp_path, monkeypatch, form, damage):
    options, key = FOREIGN[form]
    monkeypatch.chdir(tmp_path)
    array = zarr.create_array("z", data=IMAGES, chunks=(50, 64, 64), **options)
    stored = pickle.loads(pickle.dumps(as_stored(array)))
    monkeypatch.chdir("/")
    assert stored.identity is None
    np.testing.assert_array_equal(stored.read(40, 260), IMAGES[40:260])
    DAMAGES[damage](tmp_path / "z" / key)
    with pytest.raises(StoreError, match=f"chunk {key}"):
        stored.read(0, 300)


def test_a_sparse_array_may_omit_black_chunks_but_not_vanish(tmp_path):
    images = IMAGES.copy()
    images[:50] = 0
    array = zarr.create_array(tmp_path / "z", data=images, chunks=(50, 64, 64))
    with pytest.raises(StoreError, match=r"no chunk c/0/0/0.*--sparse"):
        bs.PCA(2).fit(array)
    stored = as_stored(array, sparse=True)
    assert not (tmp_path / "z/c/0").exists()
    np.testing.assert_array_equal(stored.read(0, 300), images)
    shutil.rmtree(tmp_path / "z")
    with pytest.raises(StoreError, match="cannot see"):
        stored.read(0, 300)


def test_a_foreign_column_may_omit_a_run_of_class_zero(tmp_path):
    labels = np.arange(300) // 100
    stored = as_stored(zarr.create_array(tmp_path / "z", data=labels, chunks=(50,)))
    assert not (tmp_path / "z/c/0").exists()
    np.testing.assert_array_equal(stored.read(0, 300), labels)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://KEY:made/up+secret@bucket/a@2x.png", "s3://bucket/a@2x.png"),
        ("https://me:p@ss@host/x?token=t", "https://host/x"),
        ("http://host:9000/a@2x.png", "http://host:9000/a@2x.png"),
        ("s3://bucket/12:30/a@2x.png", "s3://bucket/12:30/a@2x.png"),
    ],
)
def test_a_url_is_shown_without_its_secrets(url, shown):
    assert str(locations.Location.of(url)) == shown


def test_a_copy_made_by_xarray_is_foreign(store):
    subset = xr.open_zarr(store)[["images"]].isel(sample=slice(9)).drop_encoding()
    subset.to_zarr(store.with_name("copy"), consolidated=False)
    stored = as_stored(zarr.open_array(store.with_name("copy") / "images"))
    assert stored.identity is None
    np.testing.assert_array_equal(stored.read(0, 9), IMAGES[:9])

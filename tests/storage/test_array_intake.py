"""Arrays of any library are streamed, and read rightly or refused."""

import shutil
import tracemalloc
from contextlib import nullcontext

import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold
from zarr.codecs import BloscCodec, ShardingCodec

import bigsubspace as bs
from bigsubspace.errors import InputError, StoreError
from bigsubspace.storage.foreign.foreign_zarr import as_stored

IMAGES = np.random.default_rng(0).integers(1, 64, (200, 16, 16), np.uint8)
LABELS = np.arange(200) % 10 + 1
MEAN = IMAGES.mean(axis=0).ravel()
DIMS = ("sample", "y", "x")


@pytest.fixture(params=["default", "fused"])
def pipeline(request):
    """Each way that the installed zarr has of reading chunks."""
    fused = request.param == "fused" and hasattr(zarr.core.codec_pipeline, "FusedCodecPipeline")
    setting = {"codec_pipeline.path": "zarr.core.codec_pipeline.FusedCodecPipeline"}
    with zarr.config.set(setting) if fused else nullcontext():
        yield


class Watched:
    """Can only be sliced, and notes how many rows each slice has."""

    def __init__(self, array):
        self.array, self.shape, self.dtype, self.reads = array, array.shape, array.dtype, []

    def __getitem__(self, box):
        self.reads.append(len(self.array[box]))
        return self.array[box]


def blocks_of(function):
    return da.from_array(IMAGES, (50, 8, 16)).map_blocks(function, dtype="uint8")


MISREAD = {
    "masked blocks": (lambda: da.ma.masked_equal(da.from_array(IMAGES, 50), 7), "masked"),
    "masked rows": (lambda: list(np.ma.masked_equal(IMAGES, 7)), "masked"),
    "masked slices": (lambda: Watched(np.ma.masked_equal(IMAGES, 7)), "masked"),
    "deeper blocks": (lambda: blocks_of(lambda x: x * np.uint16(9)), "uint8.*uint16"),
    "float blocks": (lambda: blocks_of(lambda x: x / 255), "uint8.*float64"),
    "short blocks": (lambda: blocks_of(lambda x: x[1:]), r"shape \(50, 8, 16\)"),
}


@pytest.mark.parametrize("case", MISREAD)
def test_masked_and_misdeclared_blocks_are_refused(case, tmp_path):
    make, message = MISREAD[case]
    for call in (
        bs.PCA(2, solver="covariance").fit,
        bs.PCA(2, solver="gram").fit,
        lambda images: np.asarray(bs.PCA(2).fit(IMAGES).transform(images)),
        lambda images: bs.write_dataset(tmp_path / "d", images),
    ):
        with pytest.raises(InputError, match=message):
            call(make())


@pytest.mark.parametrize("wrap", [lambda labels: labels, da.from_array])
def test_masked_labels_are_refused(wrap):
    with pytest.raises(InputError, match="masked"):
        bs.NearestCentroid().fit(IMAGES, wrap(np.ma.masked_equal(LABELS, 3)))


def test_a_mask_that_hides_nothing_is_harmless():
    images = da.ma.masked_equal(da.from_array(IMAGES, 50), 200)
    assert_allclose(bs.PCA(2).fit(images).mean_, MEAN)


def test_anything_that_can_be_sliced_is_streamed():
    images = Watched(np.broadcast_to(IMAGES[:1, :2, :2], (3_000_000, 2, 2)))
    bs.plan(bs.PCA(2), images)
    assert not images.reads
    assert_array_equal(bs.PCA(2).fit(images).mean_, IMAGES[0, :2, :2].ravel())
    assert max(images.reads) < sum(images.reads) == 3_000_000


@pytest.mark.parametrize("mode", ["r", "a"])
def test_hdf5_is_read_by_the_workers(client, tmp_path, monkeypatch, mode):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("images", data=IMAGES, chunks=(20, 8, 8), compression="gzip")
        file["label"] = LABELS
    expected = bs.NearestCentroid().fit(IMAGES, LABELS)
    monkeypatch.setattr(h5py.Dataset, "__getitem__", None)  # In this process alone.
    with h5py.File(tmp_path / "x.h5", mode) as file:
        model = bs.NearestCentroid().fit(file["images"], file["label"])
        assert_allclose(model.centroids_, expected.centroids_)
        assert_array_equal(model.predict(file["images"]), expected.predict(IMAGES))


def test_unwritten_hdf5_chunks_are_refused(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        images = file.create_dataset("images", IMAGES.shape, "uint8", chunks=(50, 16, 16))
        images[:150] = IMAGES[:150]
        with pytest.raises(StoreError, match="never written"):
            bs.PCA(2).fit(images)
        assert bs.PCA(2).fit(da.from_array(images)).n_samples_ == 200


OPENERS = {
    "open_dataset": lambda path: xr.open_dataset(path, engine="zarr", consolidated=False),
    "open_zarr": lambda path: xr.open_zarr(path, consolidated=False),
}


@pytest.mark.usefixtures("pipeline")
@pytest.mark.parametrize("opener", OPENERS)
def test_zarr_that_xarray_opened_is_streamed_and_checked(tmp_path, opener):
    dataset = xr.Dataset({"images": (("y", "x", "time"), np.moveaxis(IMAGES, 0, 2))})
    dataset.chunk(time=50).to_zarr(tmp_path / "x", consolidated=False)
    assert_allclose(bs.PCA(2).fit(OPENERS[opener](tmp_path / "x").images).mean_, MEAN)
    (tmp_path / "x/images/c/0/0/2").unlink()
    images = OPENERS[opener](tmp_path / "x").images
    assert bs.plan(bs.PCA(2), images).bytes_read  # Which would fail if it read them.
    for given in (images, images[:, :8].chunk() / 255):
        with pytest.raises(StoreError, match="no chunk c/0/0/2"):
            bs.PCA(2).fit(given)


def test_from_zarr_allows_blank_chunks_but_not_in_our_stores(tmp_path):
    images = IMAGES * (np.arange(200) >= 50)[:, None, None]
    array = zarr.create_array(tmp_path / "z", data=images, chunks=(50, 16, 16))
    assert_allclose(bs.PCA(2).fit(da.from_zarr(array)).mean_, images.mean(axis=0).ravel())
    bs.write_dataset(tmp_path / "d", IMAGES)
    assert_allclose(bs.PCA(2).fit(da.from_zarr(tmp_path / "d/images")).mean_, MEAN)
    (tmp_path / "d/images/c.0.0.0").unlink()
    with pytest.raises(StoreError, match="no chunk"):
        bs.PCA(2).fit(da.from_zarr(tmp_path / "d/images"))


def sharded(path, index_location="end", **options):
    shards = {"shape": (120, 16, 16), "index_location": index_location}
    options = {"chunks": (20, 16, 16), "shards": shards, "compressors": BloscCodec()} | options
    return zarr.create_array(path, shape=IMAGES.shape, dtype="uint8", **options)


@pytest.mark.usefixtures("pipeline")
@pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed` codec")
@pytest.mark.parametrize("layout", ["start", "end", "nested"])
def test_chunks_left_unwritten_inside_a_shard_are_refused(tmp_path, layout):
    nested = {"serializer": ShardingCodec(chunk_shape=(10, 16, 16)), "chunks": (120, 16, 16)}
    options = nested if layout == "nested" else {"index_location": layout}
    array = sharded(tmp_path / "z", **options)
    array[:140] = IMAGES[:140]
    for start, stop in [(0, 200), (150, 170)]:
        with pytest.raises(StoreError, match=r"no chunk.*--sparse"):
            as_stored(array).read(start, stop)
    assert not as_stored(array, sparse=True).read(140, 200).any()
    array[140:] = IMAGES[140:]
    assert_allclose(bs.PCA(2).fit(array).mean_, MEAN)


@pytest.mark.usefixtures("pipeline")
@pytest.mark.parametrize("index_location", ["start", "end"])
def test_a_shard_that_is_cut_short_is_refused(tmp_path, index_location):
    array = sharded(tmp_path / "z", index_location)
    array[:] = IMAGES
    shard = tmp_path / "z/c/0/0/0"
    shard.write_bytes(shard.read_bytes()[:-3000])
    for start in (0, 100):
        with pytest.raises(StoreError, match="damaged: chunk c/0/0/0"):
            as_stored(array).read(start, 120)
    if index_location == "start":
        with pytest.raises(StoreError, match="cut short"):
            bs.PCA(2).fit(da.from_zarr(array, chunks=(120, 16, 16)))


@pytest.mark.usefixtures("pipeline")
def test_a_lost_chunk_is_refused_however_zarr_reads(tmp_path):
    array = zarr.create_array(tmp_path / "z", data=IMAGES, chunks=(50, 16, 16))
    shutil.rmtree(tmp_path / "z/c/1")
    with pytest.raises(StoreError, match="no chunk c/1/0/0"):
        bs.PCA(2).fit(array)


@pytest.mark.parametrize(
    ("labels", "lost"),
    [
        (LABELS, 1),
        (LABELS - 1, 0),
        (np.sort(LABELS), 0),
        (np.sort(LABELS), 4),
        (np.arange(200) // 40 + 1, 0),
        (np.arange(200) // 30, 5),
    ],
)
def test_a_lost_chunk_of_labels_is_refused(tmp_path, labels, lost):
    column = zarr.create_array(tmp_path / "z", data=labels, chunks=(20,))
    assert_array_equal(as_stored(column).read(0, 200), labels)
    (tmp_path / f"z/c/{lost}").unlink()
    with pytest.raises(StoreError, match="no chunk"):
        bs.NearestCentroid().fit(IMAGES, column)


@pytest.mark.parametrize("shards", [None, (100,)])
def test_a_sorted_run_of_class_zero_needs_no_chunks(tmp_path, shards):
    labels = np.arange(200) // 70
    column = zarr.create_array(tmp_path / "z", data=labels, chunks=(20,), shards=shards)
    assert_array_equal(as_stored(column).read(0, 200), labels)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_packed_values_are_read_as_xarray_reads_them(tmp_path, zarr_format):
    pixels, labels = IMAGES / 4 + 100, LABELS.astype(float)
    pixels[150, 3, 3] = labels[7] = np.nan
    days = np.datetime64("2024-01-01", "ns") + LABELS * np.timedelta64(1, "D")
    columns = {"label": labels, "day": days, "is_odd": LABELS % 2 > 0, "height": labels / 3}
    dataset = xr.Dataset(
        {"images": (DIMS, pixels)} | {k: ("sample", v) for k, v in columns.items()}
    )
    encoding = {
        "images": {"dtype": "int16", "scale_factor": 0.25, "add_offset": 100, "_FillValue": -32768},
        "label": {"dtype": "int8", "_FillValue": -1},
        "height": {"_FillValue": -9999.0},
    }
    dataset.to_zarr(tmp_path / "x", zarr_format=zarr_format, encoding=encoding, consolidated=False)
    group = zarr.open_group(tmp_path / "x")
    for name, expected in xr.open_zarr(tmp_path / "x", consolidated=False).items():
        assert_array_equal(as_stored(group[name]).read(0, 200), expected.values, strict=True)
    with pytest.raises(InputError, match="row 150 contains NaN"):
        bs.PCA(2).fit(group["images"])
    with pytest.raises(InputError, match="label of row 7 is missing"):
        bs.NearestCentroid().fit(IMAGES, group["label"])
    assert_array_equal(bs.NearestCentroid().fit(IMAGES, group["day"]).classes_, np.unique(days))


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("scale", [1e17, 1e-25])
def test_float32_images_of_any_size_give_the_same_subspace(solver, standardize, scale):
    images = (IMAGES + 40 * np.sin(np.arange(200)[:, None, None] * np.arange(16))).astype("f4")
    plain, scaled = (
        bs.PCA(3, standardize=standardize, solver=solver).fit(given)
        for given in (images, images * np.float32(scale))
    )
    gain = 1 if standardize else scale**2
    assert_allclose(scaled.explained_variance_, plain.explained_variance_ * gain, rtol=1e-4)
    assert_allclose(scaled.explained_variance_ratio_, plain.explained_variance_ratio_, rtol=1e-4)


def test_two_long_labels_do_not_widen_all_the_others():
    labels = ["a", "b"] * 100_000
    labels[:2] = "x" * 1000, "y" * 1000
    images = np.zeros((200_000, 2), np.uint8)
    tracemalloc.start()
    predicted = bs.NearestCentroid().fit(images, labels).predict(images)
    options = {"subspaces": "pca", "classifiers": "centroid"}
    bs.plan(bs.compare, images, labels, test=(images[:2], labels[2:4]), **options)
    bs.plan(bs.compare, images, labels, groups=labels, cv=GroupKFold(2), **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert predicted[0] == "a"
    assert peak < 50e6

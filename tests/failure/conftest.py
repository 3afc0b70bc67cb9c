"""Small stores cut into many partitions, and the processes and servers that jobs run on."""

import uuid

import dask
import fsspec
import numpy as np
import pytest

import bigsubspace as bs
from tests.failure.jobs import CHUNK_ROWS, PARTITION_BYTES, images_and_labels
from tests.failure.processes import Processes
from tests.failure.rig import Rig


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    """One chunk of `store` to a partition, here and in every process that a test starts."""
    monkeypatch.setenv("DASK_BIGSUBSPACE__PARTITION_SIZE", str(PARTITION_BYTES))
    with dask.config.set({"bigsubspace.partition-size": PARTITION_BYTES}):
        yield


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("failure") / "images.zarr"
    images, labels = images_and_labels(np.random.default_rng(0))
    bs.write_dataset(path, images, label=labels, chunks=CHUNK_ROWS)
    return path


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as starter:
        yield starter


@pytest.fixture
def rig(tmp_path, processes):
    """In place in this process, and in those that run `rig.py`."""
    processes.env["RIG"] = str(tmp_path)
    rig = Rig(tmp_path)
    rig.install()
    yield rig
    rig.remove()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("s3")) as starter:
        yield starter.s3_server()


@pytest.fixture
def bucket(s3_server, processes, monkeypatch):
    """The URL of a new bucket, which this process and those that it starts can reach."""
    for name, value in s3_server.settings.items():
        monkeypatch.setenv(name, value)
    processes.env |= s3_server.settings
    s3 = fsspec.get_filesystem_class("s3")
    s3.clear_instance_cache()
    s3().mkdir(name := uuid.uuid4().hex)
    yield f"s3://{name}"
    s3.clear_instance_cache()

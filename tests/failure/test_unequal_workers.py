"""Workers of different sizes, and annotations that choose among them."""

from contextlib import suppress

import dask
import dask.array as da
import pytest
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st

import bigsubspace as bs
from bigsubspace.engine.runtime.resources import Resources, present_resources
from bigsubspace.errors import ClusterError, InputError, ResourceError
from tests.failure.jobs import assert_identical, fit
from tests.failure.processes import Processes
from tests.failure.rig import Rig


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """A scheduler's address, and its small and its large worker."""
    with Processes(tmp_path_factory.mktemp("unequal")) as processes:
        address = processes.scheduler().address
        small = processes.worker(address, "--name", "small", "--memory-limit", "2GB")
        more = ["--nthreads", 8, "--memory-limit", "16GB", "--resources", "GPU=1"]
        yield (
            address,
            {"small": small, "large": processes.worker(address, "--name", "large", *more)},
        )


@pytest.fixture
def unequal(pair):
    with Client(pair[0]) as client:
        yield client


def plan(pixels):
    images = da.zeros((50_000, pixels), "uint8", chunks=(2000, -1))
    return bs.plan(bs.PCA(5, solver="covariance"), images)


def test_a_job_that_each_worker_accepts_is_accepted_by_both(unequal):
    for name in ("small", "large"):
        with dask.annotate(workers=name):
            assert plan(2500).workers == 1

    assert plan(2500).workers == 2
    assert present_resources().slots == 9
    with pytest.raises(ResourceError):
        plan(8000)


@pytest.mark.parametrize(
    "sizes", [[(1, 4 * 10**9), (8, 16 * 10**9)], [(2, 4 * 10**9), (16, 16 * 10**9), (2, 10**10)]]
)
def test_a_cluster_takes_just_the_jobs_that_each_of_its_workers_would(sizes, monkeypatch):
    def fits(pixels, sizes):
        resources = Resources.of_workers(sizes, client_memory=2**40)
        monkeypatch.setattr(
            "bigsubspace.engine.runtime.resources.present_resources", lambda local: resources
        )
        with suppress(ResourceError):
            found = plan(pixels)
            return found.worker_memory <= found.worker_allowance
        return False

    widths = range(2000, 7000, 500)
    together = [fits(pixels, sizes) for pixels in widths]

    assert together == [all(fits(pixels, [size]) for size in sizes) for pixels in widths]
    assert set(together) == {True, False}


@given(
    sizes=st.lists(st.tuples(st.integers(1, 64), st.integers(10**9, 10**11)), min_size=1),
    shared=st.floats(0, 1),
)
def test_what_fits_the_planned_worker_fits_every_worker(sizes, shared):
    planned = Resources.of_workers(sizes, client_memory=1)
    common = int(shared * planned.worker_memory)
    each_thread = (planned.worker_memory - common) // planned.threads

    assert all(common + threads * each_thread <= memory for threads, memory in sizes)
    assert planned.slots == sum(threads for threads, _ in sizes)


@pytest.mark.parametrize(
    ("by", "chosen"),
    [("name", "small"), ("name", "large"), ("address", "small"), ("resource", "large")],
)
def test_an_annotation_chooses_the_workers(unequal, pair, store, rig, by, chosen):
    addresses = {x["name"]: at for at, x in unequal.scheduler_info()["workers"].items()}
    annotation = {
        "name": {"workers": chosen},
        "address": {"workers": [addresses[chosen].removeprefix("tcp://")]},
        "resource": {"resources": {"GPU": 1}},
    }[by]
    expected = fit(store)
    rig.reset()
    unequal.run(rig.install)
    try:
        with dask.annotate(**annotation):
            found = fit(store)
    finally:
        unequal.run(Rig.remove)

    assert {process for process, _ in rig.reads()} == {pair[1][chosen].pid}
    assert_identical(found, expected)


@pytest.mark.parametrize("annotation", [{"workers": "absent"}, {"resources": {"GPU": 2}}])
def test_an_annotation_that_no_worker_meets_is_an_error(unequal, store, annotation):
    with (
        dask.config.set({"bigsubspace.worker-timeout": "0.2s"}),
        dask.annotate(**annotation),
        pytest.raises(ClusterError, match="No worker has matched the annotation"),
    ):
        fit(store)


def test_a_client_that_is_not_the_default(pair):
    with Client(pair[0], set_as_default=False) as client:
        images = client.persist(da.random.default_rng(0).random((60, 4), chunks=20))
        with pytest.raises(InputError, match=r"dask\.config\.set\(scheduler=client\)"):
            bs.PCA(2).fit(images)
        with dask.config.set(scheduler=client):
            assert bs.PCA(2).fit(images).mean_ == pytest.approx(images.mean(axis=0).compute())

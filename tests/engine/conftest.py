import dask.array as da
import numpy as np
import pytest

from bigsubspace.engine.runtime.resources import Resources

GIB = 2**30


def unreadable(shape, dtype="uint8"):
    def refuse(block):
        raise AssertionError("a pixel was read")

    chunks = (max(2**22 // int(np.prod(shape[1:])), 1), *shape[1:])
    return da.empty(shape, chunks=chunks).map_blocks(
        refuse, meta=np.empty((0,) * len(shape), dtype)
    )


@pytest.fixture
def allow(monkeypatch):
    """Plans for workers and a client with so much memory."""

    def set_limits(worker, client=16 * GIB, distributed=True, workers=4, threads=1):
        resources = Resources(workers, threads, worker, client, distributed)
        monkeypatch.setattr(
            "bigsubspace.engine.data.tables.planning_resources", lambda local: resources
        )

    return set_limits

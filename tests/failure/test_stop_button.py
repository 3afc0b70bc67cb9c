"""Jupyter's stop button, on a real kernel that runs the cells of the example notebook."""

import os
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel

import bigsubspace as bs
from bigsubspace.errors import InputError
from tests.failure.processes import PATIENCE, wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
CELLS = [x.source for x in nbformat.read(EXAMPLES / "cluster.ipynb", 4).cells if "outputs" in x]
# One partition of many blocks. Each read takes a second for as long as the file `slow` exists.
SLOW_IMAGES = """
import os, time
import numpy as np

def slow_down():
    from bigsubspace.storage.arrays import ShardedArray
    read = ShardedArray.read_chunks
    def slowly(*arguments):
        if os.path.exists("slow"):
            open("reading", "w").close()
            time.sleep(1)
        return read(*arguments)
    ShardedArray.read_chunks = slowly
    import bigsubspace.engine.data.partitions as partitions
    partitions.block_rows = lambda width: 1

def count_tasks(dask_worker):
    return len(dask_worker.state.tasks)

pixels = np.random.default_rng(0).integers(0, 256, (2000, 8, 8), np.uint8)
ds = bs.write_dataset("images.zarr", pixels, chunks=2)
client.run(slow_down)
before = client.run(os.getpid)
"""
# The workers make and hold the output of the step, since two passes read it.
FIT_OF_KEPT_ROWS = """
model = bs.SubspaceClassifier(bs.PCA(2, preprocess="lighting"), bs.GaussianML())
model.fit(ds.images, np.arange(2000) % 2)
"""


class Kernel:
    def __init__(self, folder):
        self.manager, self.client = start_new_kernel(PATIENCE, cwd=folder)

    def answer(self, request):
        """The reply to the cell that is running."""
        reply = self.client.get_shell_msg(timeout=PATIENCE)
        assert reply["parent_header"]["msg_id"] == request
        return reply["content"]

    def start(self, code):
        return self.client.execute(code, stop_on_error=False)

    def run(self, code):
        content = self.answer(self.start(code))
        assert content["status"] == "ok", content["traceback"]


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES), prepend=os.pathsep)
    monkeypatch.delenv("DASK_BIGSUBSPACE__PARTITION_SIZE")
    started = Kernel(tmp_path)
    yield started
    started.client.stop_channels()
    started.manager.shutdown_kernel(now=True)


def test_the_job_stops_the_workers_live_and_the_rerun_is_right(kernel, tmp_path):
    (fit,) = (cell for cell in CELLS if cell.startswith("pca = "))
    kernel.run(CELLS[0])
    kernel.run(SLOW_IMAGES)
    (tmp_path / "slow").touch()

    for cell in (fit, FIT_OF_KEPT_ROWS):
        (tmp_path / "reading").unlink(missing_ok=True)
        request = kernel.start(cell)
        wait_until(
            lambda: (tmp_path / "reading").exists() or kernel.client.shell_channel.msg_ready()
        )
        kernel.manager.interrupt_kernel()

        assert kernel.answer(request)["ename"] == "KeyboardInterrupt"
        # Left to finish its partition, the task would outlast our patience.
        kernel.run("while any(client.run(count_tasks).values()): time.sleep(0.1)")

    (tmp_path / "slow").unlink()
    kernel.run(fit)
    kernel.run("assert client.run(os.getpid) == before")
    kernel.run(
        "exact = np.linalg.eigvalsh(np.cov(pixels.reshape(2000, -1).T))[::-1]\n"
        "np.testing.assert_allclose(pca.explained_variance_, exact[:40], rtol=1e-9)"
    )
    kernel.run(CELLS[-1])
    kernel.run("import psutil\nassert not any(map(psutil.pid_exists, before.values()))")


def test_a_cluster_that_the_interrupt_ended_is_named_as_the_cause(kernel):
    kernel.run(
        "import bigsubspace as bs, dask.array as da, distributed, time\n"
        "client = distributed.Client(n_workers=1, dashboard_address='127.0.0.1:0')"
    )

    kernel.manager.interrupt_kernel()

    kernel.run("while client.nthreads(): time.sleep(0.1)")
    content = kernel.answer(kernel.start("bs.PCA(2).fit(da.ones((9, 4)))"))
    assert content["ename"] == "ClusterError"
    assert "bs.start_cluster()" in content["evalue"]


@pytest.mark.parametrize(
    "settings",
    [{"workers": 0}, {"workers": 1.5}, {"memory_limit": 4}, {"memory_limit": "plenty"}],
    ids=str,
)
def test_a_cluster_that_could_not_work_is_not_started(settings):
    with pytest.raises(InputError, match="Give"):
        bs.start_cluster(**settings)

"""``python -m benchmarks.scaling``: a comparison larger than memory, on workers of 1 GB.

The largest store has 40 million images, which are 31 GB of pixels and take about 20 GB of disk.
"""

import subprocess
import sys
import time
from functools import partial

import dask.array as da
import numpy as np

import bigsubspace as bs
from benchmarks import inputs
from benchmarks.harness import clean_environment, cluster, peak_bytes

RUNS = [(4_000_000, 1), (4_000_000, 2), (40_000_000, 2)]
ROWS = 2**16


def drawn(source, block_id=None):
    """Rows drawn from a pool of varied images, and capped at a brightness of their block's own."""
    rng = np.random.default_rng(block_id[0])
    values = source[rng.integers(len(source), size=ROWS)]
    if values.ndim == 1:
        return values
    values = np.minimum(values, rng.integers(200, 256, dtype="u1"))
    # Grain in the top line keeps images from being copies, which `compare` would hold together.
    values[:, 0] ^= rng.integers(4, size=values[:, 0].shape, dtype="u1")
    return values


def store(n):
    path = inputs.DATA / f"{n}.zarr"
    if not path.exists():
        counts = (ROWS,) * -(-n // ROWS)
        images, labels = (
            da.map_blocks(partial(drawn, x), chunks=(counts, *x.shape[1:]), meta=x[:0], name=name)
            for name, x in zip(("images", "labels"), inputs.varied(300_000), strict=True)
        )
        bs.write_dataset(path, images[:n], label=labels[:n])
    return path


def spilled(dask_worker):
    return dask_worker.data.cumulative_metrics.get(("disk-write", "bytes"), 0)


def measure_here(n, workers):
    dataset = bs.open_dataset(store(n))
    with cluster(workers, "1GB") as client:
        started = time.perf_counter()
        result = bs.compare(dataset.images, dataset.label)
        seconds = time.perf_counter() - started
        peak, spill = max(client.run(peak_bytes).values()), sum(client.run(spilled).values())
    cells = [
        f"{n:,}",
        f"{dataset.images.nbytes / 1e9:.1f} GB",
        str(workers),
        f"{seconds:.1f} s",
        f"{peak / 1e6:.0f} MB, plan {result.plan['worker_memory'] / 1e6:.0f}",
        f"{peak_bytes() / 1e6:.0f} MB, plan {result.plan['client_memory'] / 1e6:.0f}",
        f"{spill:.0f} B",
        f"{result.accuracy.max().item():.4f}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    for n, _ in RUNS:
        store(n)
    print("| images | pixels | workers | time | worker peak | client peak | spilled | accuracy |")
    print("|--:|--:|--:|--:|--:|--:|--:|--:|", flush=True)
    for run in RUNS:
        command = [sys.executable, "-m", "benchmarks.scaling", *map(str, run)]
        subprocess.run(command, check=True, env=clean_environment())


if __name__ == "__main__":
    measure_here(*map(int, sys.argv[1:])) if sys.argv[1:] else main()

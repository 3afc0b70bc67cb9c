"""Runs jobs on two worker processes, and prints each one's planned and measured peak memory."""

import ctypes
import gc
import json
import re
import sys
from pathlib import Path

import numpy as np


def peak_and_reset():
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return peak


def jobs(bs, folder):
    rng = np.random.default_rng(0)

    def stored(name, n, p):
        mixing = rng.standard_normal((40, p), np.float32) * (20 / np.arange(1, 41))[:, None]
        images = (rng.standard_normal((n, 40), np.float32) @ mixing.astype("f4") + 128).clip(0, 250)
        images = images.astype("u1") + rng.integers(0, 5, (n, p), np.uint8)
        ds = bs.write_dataset(folder / name, images, label=np.arange(n) % 10)
        return ds.images, ds.label

    tall, wide = stored("tall", 12_000, 2_000), stored("wide", 1_500, 30_000)
    long = stored("long", 1_000_000, 16)
    return {
        "tall": (bs.LDA(standardize=True), tall, {}),
        "tall folds": (bs.compare, tall, {"cv": 3, "dimensions": [5, 20]}),
        "wide": (bs.LDA(), wide, {}),
        "wide folds": (bs.compare, wide, {"cv": 3, "dimensions": [5, 20]}),
        "both": (bs.PCA(25, solver="krylov"), wide, {}),
        "neighbours": (bs.KNeighbors(), long, {}),
    }


def main():
    import bigsubspace as bs
    from bigsubspace.engine.runtime.clusters import local_cluster

    measured = {}
    with local_cluster(2) as cluster, cluster.get_client() as client:
        waiting = jobs(bs, Path(sys.argv[1]))
        while waiting:  # Each model is dropped before the next is measured.
            name, (work, data, options) = waiting.popitem()
            plan = bs.plan(work, *data, **options)
            client.run(peak_and_reset), peak_and_reset()
            if work is bs.compare:
                work(*data, **options)
            elif hasattr(work.fit(*data), "n_neighbors"):
                # As a matrix, the distances from these rows to a million would take 40 GB.
                assert work.score(data[0][:5000], data[1][:5000]) == 1
            measured[name] = {
                "route": plan.route,
                "worker": max(client.run(peak_and_reset).values()),
                "worker_planned": plan.worker_memory,
                "client": peak_and_reset(),
                "client_planned": plan.client_memory,
            }
    print(json.dumps(measured))


if __name__ == "__main__":
    main()

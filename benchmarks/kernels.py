"""``python -m benchmarks.kernels``: each kernel's rate on one core, beside that core's peak.

A peak is the best rate that the same instructions reach on large matrices that suit them.
"""

import timeit

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks import inputs
from benchmarks.harness import restart_unhindered
from bigsubspace.core.gaussian import GaussianRule
from bigsubspace.core.moments import Multiplier
from bigsubspace.core.pixel_sums import ByteSums
from bigsubspace.core.products import add_cross_product
from bigsubspace.core.statistics import Scatter
from bigsubspace.core.subspaces import Projection


def rate(multiply_adds, call):
    return multiply_adds / min(timeit.repeat(call, number=1, repeat=15)) / 1e9


def main():
    rng = np.random.default_rng(0)
    square, total = rng.random((2048, 2048)), np.zeros((1536, 1536))
    pair, octets = np.stack([square, square.T]), (square[:, :1536] * 255).astype("u1")
    singles = pair.astype("f4")
    peaks = {
        "8-bit": rate(2048 * 1536**2 / 2, lambda: add_cross_product(total, octets)),
        "float32": rate(2048**3, lambda: np.matmul(*singles)),
        "float64": rate(2048**3, lambda: np.matmul(*pair)),
    }
    rows, codes = (values[:4096] for values in inputs.fashion())
    floats, wide = rows.astype("f4"), inputs.varied(512, (128, 128))[0].reshape(512, -1)
    exact, inexact = ByteSums.empty(10, 784), Scatter.empty(10, 784)
    project = Projection(rows.mean(axis=0), rng.random((50, 784)))
    krylov = Multiplier(rng.random((79, 16384), "f4"), np.zeros(16384, "f4"), False, False)
    rule = GaussianRule(rng.random((10, 50)), np.tile(np.eye(50), (10, 1, 1)), np.ones(10))
    scores, half = project(rows), 4096 * 784**2 / 2
    kernels = [
        ("scatter of 4,096 x 784 uint8, 10 classes", "8-bit", half, lambda: exact.add(rows, codes)),
        ("the same of float32", "float32", half, lambda: inexact.add(floats, codes)),
        ("Krylov step, 512 x 16,384 by 79", "float32", 158 * wide.size, lambda: krylov([wide])),
        ("projection to 50", "float64", 50 * rows.size, lambda: project(rows)),
        ("QDA of 10 classes in 50", "float64", 500 * scores.size, lambda: rule.predict(scores)),
    ]
    print({pool.get("architecture") for pool in threadpool_info()}, end="\n\n")
    print("| kernel | arithmetic | G multiply-adds/s | peak | share |\n|---|---|--:|--:|--:|")
    for name, kind, work, call in kernels:
        found = rate(work, call)
        print(f"| {name} | {kind} | {found:.0f} | {peaks[kind]:.0f} | {found / peaks[kind]:.0%} |")


if __name__ == "__main__":
    restart_unhindered()
    with threadpool_limits(1):
        main()

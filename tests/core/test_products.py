"""The cross product, on every path that this processor can run, against int64 arithmetic."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bigsubspace.core import byte_kernel, products
from bigsubspace.core.products import add_cross_product

INSTRUCTIONS = {each.feature: each for each in byte_kernel.supported_instructions()}
LAYOUTS = {
    "by row": lambda rows: rows,
    "by column": lambda rows: np.pad(rows.T.copy(), ((0, 0), (3, 2)))[:, 3:-2].T,
    "reversed": lambda rows: rows[::-1, ::-1].copy()[::-1, ::-1],
    "strided": lambda rows: rows.repeat(2, axis=1)[:, ::2],
}


@pytest.fixture(scope="module", params=["blas", *INSTRUCTIONS])
def path(request):
    """Sends 8-bit rows of any size down one path."""
    instructions = [INSTRUCTIONS[request.param]] if request.param in INSTRUCTIONS else []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(byte_kernel, "supported_instructions", lambda: instructions)
        patch.setattr(products, "KERNEL_COST", 0)
        patch.setattr(products, "_loader", products._KernelLoader())
        kernel = products._loader.kernel_for(pixels(1, 1))
        assert ([kernel.instruction] if kernel else []) == instructions
        yield


def pixels(n, p, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (n, p), np.uint8)


def exact(rows):
    centred = rows.astype(np.int64) - 128
    return np.einsum("ni,nj->ij", centred, centred)


def assert_adds_exactly(rows):
    """The total starts from other values, between two margins that must stay untouched."""
    p = rows.shape[1]
    memory = np.arange(p * p + 64 * p, dtype=np.float64)
    before = memory.copy()
    inside = slice(32 * p, 32 * p + p * p)
    add_cross_product(memory[inside].reshape(p, p), rows)
    added = memory - before
    np.testing.assert_array_equal(np.tril(added[inside].reshape(p, p)), np.tril(exact(rows)))
    added[inside] = 0
    assert not added.any()


@given(n=st.integers(0, 70), p=st.integers(1, 70), layout=st.sampled_from(list(LAYOUTS)))
def test_any_small_shape_is_exact(path, n, p, layout):
    assert_adds_exactly(LAYOUTS[layout](pixels(n, p)))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(2049, 1), (4099, 33), (2050, 150), (7, 1030)])
def test_many_blocks_and_panels_are_exact(path, shape, layout):
    rows = LAYOUTS[layout](pixels(*shape))
    rows.flags.writeable = False
    assert_adds_exactly(rows)


def test_black_and_white_rows_do_not_overflow(path):
    rows = np.tile(np.array([0, 255, 0, 255, 255], np.uint8), (300_001, 1))
    rows[::3, 4] = 0
    assert_adds_exactly(rows)


def test_a_total_in_another_layout_is_exact(path):
    rows = pixels(50, 20)
    total = np.zeros((20, 40))[:, ::2]
    add_cross_product(total, rows)
    np.testing.assert_array_equal(np.tril(total), np.tril(exact(rows)))


def test_a_total_of_the_wrong_shape_or_read_only_is_refused(path):
    total = np.zeros((4, 4))
    with pytest.raises(ValueError, match="do not match"):
        add_cross_product(total, pixels(9, 5))
    total.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        add_cross_product(total, pixels(9, 4))


def test_threads_share_the_kernel(path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(assert_adds_exactly, [pixels(3000, 40 + seed, seed) for seed in range(12)]))


def test_the_kernel_is_compiled_once_and_only_after_enough_work(monkeypatch):
    compiled = []
    monkeypatch.setattr(products, "_fastest_kernel", lambda: compiled.append(True))
    monkeypatch.setattr(products.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(products, "KERNEL_COST", 25_000)
    monkeypatch.setattr(products, "_loader", products._KernelLoader())
    for expected in (0, 0, 1, 1):
        assert_adds_exactly(pixels(100, 10))
        assert len(compiled) == expected


def test_blas_serves_where_compiled_code_may_not_run(monkeypatch):
    def forbid():
        raise PermissionError("cannot allocate executable memory")

    monkeypatch.setattr(byte_kernel.llvm, "check_jit_execution", forbid)
    monkeypatch.setattr(products, "KERNEL_COST", 0)
    monkeypatch.setattr(products, "_loader", products._KernelLoader())
    assert_adds_exactly(pixels(100, 10))


def test_a_small_job_imports_no_compiler():
    script = (
        "import sys, numpy as np; from bigsubspace.core.products import add_cross_product;"
        "add_cross_product(np.zeros((64, 64)), np.ones((1797, 64), np.uint8));"
        "assert 'llvmlite' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("dtype", "scale", "tolerance"),
    [
        (np.float64, 1, 1e-13),
        (np.float32, 1, 1e-5),
        (np.float32, 1e25, 1e-13),
        (np.float32, 1e-25, 1e-13),
        (np.float32, [1, 1, 1e-21, 1, 1, 1], 1e-13),
        (np.float16, 1000, 1e-13),
        (np.uint16, 60_000, 0),
    ],
)
def test_other_types_give_the_whole_matrix_at_any_scale(dtype, scale, tolerance):
    rows = (np.random.default_rng(0).random((300, 6)) * scale).astype(dtype)
    rows[:, 0] = 0
    total = np.zeros((6, 6))
    add_cross_product(total, rows)
    add_cross_product(total, rows)
    expected = 2 * np.einsum("ni,nj->ij", rows, rows, dtype=np.float64)
    np.testing.assert_allclose(total, expected, rtol=tolerance)
    np.testing.assert_array_equal(total, total.T)

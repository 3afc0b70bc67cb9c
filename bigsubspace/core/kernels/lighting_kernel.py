"""The lighting chain of Tan and Triggs, in a few sweeps of a plane while it is in the cache."""

from collections.abc import Callable
from functools import lru_cache
from math import log

import numpy as np
from llvmlite import ir

from bigsubspace.core.kernels.float_code import FloatWriter, aligned_zeros
from bigsubspace.core.kernels.vector_code import BYTE, INDEX, ONE, WORD, ZERO

Blur = tuple[float, ...]

# The same on every processor, so that sums are taken in one order.
LANES = 32
# The exponent of the means that measure contrast, and the limit of the result in their units.
ALPHA, TAU = 0.1, 10.0
# Fainter differences count as this in the means. At ALPHA, mere rounding would weigh as detail.
FAINTEST = 1e-4
# Stands for zero, which has no logarithm.
DARKEST = 1e-37


def equalized(planes: np.ndarray, gamma: float, blurs: tuple[Blur, Blur]) -> np.ndarray:
    """Bytes of ``128 + 127 tanh(x / TAU)``, where x is a difference of blurs over its contrast.

    Parameters
    ----------
    planes : ndarray of shape (n, height, width)
        On any scale. Black is zero, or a plane's least value if that is lower.
    gamma : float
    blurs : two tuples
        The weights of the inner and the outer filter, from the centre outwards.

    Returns
    -------
    ndarray of the same shape, uint8
    """
    radius, (n, height, width) = max(map(len, blurs)) - 1, planes.shape
    black = np.minimum(planes.min(axis=(1, 2)), 0).astype(float)
    span = planes.max(axis=(1, 2)) - black
    levels = np.stack([black, 1 / np.where(span, span, 1)], axis=1).astype(np.float32)
    right = radius + -(width + 2 * radius) % LANES
    padded = np.pad(planes, ((0, 0), (radius, radius), (radius, right)), "symmetric")
    source, (tall, wide) = padded.astype(np.float32, order="C"), padded.shape[1:]
    # Each row's last vector overshoots into the next row, and the last row's into a margin.
    result = np.empty(planes.size + LANES, np.uint8)
    arrays = source, levels, *aligned_zeros(4, tall * wide + 2 * LANES), result
    _compiled(gamma, blurs)(*(array.ctypes.data for array in arrays), n, height, width, tall, wide)
    return result[:-LANES].reshape(planes.shape)


@lru_cache(16)
def _compiled(gamma: float, blurs: tuple[Blur, Blur]) -> Callable[..., None]:
    w = FloatWriter(LANES, 7, 5)
    source, levels, corrected, lines, differences, powers, result = w.args[:7]
    n, height, width, tall, wide = w.args[7:]
    area, padded_area, step = w.mul(height, width), w.mul(tall, wide), INDEX(LANES)
    line_starts, zero, radius = (ZERO, w.add(wide, step)), w.constant(0), max(map(len, blurs)) - 1

    def blurred(which: int, array: ir.Value, first: ir.Value, stride: ir.Value) -> ir.Value:
        """A filter's sum over the pixels that lie `stride` apart from `first` on."""
        total = zero
        for k, weight in enumerate(blurs[which]):
            ends = [w.get(array, w.offset(INDEX(radius + j), stride, first)) for j in (k, -k)]
            total = w.multiply_add(w.constant(weight), w.fadd(*ends) if k else ends[0], total)
        return total

    def mean(term: Callable[[ir.Value], ir.Value]) -> ir.Value:
        """Of the term at each pixel of the plane."""
        sums = [zero]
        with w.loop(ZERO, area, step, sums) as i:
            left = w.spread(w.trunc(w.sub(area, i), WORD))
            is_pixel = w.icmp_signed("<", w.vector(list(range(LANES))), left)
            sums[0] = w.fadd(sums[0], w.select(is_pixel, term(i), zero))
        return w.fdiv(w.total(sums[0]), w.sitofp(w.spread(w.trunc(area, WORD)), w.floats))

    def kept_power(i: ir.Value) -> ir.Value:
        power = w.power(w.larger(w.absolute(w.get(differences, i)), w.constant(FAINTEST)), ALPHA)
        w.put(powers, i, power)
        return power

    with w.loop(ZERO, n) as plane:
        black, gain = (w.get_one(levels, w.offset(plane, INDEX(2), j)) for j in (ZERO, ONE))
        with w.loop(ZERO, padded_area, step) as i:
            light = w.fmul(w.fsub(w.get(source, w.offset(plane, padded_area, i)), black), gain)
            w.put(corrected, i, w.power(w.larger(light, w.constant(DARKEST)), gamma))
        with w.loop(ZERO, height) as y:
            with w.loop(ZERO, wide, step) as x:
                downs = [blurred(i, corrected, w.offset(y, wide, x), wide) for i in (0, 1)]
                for start, down in zip(line_starts, downs, strict=True):
                    w.put(lines, w.add(start, x), down)
            with w.loop(ZERO, width, step) as x:
                both = (blurred(i, lines, w.add(at, x), ONE) for i, at in enumerate(line_starts))
                w.put(differences, w.offset(y, width, x), w.fsub(*both))
        # The two stages of equalizing divide by powers of two means, whose product is one mean.
        cap = w.fmul(mean(kept_power), w.constant(TAU**ALPHA))
        gain = w.power(mean(lambda i: w.smaller(w.get(powers, i), cap)), -1 / ALPHA)
        # 1 + tanh(t) = 2 / (1 + exp(-2 t))
        slope = w.fmul(gain, w.constant(-2 / log(2) / TAU))
        with w.loop(ZERO, area, step) as i:
            exponent = w.fmul(w.get(differences, i), slope)
            decay = w.exp2(w.smaller(w.larger(exponent, w.constant(-30)), w.constant(30)))
            level = w.fadd(w.fdiv(w.constant(254), w.fadd(decay, w.constant(1))), w.constant(1.5))
            octets = w.trunc(w.fptosi(level, w.vector), ir.VectorType(BYTE, LANES))
            w.store(octets, w.at(result, BYTE, w.offset(plane, area, i)), align=1)
    return w.compiled()

"""Slow, obvious twins of the steps: one image at a time, by SciPy in double precision."""

import numpy as np
from scipy import ndimage


def lighting(image, gamma=0.2, sigmas=None):
    """Before rounding."""
    if image.ndim == 3:
        return np.dstack([lighting(plane, gamma, sigmas) for plane in np.moveaxis(image, 2, 0)])
    x = image.astype(float)
    x -= min(x.min(), 0)
    x = (x / (x.max() or 1)) ** gamma
    inner = max(0.5, np.sqrt(x.size) / 120)
    inner, outer = sigmas or (inner, 2 * inner)
    blurs = [ndimage.gaussian_filter(x, sigma, truncate=3) for sigma in (inner, outer)]
    x = blurs[0] - blurs[1]
    size = np.maximum(np.abs(x), 1e-4)
    first = np.mean(size**0.1) ** 10
    second = np.mean(np.minimum(10, size / first) ** 0.1) ** 10
    return 128 + 127 * np.tanh(x / first / second / 10)


def gabor_filter(number):
    angle, phase, frequency, sigma, row, column = (0.5 + number * np.sqrt([2, 3, 5, 7, 11, 13])) % 1
    y, x = np.meshgrid(np.arange(-1, 4) - 2 * row, np.arange(-1, 4) - 2 * column, indexing="ij")
    along = x * np.cos(np.pi * angle) + y * np.sin(np.pi * angle)
    kernel = np.cos(2 * np.pi * (0.15 + 0.35 * frequency) * along + np.pi * phase)
    kernel *= np.exp(-(x**2 + y**2) / 2 / (0.9 + 0.9 * sigma) ** 2)
    return (kernel - kernel.mean()) / (5 * kernel.std())


def bilinear_means(plane, shape):
    for count in shape:
        width, pixels = len(plane) / count, np.arange(len(plane)) + 0.5
        tents = (
            np.interp(pixels, width * (i + np.arange(-0.5, 2)), [0, 1, 0]) for i in range(count)
        )
        plane = np.array([np.average(plane, axis=0, weights=tent) for tent in tents]).T
    return plane


def gabor(image, grid, size=None, filters=64):
    """Before rounding. `size` is what the image shrinks to."""
    planes = np.moveaxis(np.atleast_3d(image).astype(float), 2, 0)
    planes -= planes.min()
    planes = np.array([bilinear_means(plane, size) for plane in planes]) if size else planes
    planes /= planes.std() or 1
    grey = planes.mean(axis=0)
    mean = ndimage.uniform_filter(grey, 5, mode="nearest")
    floor = 0.02**2 + (0.04 * mean) ** 2

    def responses(plane, kernels, extra):
        deviation = np.sqrt(ndimage.uniform_filter(plane**2, 5, mode="nearest") + extra + floor)
        return [ndimage.correlate(plane, kernel, mode="nearest") / deviation for kernel in kernels]

    maps = responses(grey, map(gabor_filter, range(filters)), -(mean**2))
    for plane in planes if len(planes) > 1 else ():
        kernels = [np.full((5, 5), 0.2), *map(gabor_filter, range(3))]
        maps += responses(plane - grey, kernels, mean**2 / len(planes))
    pooled = [bilinear_means(np.maximum(s * r - 0.4, 0), grid) for s in (1, -1) for r in maps]
    return np.minimum(128 * np.sqrt(np.dstack(pooled)), 255).ravel()

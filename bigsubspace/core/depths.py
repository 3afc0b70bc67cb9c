"""Refusals of images that are on another scale than those a model was trained on."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bigsubspace.errors import InputError

WHITE = {"uint8": 255, "uint16": 65535}
# Whole grey levels are 255 times as bright as fractions of white. No mere image differs this much.
BRIGHTER = 30
# The brightest of some fractions lies here: above rounding noise, and overshooting white a little.
FRACTIONS = 1e-6, 2


def check_depth(expected: np.dtype, given: np.dtype, whose: str, strict: bool) -> None:
    """Refuse 16-bit images for 8-bit ones and, if `strict`, floats for either; and the reverse."""
    types = {expected.name, given.name}
    mixes_floats = bool(types & WHITE.keys()) and "f" in (expected.kind, given.kind)
    if types == WHITE.keys() or (strict and mixes_floats):
        raise InputError(
            f"These images are {given.name} and the {whose} pixels were {expected.name}, so they "
            "may be on different scales. Bring them to one depth, as ingest --depth does."
        )


def scale_guard(
    expected: np.dtype, given: np.dtype, training: np.ndarray
) -> Callable[[np.ndarray], None] | None:
    """A check of each block, where only values can tell grey levels from fractions of white.

    `training` holds the training images, or means of them.
    """
    if expected.kind in "iu" and given.kind == "f" and training.max() > FRACTIONS[1]:
        return partial(_refuse_fractions, expected.name, bool(training.max() > BRIGHTER))
    if expected.kind == "f" and given.kind in "iu" and 0 <= training.min() <= training.max() <= 1:
        return partial(_refuse_levels, max(FRACTIONS[1], BRIGHTER * float(training.mean())))
    return None


def _refuse_fractions(depth: str, is_bright: bool, pixels: np.ndarray) -> None:
    top = pixels.max()
    if not FRACTIONS[0] < top <= FRACTIONS[1] or pixels.min() < -top / 4:
        return
    if (is_bright and top == 1) or (pixels % 1).any():
        raise InputError(
            f"The model was trained on {depth} grey levels, and these images go up to {top:.3g}. "
            f"If white is 1 in them, multiply by {WHITE.get(depth, 255)}. If they are truly so "
            f"dark, cast them to {depth}."
        )


def _refuse_levels(brightest: float, pixels: np.ndarray) -> None:
    if pixels.mean() > brightest:
        raise InputError(
            f"The model was trained on fractions, and these {pixels.dtype} images go up to "
            f"{pixels.max()}. Scale them as its own were: divide by "
            f"{WHITE.get(pixels.dtype.name, 255)}, if white was 1. If they are on that scale "
            "already, cast them to float."
        )

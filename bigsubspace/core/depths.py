"""Refusals of images that are on another scale than those a model was trained on."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bigsubspace.errors import InputError

WHITE = {"uint8": 255, "uint16": 65535}
# Whole grey levels are 255 times as bright as fractions of white. No mere image differs this much.
BRIGHTER = 30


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
    if expected.name in WHITE and given.kind == "f" and training.max() > 1:
        return partial(_refuse_fractions, expected.name)
    if expected.kind == "f" and given.name in WHITE and abs(training).max() <= 1:
        return partial(_refuse_levels, max(1, BRIGHTER * float(abs(training).mean())))
    return None


def _refuse_fractions(depth: str, pixels: np.ndarray) -> None:
    if pixels.max() <= 1 and (pixels % 1).any():
        raise InputError(
            f"The model was trained on {depth} grey levels, and these images are fractions, none "
            f"above 1. Give them as it was given its own: times {WHITE[depth]}, if white is 1."
        )


def _refuse_levels(brightest: float, pixels: np.ndarray) -> None:
    if pixels.mean() > brightest:
        raise InputError(
            f"The model was trained on fractions, and these {pixels.dtype} images go up to "
            f"{pixels.max()}. Scale them as its own were: divide by {WHITE[pixels.dtype.name]}, if "
            "white was 1. If they are on that scale already, cast them to float."
        )

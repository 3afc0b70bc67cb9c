"""Telling from their values that images are on another scale than a model's training images.

The usual scales lie far apart: -1 to 1, 0 to 1, 0 to 255 and 0 to 65535. An image is refused only
if no darkness or brightness explains it and it is unlike the training images that were sampled, and
a block only if nearly all of a sample of it is.
"""

from dataclasses import astuple, dataclass

import numpy as np

from bigsubspace.errors import InputError

WHITE = {"uint8": 255, "uint16": 65535}
# Fractions of white end below this, allowing for the overshoot of a spline or of noise.
UNIT = 1.25
# Means of floats that stay below this, such as those of z-scores, are not grey levels.
SMALL = 4
# An image with nothing beyond this is blank, and fits any scale.
BLANK = 1e-6
# No mere image is this many times as bright as the average one.
BRIGHTER = 30
# From so many images on, what they all share is no accident. It is also the size of the sample.
BATCH = 16
# Rows of fewer floats than this are measurements, which have no black or white.
FEWEST_PIXELS = 16
# A kind of image that is rarer than this in training does not explain a whole batch of its kind.
RARE = 0.05
_MOST_TYPICAL_ROWS = 256
_SAMPLED_ROWS, _SAMPLED_VALUES = 128, 2**20


@dataclass(frozen=True)
class Brightness:
    """The least, mean and greatest value of an image, or of some training images or their means."""

    low: float
    mean: float
    top: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Brightness":
        """Of one flat image, or of a sample of rows. NaN, as under a mask, is passed over."""
        if values.ndim > 1:
            values = values[:: -(-len(values) // _MOST_TYPICAL_ROWS)]
        if np.isnan(values.max()):
            values = np.append(values[~np.isnan(values)], 0)
        return cls(float(values.min()), float(values.mean(dtype=float)), float(values.max()))

    @property
    def extent(self) -> float:
        """How far from zero the values reach."""
        return max(self.top, -self.low)


def sampled_brightness(images: np.ndarray) -> np.ndarray:
    """The least, mean and greatest finite value of each of a few images, of shape (m, 3)."""
    count = min(len(images), _SAMPLED_ROWS, max(1, _SAMPLED_VALUES // images[0].size))
    # Not evenly spaced, since classes often take turns.
    rows = images[np.random.default_rng(0).choice(len(images), count, replace=False)]
    rows = rows.reshape(count, -1)
    if rows.dtype.kind == "f" and not np.isfinite(rows).all():
        rows = np.ma.masked_invalid(rows)
    return np.array([rows.min(axis=1), rows.mean(axis=1, dtype=float), rows.max(axis=1)]).T


@dataclass(frozen=True)
class ScaleCheck:
    """Called on a block of flat images; raises InputError if they are on another scale.

    Attributes
    ----------
    trained : dtype
        Of the training images.
    typical : Brightness
        Of the training images, or of means of them.
    is_batch : bool
        Whether the new images number `BATCH` or more, in all blocks together.
    sampled : ndarray of shape (m, 3), optional
        The `sampled_brightness` of the training images. It shows what their mean hides: that some
        of them are very dark, say, or fall below zero.
    """

    trained: np.dtype
    typical: Brightness
    is_batch: bool
    sampled: np.ndarray | None = None

    def __call__(self, pixels: np.ndarray) -> None:
        if pixels.shape[1] < FEWEST_PIXELS and self.trained.kind == pixels.dtype.kind == "f":
            return
        sample = pixels[:: -(-len(pixels) // BATCH)]
        remedies, fitting = [], 0
        for image in sample:
            seen = Brightness.of(image)
            if seen.extent <= BLANK:
                continue
            if (remedy := self._remedy(image, seen)) and not self._is_familiar(seen):
                remedies.append(remedy)
            elif 4 * (fitting := fitting + 1) > len(sample):
                return
        if len(remedies) > 3 * fitting:
            seen, typical = Brightness.of(sample), self.typical
            raise InputError(
                f"These {pixels.dtype} images run from {seen.low:.3g} to {seen.top:.5g}, and the "
                f"{self.trained} training images, whose mean is {typical.mean:.3g}, were on "
                f"another scale. Scale them as those were: {remedies[0]}."
            )

    def _is_familiar(self, seen: Brightness) -> bool:
        """Whether training images had much the same least, mean and greatest value."""
        if self.sampled is None:
            return False
        extents = np.maximum(abs(self.sampled).max(axis=1), seen.extent)
        share = np.mean(abs(self.sampled - astuple(seen)).max(axis=1) <= extents / 3)
        return bool(share > (RARE if self.is_batch else 0))

    def _remedy(self, image: np.ndarray, seen: Brightness) -> str | None:
        """What to do about an image, if it cannot be on the training scale."""
        typical = self.typical
        if not typical.extent:  # Blank training images, as a first batch may be, fit any scale.
            return None
        if self.trained.kind in "bf" and typical.extent <= (SMALL if typical.low < 0 else UNIT):
            return self._against_fractions(image, seen)
        is_whole = self.trained.kind in "iu"
        if typical.top > (2 if is_whole else SMALL) and typical.low >= -typical.top / BRIGHTER:
            return self._against_levels(image, seen)
        return None

    def _against_fractions(self, image: np.ndarray, seen: Brightness) -> str | None:
        typical = self.typical
        level = max(typical.mean, -typical.low)
        is_far_brighter = seen.mean > min(BRIGHTER * level, max(2, 8 * level))
        # Centred training images may spread any distance round their mean.
        is_telling = typical.low >= 0 or self.is_batch or _is_whole(image)
        if seen.low >= 0 and seen.top > 2 and seen.mean > 0.5 and is_far_brighter and is_telling:
            return f"if white was 1 in training, divide by {255 if seen.top < 510 else 65535}"
        # Taking 0..1 to -1..1 lowers the mean by 1 - mean, and the way back raises it by half that.
        drop = (typical.mean - seen.mean) / max(1 - typical.mean, BLANK)
        is_lowered = seen.low < -0.5 and (drop > 0.5 or seen.mean < typical.mean / 2)
        if typical.low >= 0 and typical.top > 0.25 and is_lowered:
            # Bright training images, such as pages, have a mean above 0 even from -1 to 1.
            is_telling = self.is_batch or (typical.mean < 0.6 and seen.extent <= UNIT)
            if is_telling and seen.extent <= SMALL:
                return "undo their centring, as (X + 1) / 2 does for -1 to 1"
        was_centred = -typical.low > min(0.5, typical.mean)
        if was_centred and self.is_batch and 0 <= seen.low < seen.top <= UNIT and drop < -0.25:
            return "centre them, as 2 * X - 1 does if training was from -1 to 1"
        return None

    def _against_levels(self, image: np.ndarray, seen: Brightness) -> str | None:
        typical = self.typical
        white = WHITE.get(self.trained.name, 255 if typical.top < 510 else 65535)
        # Unsigned pixels have known limits. Floats may be below zero by noise, or bright by nature.
        is_telling = self.is_batch or self.trained.kind == "u"
        looks_8_bit = self.is_batch and 127 < seen.top <= 255
        if seen.low < -min(0.25, seen.extent / 4) and seen.mean < typical.mean / 8:
            is_full_range = seen.extent <= UNIT and seen.low < -0.5
            # A component, which has unit length, may be projected like an image.
            is_image = seen.extent > 0.1 and not np.isclose(np.linalg.norm(image), 1, 1e-3)
            if (is_telling or is_full_range) and is_image:
                return f"undo their centring, as (X + 1) * {white / 2} does for -1 to 1"
        elif seen.top <= UNIT:
            if _is_whole(image):  # Dark grey levels, unless image after image is black and white.
                is_telling = typical.top > BRIGHTER and (image.dtype.kind == "b" or self.is_batch)
            else:  # Among floats, a few may be merely dark, unless they show signs of a division.
                is_telling = self.is_batch or self.trained.kind in "iu" or _was_divided(image)
            if image.dtype.kind in "bf" and is_telling:
                return (
                    f"if white is 1 in them, multiply by {white}. If they are truly so dark, "
                    "round them to an integer type"
                )
        elif typical.top < 510 < seen.top and seen.mean > BRIGHTER * typical.mean:
            if is_telling or image.dtype == np.uint16:
                return "if they have 16 bits and the training images had 8, divide by 257"
        elif typical.mean > 510 and (image.dtype == np.uint8 or looks_8_bit):
            return "if they have 8 bits and the training images had 16, multiply by 257"
        return None


def _was_divided(image: np.ndarray) -> bool:
    """Whether this is an image over its own brightest pixel, or a bright one of bytes over 255."""
    levels = np.nan_to_num(image) * 255.0
    return levels.max() == 255 or (
        levels.max() > 8 and np.allclose(levels, levels.round(), 0, 1e-3)
    )


def _is_whole(image: np.ndarray) -> bool:
    return image.dtype.kind != "f" or not np.nan_to_num(image % 1).any()

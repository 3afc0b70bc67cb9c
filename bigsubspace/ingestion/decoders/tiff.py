"""TIFF pages as pictures. tifffile gives the stored samples, and the tags say what they mean."""

import struct
from dataclasses import replace
from functools import partial
from typing import IO, Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from bigsubspace.ingestion.decoders.decoded import (
    BadImageError,
    Frames,
    Picture,
    check_size,
    rgb_of_cmyk,
    split_alpha,
    stretched_to_bytes,
    upright,
)

_COLOR_SAMPLES = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)


def tiff_frames(file: IO[bytes]) -> Frames:
    """Every page but the thumbnails."""
    tiff = tifffile.TiffFile(file, name="image")
    pages: list[Any] = [page.aspage() for page in tiff.pages]
    _check_no_page_is_lost(tiff, len(pages))
    full = [page for page in pages if not page.is_reduced]
    if not full:
        raise BadImageError("holds only a preview, as a camera's raw file does")
    return [partial(_picture, page) for page in full]


def _check_no_page_is_lost(tiff: tifffile.TiffFile, found: int) -> None:
    """tifffile only logs a chain of pages that breaks off."""
    if found:
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        (link,) = struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))
    if not found or link:
        raise BadImageError(f"is damaged (it breaks off after {found} pages)")
    if (stated := (tiff.imagej_metadata or {}).get("images", 1)) > found > 0:
        page = tiff.pages.first
        # A slice saved from a stack may keep the stack's description.
        if tiff.filehandle.size >= stated * page.nbytes and page.is_contiguous:
            raise BadImageError(f"is an ImageJ stack of {stated} images with {found} TIFF pages")


def _picture(page: Any) -> Picture:
    check_size(page.imagelength, page.imagewidth, page.samplesperpixel * page.imagedepth)
    colors = _COLOR_SAMPLES.get(page.photometric)
    if colors is None or page.imagedepth > 1 or page.dtype is None or page.dtype.kind == "c":
        raise BadImageError("is a kind of TIFF that is neither grey, palette, RGB, CMYK nor Lab")
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
    if page.compression != COMPRESSION.NONE and max(ends) > page.parent.filehandle.size:
        raise BadImageError("is damaged (it is cut short)")
    samples = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    samples = np.moveaxis(samples, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    samples = upright(samples, page.tags.valueof("Orientation"))
    white = _stated_white(page)
    extra = page.extrasamples[0] if page.extrasamples else None
    if samples.shape[2] > colors + (extra in _ALPHAS):
        # Further samples of a colour image are padding. Of a grey one they are data.
        if colors == 1:
            return Picture(samples, stated_white=white)
        samples = samples[..., : colors + (extra in _ALPHAS)]
    values = _interpreted(samples[..., :colors], page)
    if samples.shape[2] > colors:
        values = np.dstack([values, _at_least_bytes(samples[..., colors:], page)])
    return replace(split_alpha(values, extra == EXTRASAMPLE.ASSOCALPHA), stated_white=white)


def _stated_white(page: Any) -> int | None:
    bits = page.bitspersample
    partly = page.dtype == np.uint16 and bits < 16 and page.photometric != PHOTOMETRIC.PALETTE
    return (1 << bits) - 1 if partly else None


def _interpreted(samples: np.ndarray, page: Any) -> np.ndarray:
    """Grey with black at zero, or RGB."""
    if page.photometric == PHOTOMETRIC.PALETTE:
        # Entries have 16 bits, though some writers fill only the lower 8.
        palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        return palette.astype(np.uint8)[samples[..., 0].astype(np.uint16)]
    values = _at_least_bytes(samples, page)
    match page.photometric:
        case PHOTOMETRIC.MINISWHITE if values.dtype.kind == "u":
            return (1 << max(8, page.bitspersample)) - 1 - values
        case PHOTOMETRIC.SEPARATED:
            return rgb_of_cmyk(values)
        case PHOTOMETRIC.CIELAB:
            return _through_pillow("LAB", values)
        case PHOTOMETRIC.YCBCR if page.compression not in (COMPRESSION.JPEG, COMPRESSION.OJPEG):
            return _through_pillow("YCbCr", values)
    return values


def _at_least_bytes(samples: np.ndarray, page: Any) -> np.ndarray:
    bits = page.bitspersample
    narrow = isinstance(bits, int) and bits < 8
    return stretched_to_bytes(samples, (1 << bits) - 1) if narrow else samples


def _through_pillow(mode: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.itemsize > 1:
        raise BadImageError(f"is {mode} of more than 8 bits, which we cannot turn into RGB")
    image = Image.frombytes(mode, values.shape[1::-1], values.tobytes())
    return np.asarray(image.convert("RGB"))

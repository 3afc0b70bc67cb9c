"""Rows of captioned images in one axes, laid out for any shape of image."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from bigsubspace.reporting.canvas import SMALL, VERBATIM, new_axes, printable

# In inches, on a figure of its own. On other axes everything is scaled to fit.
WIDTH = 8.0
TALLEST = 1.5
LINE = 1.3 * SMALL / 72
GAP = 0.08
LONGEST_LINE = 32


@dataclass(frozen=True)
class Tile:
    """An image, the lines below it, and the values that take the two ends of its colour map."""

    image: np.ndarray
    caption: tuple[Any, ...]
    limits: tuple[float, float]
    signed: bool = False

    def layers(self) -> tuple[np.ndarray, dict[str, Any]]:
        """What `imshow` takes. Channels that are not red, green and blue lie side by side."""
        image, (low, high) = np.atleast_2d(self.image), self.limits
        high = high if high > low else low + 1
        if image.shape[2:] == (3,) and not self.signed:
            return np.clip((image.astype(float) - low) / (high - low), 0, 1), {}
        channels = image.reshape(*image.shape[:2], -1).transpose(0, 2, 1)
        colors = {"cmap": "RdBu_r" if self.signed else "gray", "vmin": low, "vmax": high}
        return channels.reshape(len(image), -1), colors


def span(images: np.ndarray) -> tuple[float, float]:
    """The darkest and brightest values."""
    return (float(images.min()), float(images.max())) if images.size else (0, 1)


def montage(tiles: list[Tile], columns: int, ax: Axes | None, fewest: int = 6) -> Axes:
    """Draw the tiles row by row, none wider than if there were `fewest` columns."""
    pitch = WIDTH / max(columns, fewest)
    down, across = tiles[0].layers()[0].shape[:2]
    across, down = max(across, down / 12), max(down, across / 6)  # A sliver could not be seen.
    scale = min(0.92 * pitch / across, TALLEST / down)
    width, height = scale * across, scale * down
    rows = [tiles[start : start + columns] for start in range(0, len(tiles), columns)]
    steps = [height + GAP + LINE * max(len(tile.caption) for tile in row) for row in rows]
    tops = np.cumsum([0, *steps])
    size = (pitch * len(rows[0]), tops[-1])

    ax = ax or new_axes((size[0] + GAP, size[1] + GAP))
    room = np.multiply(ax.get_position().size, ax.figure.bbox.size) / ax.figure.dpi
    font = SMALL * min(1, 1.3 * min(room / size))
    for place, tile in enumerate(tiles):
        row, column = divmod(place, columns)
        middle, top = (column + 0.5) * pitch, tops[row]
        pixels, colors = tile.layers()
        extent = (middle - width / 2, middle + width / 2, top + height, top)
        ax.imshow(pixels, extent=extent, **colors)
        text = "\n".join(_shortened(line, pitch - GAP) for line in tile.caption)
        ax.text(middle, top + height + 0.03, text, ha="center", va="top", size=font, **VERBATIM)
    ax.set(xlim=(0, size[0]), ylim=(size[1], 0), aspect="equal")
    ax.set_axis_off()
    return ax


def _shortened(line: Any, inches: float) -> str:
    font = FontProperties(size=SMALL)
    for limit in range(LONGEST_LINE, 3, -1):
        text = printable(line, limit)
        if text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] <= 72 * inches:
            break
    return text

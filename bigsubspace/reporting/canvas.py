"""The look that all figures share, and the one way that a user's text enters them."""

from collections.abc import Sequence
from typing import Any

from matplotlib import color_sequences
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Petroff's sequence, which stays distinct under colour blindness. Markers repeat the distinction.
COLORS = [color_sequences["petroff10"][at] for at in (0, 1, 2, 4, 9, 5, 3, 6, 7, 8)]
MARKERS = "os^Dv<P>X*"
FAINT = "0.8"
SMALL = 8
# Neither matplotlib's mathematics nor TeX may read a label or a path.
VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}


def new_axes(size: tuple[float, float] = (6, 4)) -> Axes:
    """The axes of a new pyplot figure, which a notebook shows."""
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def chart(ax: Axes | None, xlabel: str, ylabel: str, grid: bool = True) -> Axes:
    """Axes with their titles and a light frame."""
    ax = ax or new_axes()
    ax.set_xlabel(xlabel, **VERBATIM)
    ax.set_ylabel(ylabel, **VERBATIM)
    ax.spines[["top", "right"]].set_visible(False)
    if grid:
        ax.grid(color="0.92", linewidth=0.7)
        ax.set_axisbelow(True)
    return ax


def style_of(place: int) -> dict[str, Any]:
    """The colour and marker of a class or a classifier."""
    return {"color": COLORS[place % len(COLORS)], "marker": MARKERS[place % len(MARKERS)]}


def printable(value: Any, limit: int = 28) -> str:
    """A value as one line of at most `limit` characters, cut in the middle if need be."""
    text = "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in str(value))
    head = (limit - 1) // 3
    return text if len(text) <= limit else f"{text[:head]}…{text[head + 1 - limit :]}"


def legend(owner: Axes | Figure, entries: Sequence[tuple[Artist, Any]], **options: Any) -> None:
    """A legend of these artists and their names, as typed."""
    options = {"frameon": False, "fontsize": SMALL} | options
    made = owner.legend([artist for artist, _ in entries], [""] * len(entries), **options)
    for text, (_, name) in zip(made.get_texts(), entries, strict=True):
        text.set(text=printable(name, 40), **VERBATIM)

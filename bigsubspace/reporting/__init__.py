"""What a comparison found, in words, tables, figures and one HTML page."""

import lazy_loader

# `plot` brings in matplotlib, which a summary does without.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["plot"])

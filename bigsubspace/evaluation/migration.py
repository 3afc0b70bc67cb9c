"""Gives a result that an earlier release stored what a result now holds."""

import xarray as xr


def migrated(result: xr.Dataset) -> xr.Dataset:
    """The result, with whatever it lacks and can be known."""
    if "kind" in result and "is_principal" not in result:
        # Version 0.1.0 had two subspace methods, and no steps.
        result = result.assign(
            is_principal=result.kind == "pca",
            uses_labels=result.kind == "lda",
            n_steps=xr.zeros_like(result.kind, int),
        )
    return result

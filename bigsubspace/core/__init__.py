"""The mathematics, on arrays in memory. No Dask and no I/O."""

"""Plans, passes, checkpoints and clusters: the only code that builds Dask graphs."""

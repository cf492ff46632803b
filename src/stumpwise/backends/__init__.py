"""Training on rows that are elsewhere: on a Dask cluster or a GPU."""

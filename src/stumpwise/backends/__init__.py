"""Training on rows that are elsewhere: on a Dask cluster or a GPU.

The boosting loop, the algorithms and the split search are the same as in memory. A back end only supplies a `Shard`:
rows that can be summed into histograms, split and reweighted. Start at `shards`, which grows a tree from those sums.
`dask` has a shard on each worker, and `cuda` has one on the GPU.
"""

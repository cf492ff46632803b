"""The built-in tree: binning, histograms, splitting, partition, growth and prediction."""

"""A finished model as plain data, and what its raw scores mean. Nothing here trains a model or walks a tree.

Start at `model`, which has `Model` and `Link`. `terms` is a model's additive part, and `tasks` holds all that differs
between classes, labels and numbers. `temperature` and `thresholds` fit the link's few numbers, and `metrics` judges
predictions.
"""

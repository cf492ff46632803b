"""Choosing a model's settings by cross-validation."""

from stumpwise.boosting.tuning.search import SearchResult, refit, search

__all__ = ["SearchResult", "refit", "search"]

"""Choosing a model's settings by cross-validation."""

from stumpwise.boosting.tuning.search import SearchResult, search

__all__ = ["SearchResult", "search"]

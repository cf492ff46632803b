"""Choosing a model by cross-validation."""

from stumpwise.tuning.search import Interrupted, SearchResult, search, starting_settings

__all__ = ["Interrupted", "SearchResult", "search", "starting_settings"]

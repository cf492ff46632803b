"""Exact AdaBoost, fast."""

"""Compiling kernels and running them on threads. Nothing here knows about boosting."""

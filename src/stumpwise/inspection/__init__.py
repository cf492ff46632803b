"""Seeing inside a finished model. Each module is imported by itself, so that a command pays only for what it shows."""

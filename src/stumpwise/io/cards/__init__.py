"""A scorecard as a file: writing it, reading it back after edits, and exporting it."""

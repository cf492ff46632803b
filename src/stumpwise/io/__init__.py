"""People's files: data to polars data frames, predictions to CSV, and scorecards both ways."""

"""A finished model as plain data, and what its raw scores mean."""

"""Each module lists TABLES: generator functions whose docstring is a caption and whose items are rows."""

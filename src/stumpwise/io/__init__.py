"""Reading people's data files, writing predictions as CSV, and reading and writing scorecards.

A file becomes a training table in three steps, which `training_table.read_training` takes:

1. `open_file` unpacks and decodes it, and picks a reader by its content: `delimited`, `workbook`, `parquet`, `arff` or
   `libsvm`. For text and sheets, `headers` finds where the table starts. The result is a `RawTable` of cells as they
   are written; only LIBSVM files take a shorter, sparse path.
2. `typed_columns` decides each column's kind and converts its cells, by the rules in `data.parsing`.
3. `targets` reads the targets and infers the task, and `identifiers` finds the columns that only name rows.

`batches.read_batches` reads a file for a model that exists, and takes the kinds from the model. `options` holds what a
user or a model can say about a file, and `cells` the errors that name a cell. A value that could be read in two ways is
never guessed: the error names the option that settles it.
"""

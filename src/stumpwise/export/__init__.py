"""Models as files: the model file, which stumpwise reads back, and the exports, which run without stumpwise.

The model file is written and read by `model_file`, with `model_entries` for its arrays, trees and terms, `validation`
for the checks on loading, and `migrations` for earlier versions of the format.

For exports, and to add one, start at `dispatch`. It reduces the model to a `portable.Portable` and hands that to a
writer: `onnx_graph`, `c_source` or `sql_query`.
"""

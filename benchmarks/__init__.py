"""Timings and accuracy beside other libraries. `python -m benchmarks --help` lists the suites."""

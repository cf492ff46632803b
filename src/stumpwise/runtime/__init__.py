"""Compiling kernels and running them on threads. Nothing here knows about boosting.

Start at `jit`, whose decorators turn a Python function into a kernel. `struct` and `intrinsics` are what kernels are
written with, and `thread_pool` runs them on several cores. `fast_compiler`, `cache` and `warmup` shorten the wait for
the compiler, and `interpreter` does without it.
"""

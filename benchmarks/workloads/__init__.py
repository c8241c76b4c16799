"""The workloads, one family per file. The docstring of `benchmarks` says how to add one."""

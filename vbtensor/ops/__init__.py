"""Functions on tensors: each checks its arguments and applies a kernel."""

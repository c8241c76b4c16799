"""Pure functions on `jax.Array`. Nothing here knows about Tensor or the tape."""

"""`vb.jit`: capture a step once, guard what it read, replay it as one XLA program."""

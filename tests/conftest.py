import jax

# Simulated devices, so that placement and data parallelism are tested on any machine.
jax.config.update("jax_num_cpu_devices", 4)

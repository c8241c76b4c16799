import jax

# Simulated devices, so that placement and data parallelism are tested on any machine.
jax.config.update("jax_num_cpu_devices", 4)


def pytest_addoption(parser):
    parser.addoption("--check-leaks", action="store_true", help="run tests/compiler under jax.checking_leaks")

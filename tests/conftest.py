import jax
import pytest

import vbtensor as vb

# Simulated devices, so that placement and data parallelism are tested on any machine.
jax.config.update("jax_num_cpu_devices", 4)


def pytest_addoption(parser):
    parser.addoption("--check-leaks", action="store_true", help="run tests/compiler under jax.checking_leaks")


@pytest.fixture(params=["eager", "compiled"])
def mode(request):
    """A decorator: `vb.jit`, or one that does nothing."""
    return vb.jit if request.param == "compiled" else lambda function: function

import jax
import pytest


@pytest.fixture(autouse=True)
def leak_check(request):
    """`pytest tests/compiler --check-leaks` also proves that no tracer outlives its trace."""
    with jax.checking_leaks() if request.config.getoption("--check-leaks") else jax.check_tracer_leaks(False):
        yield

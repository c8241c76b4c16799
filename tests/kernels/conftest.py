import pytest

import vbtensor as vb


@pytest.fixture(params=["xla", "native"], scope="module")
def either_form(request):
    """For a whole module, since each change clears JAX's caches."""
    vb.use_native_kernels(request.param == "native")
    yield request.param
    vb.use_native_kernels(True)

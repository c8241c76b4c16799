import pytest

from vbtensor import compute


@pytest.fixture(params=[compute.JaxCompute, compute.TensorComputeBase], ids=["jax", "numpy"])
def kernel(request):
    return request.param()

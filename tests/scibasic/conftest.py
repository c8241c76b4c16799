import pytest

from vbtensor import scibasic


@pytest.fixture(params=[scibasic.Tensor, scibasic.TensorF], ids=["Tensor", "TensorF"])
def kind(request):
    return request.param

import jax
import numpy as np
import pytest

from vbtensor.kernels import attention, recurrent
from vbtensor.kernels.tuned import always
from vbtensor.runtime import build


@pytest.fixture(autouse=True)
def _needs_a_compiler():
    if build.compiler() is None:
        pytest.skip("needs Linux and a C++ compiler")


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    with jax.enable_x64(request.param == "float64"):
        yield request.param


@pytest.fixture
def normal(dtype):
    rng = np.random.default_rng(0)
    return lambda *shapes: [rng.standard_normal(shape, "float32").astype(dtype) for shape in shapes]


def _at_any_size(monkeypatch, kernel):
    """The kernels must be right even where they are not the fastest."""
    monkeypatch.setattr(kernel, "forms", [form._replace(when=always) for form in kernel.forms if form.source])


@pytest.fixture
def any_attention(monkeypatch):
    _at_any_size(monkeypatch, attention._attention)


@pytest.fixture
def any_lstm(monkeypatch):
    _at_any_size(monkeypatch, recurrent._lstm)
    _at_any_size(monkeypatch, recurrent._gru)


@pytest.fixture
def natively():
    """Run a function, having made sure that its program calls these kernels."""

    def run(kernels, function, *arrays):
        lowered = jax.jit(function).lower(*arrays)
        kind = "bfloat16" if getattr(arrays[0], "dtype", None) == jax.numpy.bfloat16 else "float"
        assert [name for name in kernels.split() if f"@vbtensor_{name}_{kind}" not in lowered.as_text()] == []
        return lowered.compile()(*arrays)

    return run


@pytest.fixture
def plainly():
    """Run a function in float64, having made sure that its program calls no kernel."""

    def run(function, *arrays):
        with jax.enable_x64(True):
            wide = [array.astype("float64") for array in arrays]
            lowered = jax.jit(function).lower(*wide)
            assert "@vbtensor_" not in lowered.as_text()
            return jax.tree.map(np.asarray, lowered.compile()(*wide))

    return run


@pytest.fixture
def assert_close(dtype):
    def check(results, expected, float32=3e-6):
        for actual, wanted in zip(jax.tree.leaves(results), jax.tree.leaves(expected), strict=True):
            assert (actual.dtype, actual.shape) == (dtype, wanted.shape)
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            bound = (float32 if dtype == "float32" else 1e-13) * largest
            np.testing.assert_allclose(actual, wanted, rtol=0, atol=bound)

    return check

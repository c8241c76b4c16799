import numpy as np
import pytest

import vbtensor as vb
from vbtensor.extend import as_native, nests


@pytest.fixture
def exported(tmp_path):
    """Export a model, compare it in ONNX Runtime on each of the other inputs, and give its graph."""
    onnx, onnxruntime = map(pytest.importorskip, ("onnx", "onnxruntime"))

    def export(model, example, *others, dynamic=None):
        was_training = getattr(model, "training", None)
        vb.export_onnx(model, example, path := tmp_path / "model.onnx", dynamic)
        assert getattr(model, "training", None) == was_training
        onnx.checker.check_model(path, full_check=True)
        session, model = onnxruntime.InferenceSession(path), as_native(model)
        for arrays in others or [example]:
            found = session.run(
                None, {each.name: x for each, x in zip(session.get_inputs(), arrays, strict=True)}
            )
            with vb.no_grad():
                nests.flatten(
                    (model.eval() if isinstance(model, vb.Module) else model)(*map(vb.tensor, arrays)),
                    expected := [],
                )
            for a, b in zip(found, (y.numpy() for y in expected if y is not None), strict=True):
                assert (a.shape, a.dtype) == (b.shape, b.dtype)
                largest = abs(b[np.isfinite(b)].astype(float)).max(initial=0)
                np.testing.assert_allclose(a.astype(float), b.astype(float), rtol=0, atol=1e-4 * largest)
        return onnx.load(path, load_external_data=False).graph

    return export

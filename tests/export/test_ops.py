"""Every op of the two tables gives its values in ONNX Runtime, or is refused by name."""

import re

import numpy as np
import pytest

from tests.ops.library import INPUTS, LIBRARY
from tests.ops.table import TABLE
from tests.ops.test_library import function, named

REFUSED = re.compile(
    r"\b(Z|W|ZM|[ir]*h?fft[n2]?(?!\.)|complex|polar|copysign|nextafter|digamma|lgamma|erfinv|cumprod|cumulative_prod|searchsorted)\b"
    r"|linalg\.(svd|qr|eig|solve|pinv|inv|cholesky|det|slogdet|matrix_exp|matrix_rank|lstsq|matrix_power.*-)|ord=(.nuc|-?2\))"
    r"|unique|repeat.*COUNTS|batch_norm/training|conv2d_backward_[if]"
)
ROWS = [pytest.param(row.name, row.call, row.inputs, id=row.name) for rows in TABLE.values() for row in rows]
ROWS += [
    pytest.param(
        ours, function(ours), [INPUTS[name] for name in named(ours)], id=ours, marks=pytest.mark.sweep
    )
    for rows in LIBRARY.values()
    for ours, _ in rows
    if named(ours)
]


@pytest.mark.parametrize(("name", "call", "inputs"), ROWS)
def test_it_exports_or_is_refused(name, call, inputs, exported):
    arrays = tuple(x.astype("complex64" if np.iscomplexobj(x) else "float32") for x in inputs)
    if not REFUSED.search(name):
        exported(call, arrays, dynamic={})
        return
    with pytest.raises(
        (NotImplementedError, ValueError), match=r"export_onnx: (\w+ .*has no form|the model reads)"
    ):
        exported(call, arrays, dynamic={})

"""What layers, training code and your own extensions may use beyond `vb.*`."""

from .compiler.dry_run import dry_run
from .compiler.finite import Diverged, buffers_if_deferred, update_if_finite
from .core import nests
from .core.commit import Uninterrupted
from .core.context import is_exporting, x64
from .core.deferred import counts as stretch_counts, set_counts as set_stretch_counts
from .core.dispatch import apply
from .core.dtypes import FLOATS, INEXACT, INTEGERS, DType, host_array
from .core.faults import Range, settle as wait_for_checks
from .core.keywords import pytorch_keywords
from .core.names import publish
from .core.op import takes_complex
from .core.stateful import Stateful
from .core.variable import Variable, wrap
from .kernels.optim.adamw import AdamRule
from .kernels.optim.rule import UpdateRule
from .module import as_native, clear_grad
from .ops import tally
from .ops.arguments import (
    as_array,
    as_float,
    as_int,
    as_shape,
    cast,
    checked_indices,
    one_of,
    refuse,
    require_broadcast,
    working_in,
)
from .ops.attention import attention_weights, checked_rotary
from .ops.autograd import write_from_gradients
from .ops.conv import PADDING_MODES
from .ops.linalg import adapted_linear, checked_linear
from .ops.parameter_state import ParameterState, is_split, placed, values_of
from .ops.random import random_state_kept, sample
from .ops.recurrent import recur
from .ops.rule_state import RuleState
from .ops.windows import as_sizes
from .runtime.files import cache_folder, prepare_target, replacing
from .runtime.torch_files import read_torch_file
from .sharding import Rules, default_layout, layouts

layout_of = Variable._layout
"""A tensor's `NamedSharding`, if it lies on a mesh."""

unwrap = Variable._read
"""A tensor's array. Unlike `Tensor.array`, it does not `wait_for_checks`."""

# fmt: off
__all__ = [
    # Ops and their arguments
    "apply", "Range",
    "as_array", "as_float", "as_int", "as_shape", "cast", "checked_indices", "host_array",
    "as_sizes", "one_of", "refuse", "takes_complex", "PADDING_MODES", "require_broadcast", "working_in",
    "DType", "FLOATS", "INEXACT", "INTEGERS", "x64", "is_exporting", "wrap", "unwrap", "nests",
    # Ops that only layers need
    "adapted_linear", "attention_weights", "checked_linear", "checked_rotary", "recur", "sample",
    # Optimizers
    "UpdateRule", "AdamRule", "ParameterState", "RuleState", "write_from_gradients", "clear_grad",
    # Loops over compiled steps
    "dry_run", "tally", "wait_for_checks", "update_if_finite", "buffers_if_deferred", "Diverged",
    "random_state_kept", "stretch_counts", "set_stretch_counts",
    # State
    "Stateful", "Uninterrupted", "as_native",
    # Meshes
    "Rules", "layouts", "default_layout", "layout_of", "is_split", "placed", "values_of",
    # Packages and files
    "publish", "pytorch_keywords", "cache_folder", "prepare_target", "replacing", "read_torch_file",
]
# fmt: on

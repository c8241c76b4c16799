"""`torch.optim`."""

import sys
from typing import TYPE_CHECKING

from .._core.missing import missing_in
from . import _algorithms, lr_scheduler as lr_scheduler
from ._algorithms import (
    ASGD as ASGD,
    SGD as SGD,
    Adadelta as Adadelta,
    Adafactor as Adafactor,
    Adagrad as Adagrad,
    Adam as Adam,
    Adamax as Adamax,
    AdamW as AdamW,
    Muon as Muon,
    NAdam as NAdam,
    RAdam as RAdam,
    RMSprop as RMSprop,
    Rprop as Rprop,
)
from .lbfgs import LBFGS as LBFGS
from .optimizer import Optimizer as Optimizer

# The modules that programs import them from, and that PyTorch's pickles name.
for _kind in (
    ASGD,
    SGD,
    Adadelta,
    Adafactor,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    Muon,
    NAdam,
    RAdam,
    RMSprop,
    Rprop,
):
    _kind.__module__ = f"{__name__}.{'_' * (_kind in (Adafactor, Muon))}{_kind.__name__.lower()}"
    sys.modules[_kind.__module__] = _algorithms

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)

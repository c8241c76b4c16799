"""PyTorch's own table of layers, `module_db`, with each float32 sample run through both sides."""

import copy
import functools

import torch as real
from torch.testing._internal.common_modules import module_db

import vbtensor.torch as ours

from .peer import difference, gradients, in_float64, judged, seeds_for, tally, to_ours

MODULES = {info.name: info for info in module_db}


def _compare(info, sample, training, wide):
    made, called = (
        (list(part.args), part.kwargs) for part in (sample.constructor_input, sample.forward_input)
    )
    made, called = in_float64((made, called)) if wide else (made, called)
    dtype, tolerance = (real.float64, 1e-8) if wide else (real.float32, 1e-4)
    args, kwargs = to_ours(made)
    twin = getattr(ours.nn, info.module_cls.__name__)(*args, **kwargs).to(to_ours(dtype)).train(training)
    args, kwargs = copy.deepcopy(made)
    module = info.module_cls(*args, **kwargs).to(dtype).train(training)
    if hasattr(module, "initialize_parameters"):
        module(*called[0], **called[1])
    if list(twin.state_dict()) != list(module.state_dict()):
        return f"the keys are {list(twin.state_dict())}, not {list(module.state_dict())}"
    twin.load_state_dict(to_ours(module.state_dict()))
    inputs, before = to_ours(called), real.get_rng_state()
    got, wanted = twin(*inputs[0], **inputs[1]), module(*called[0], **called[1])
    is_random = not real.equal(before, real.get_rng_state())
    found = difference([wanted, module.state_dict()], [got, twin.state_dict()], tolerance, is_random)
    if found or is_random:
        return found
    seeds = seeds_for(wanted)
    slopes = gradients(real, wanted, [called, list(module.parameters())], seeds)
    found = difference(
        slopes, gradients(ours, got, [inputs, list(twin.parameters())], to_ours(seeds)), tolerance
    )
    return found and f"gradient: {found}"


def outcome(name):
    """(samples that are equal, samples that are refused, what went wrong)."""
    info, verdicts = MODULES[name], []
    real.manual_seed(0)
    for training in [False, True][: 1 + info.train_and_eval_differ]:
        for sample in info.module_inputs_func(info, "cpu", real.float32, True, training):
            verdicts.append(judged(functools.partial(_compare, info, sample, training)))
    return tally(verdicts)

"""The models of `benchmarks/zoo`: training each, serving four, and training under bfloat16 autocast."""

import io
import os
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import vbtensor as vb
from benchmarks import Case, Figure, zoo
from benchmarks.case import OURS, PLAIN, Workload, workload
from benchmarks.runner import ROOT, cpu_has


def _eager(job, entry, **form):
    """PyTorch's forms."""
    run = partial(zoo.set_up, job, entry, False, **form)
    return {"PyTorch (default)": run} | (
        {"PyTorch (channels last)": partial(run, channels_last=True)} if entry.has_images else {}
    )


def _product_flops(entry):
    """Three times those of the forward pass's products and convolutions, as PyTorch counts them."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    model, arrays = zoo.built(entry, False)
    with FlopCounterMode(display=False) as counter:
        model.to("meta")(*(torch.tensor(array).to("meta") for array in arrays[:-1]))
    return 3 * counter.get_total_flops()


def _peak_megabytes(name, side):
    more = {"JAX_ENABLE_COMPILATION_CACHE": "false", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "zoo.memory", name, side]
    return (
        int(subprocess.check_output(command, cwd=Path(zoo.__file__).parents[1], env=os.environ | more)) / 1e6
    )


def _trained(name):
    entry = zoo.TRAINED[name]

    def case(dropout):
        ours = partial(zoo.set_up, "training", entry, True, dropout)
        return {OURS: partial(ours, wrap=vb.jit), PLAIN: ours} | _eager("training", entry, dropout=dropout)

    checks = {"tolerance": 1e-3, "checked_calls": 2}
    step = case(True)[OURS]()
    compiled = partial(zoo.set_up, "training", entry, False, compiled=True, channels_last=entry.has_images)
    yield Case(
        case(True) | {OURS: lambda: step, "torch.compile": compiled},
        {"PyTorch": 1.1, "torch.compile": 1.0},
        _product_flops(entry),
        twin=Case(case(False), **checks) if "Bert" in entry.maker else None,
        **checks,
    )
    with vb.profile() as found:
        for _ in range(3):
            step()
    seconds_by_kind = Counter()
    for op, seconds in found.by("op").items():
        seconds_by_kind[_kind_of(op)] += seconds
    for kind, seconds in seconds_by_kind.most_common(4):
        yield Figure(kind, 100 * seconds / seconds_by_kind.total(), "%")
    peer = _peak_megabytes(name, "PyTorch")
    yield Figure("Peak memory of the process", _peak_megabytes(name, OURS), "MB", round(peer))


def _kind_of(op):
    """An op with its gradient and any activation that is fused with it."""
    kinds = {"batch_": "batch_norm", "group_norm": "group_norm", "linear": "linear", "separate_step": "AdamW"}
    return next((kinds[start] for start in kinds if op.startswith(start)), op.removesuffix("_backward"))


for _name, _entry in zoo.TRAINED.items():
    _description = f"An AdamW step of {_entry.maker}{_entry.sizes}, batch {_entry.batch}"
    globals()[f"zoo_{_name}"] = Workload(f"zoo_{_name}", __name__, _description, partial(_trained, _name))


def _in_onnx_runtime(entry):
    import onnxruntime
    import torch

    (model, (*arrays, _)), file = zoo.built(entry, False), io.BytesIO()
    torch.onnx.export(model.eval(), tuple(map(torch.tensor, arrays)), file, dynamo=False)
    session = onnxruntime.InferenceSession(file.getvalue(), providers=["CPUExecutionProvider"])
    given = {each.name: array for each, array in zip(session.get_inputs(), arrays, strict=True)}
    return lambda: session.run(None, given)[0]


def _served(name):
    for batch in (1, 32):
        entry = zoo.SERVED[name]._replace(batch=batch)
        ours = partial(zoo.set_up, "inference", entry, True, compiled=True)
        contenders = {
            OURS: ours,
            **_eager("inference", entry),
            "ONNX Runtime": partial(_in_onnx_runtime, entry),
        }
        yield Case(contenders, {"PyTorch": 1.5}, checked_calls=2, label=f"batch {batch}")


for _name, _entry in zoo.SERVED.items():
    _description = f"Inference of {_entry.maker}{_entry.sizes}"
    globals()[f"serve_{_name}"] = Workload(f"serve_{_name}", __name__, _description, partial(_served, _name))


@workload
def bfloat16():
    """A compiled step under autocast. PyTorch takes part on a CPU that has bfloat16 instructions."""
    for name in ("mobilenet", "resnet_26", "resnext_32", "vit_small", "mlp_1024", "llama_192"):
        ours = partial(zoo.set_up, "training", zoo.TRAINED[name], True, wrap=vb.jit)
        contenders, targets = {OURS: partial(ours, half=True), "our float32": ours}, {"our float32": 0.91}
        if cpu_has("avx512_bf16") or cpu_has("amx_bf16"):
            contenders, targets = (
                contenders | _eager("training", zoo.TRAINED[name], half=True),
                {"PyTorch": 1.0},
            )
        yield Case(contenders, targets, tolerance=2e-2, checked_calls=1, label=name)

"""What can be known of a GPU's or a TPU's programs without one."""

import re
import sys
from functools import partial

import jax
import pytest

import vbtensor as vb
import vbtensor.torch as torch
from benchmarks import accelerator, gpu_check, zoo
from benchmarks.workloads import lstm
from vbtensor.compiler.program import Program


def served(entry):
    model, arrays = zoo.built(entry, True)
    return partial(vb.no_grad(vb.jit(model.eval()).__call__), *map(torch.tensor, arrays[:-1]))


STEPS = {
    **{name: lambda make=make: make(True)[0](vb.jit) for name, make in accelerator.MODELS.items()},
    "lstm": lambda: lstm.ours(*lstm.problem()),
    **{
        name: partial(zoo.set_up, "training", entry, True, wrap=vb.jit) for name, entry in zoo.TRAINED.items()
    },
    **{f"serve_{name}": partial(served, entry) for name, entry in zoo.SERVED.items()},
}


class Traced(BaseException):
    """It carries a program out, before that is compiled."""


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.sweep] * (name != "llama")) for name in STEPS]
)
def test_a_benchmarks_program_has_no_call_for_the_cpu_or_the_host(name, monkeypatch):
    def described(program, tensors):
        program.describe(tensors)
        raise Traced(program)

    call = STEPS[name]()
    monkeypatch.setattr(Program, "replay", described)
    with pytest.raises(Traced) as traced:
        call()
    for platform in "cuda", "tpu":
        text = traced.value.args[0].lower(platform).as_text()
        assert "stablehlo.dot_general" in text or "stablehlo.convolution" in text
        assert (
            re.findall(r"custom_call @(?!\"?__cudnn)[\w.]+|stablehlo\.(?:send|recv|infeed|outfeed)", text)
            == []
        )


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="there is an accelerator")
def test_without_an_accelerator_the_check_says_so(tmp_path, capsys):
    assert gpu_check.main(["--out", str(tmp_path / "report.md")]) == 2
    assert "no accelerator" in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="it stops a group of processes")
def test_a_part_that_fails_or_runs_out_of_time_fails_the_check(monkeypatch):
    assert gpu_check.timed([("cnn", "float32")], True, 0)[0] is False
    monkeypatch.setattr(gpu_check, "_run", lambda *_, **__: (1, "a PASSED [ 50%]\nb FAILED [100%]"))
    passed, lines = gpu_check.tested(True, 1)
    assert not passed and lines[0] == "1 passed and 1 failed."

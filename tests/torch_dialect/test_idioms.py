"""Each short program of idioms.txt gives what PyTorch gave, which idioms.json holds."""

import json

import pytest

import vbtensor.torch as ours

from . import idioms

CASES = list(zip(idioms.PROGRAMS, json.loads((idioms.HERE / "idioms.json").read_text("utf-8")), strict=True))


@pytest.mark.parametrize(("program", "wanted"), CASES, ids=range(len(CASES)))
def test_an_idiom_means_the_same(program, wanted):
    got = idioms.result(ours, program)
    assert idioms.agree(wanted, got), f"{program}\ngives {got}"


@pytest.mark.torch
def test_the_stored_results_are_pytorchs():
    import torch

    assert [
        program for program, wanted in CASES if not idioms.agree(wanted, idioms.result(torch, program))
    ] == []

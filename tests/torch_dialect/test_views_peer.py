"""Random sequences of views, writes and backward passes give what they give in PyTorch."""

import random

import numpy as np
import pytest

import vbtensor.torch as ours

pytestmark = pytest.mark.torch
SHAPES = [(2, 3), (3, 2), (6,), (2, 2, 3), (1, 2, 2, 3), ()]
BACKWARD = "(x * torch.arange(x.numel()).view(x.shape).cos().double()).sum().backward(retain_graph=True)"


def a_view(draw, shape):
    """The code for a view, or at times a copy, of x."""
    rank = len(shape)
    dim, other = draw.randrange(rank or 1), draw.randrange(rank or 1)
    size = shape[dim] if rank else 1
    start, before = draw.randrange(size or 1), ":, " * dim
    return draw.choice([
        "x.view(-1)", "x.reshape(-1)", "x.flatten()", "x.reshape(x.shape[::-1])", "x.contiguous()",
        "x.squeeze()", f"x.unsqueeze({dim})", f"x.transpose({dim}, {other})",
        f"x.permute({draw.sample(range(rank), rank)})", f"x[{before}{start}]", f"x[{before}{start}:]",
        f"x[{before}::2]", "x[..., None]", f"x.narrow({dim}, {start}, 1)", f"x.chunk(2, {dim})[-1]",
        f"x.unbind({dim})[0]", "x.diagonal()", "x.expand(2, *x.shape)", "x.detach()", "x.data",
        f"x.unfold({dim}, 2, 2)", f"x.movedim({dim}, {other})", "x.to(x.dtype)", "x.clone()", "x * 1.5",
        "x.sin()", f"x[{before}[0]]", "x + y.sum()", f"x.sum({dim}, keepdim=True)",
        "torch.nn.functional.avg_pool2d(x, 1)", "x.detach().requires_grad_()", "torch.nn.Parameter(x)",
        "torch.cat([x, x])",
    ])  # fmt: skip


def a_write(draw, shape):
    dim = draw.randrange(len(shape) or 1)
    before = ":, " * dim
    return draw.choice([
        "x.zero_()", "x.fill_(2.5)", "x.mul_(0.5)", "x += 1", "x.add_(y.sum(), alpha=0.25)",
        "x.mul_(y.mean())", "x.relu_()", "x.copy_(y.sum())", f"x[{before}0] = y.sum()", f"x[{before}1:] = 3",
        f"x[{before}[0]] = y.sum()", f"x[{before}0] *= 2", "x[x > 0] = -1", "x[x < 0] += 2",
        "x.masked_fill_(x > 1, 0.5)", "x.clamp_(-0.3, 0.7)", "x.data.mul_(2)", "x.detach().add_(1)",
        "x.copy_(x.flip(0))", "x.data = x.data * 2", "x.data = y.data", "x.unsqueeze_(0)",
        "x.detach().numpy()[...] += 1",
    ])  # fmt: skip


def run(torch, pool, step):
    code, i, j, recorded = step
    names = {"torch": torch, "x": pool[i], "y": pool[j], "leaves": pool[:2]}
    with torch.set_grad_enabled(recorded):
        exec(code, names)
    pool += [names["new"]] if "new" in names else []


def replayed(torch, starts, steps):
    pool = [torch.tensor(x, requires_grad=i < 2) for i, x in enumerate(starts)]
    pool += [pool[0] * 2, pool[1].clone()]
    for step in steps:
        run(torch, pool, step)
    return pool


def sequence(real, seed, length=14):
    """How many steps both sides took, and how many the dialect refused."""
    draw, numbers = random.Random(seed), np.random.default_rng(seed)
    starts, steps, refused = [numbers.standard_normal(draw.choice(SHAPES)) for _ in range(3)], [], 0
    theirs, mine = (replayed(torch, starts, steps) for torch in (real, ours))
    for _ in range(length):
        i, j = (max(draw.randrange(len(theirs)) for _ in range(count)) for count in (2, 1))
        kind, shape = draw.random(), theirs[i].shape
        code = f"new = {a_view(draw, shape)}" if kind < 0.5 else a_write(draw, shape)
        step = BACKWARD if kind > 0.85 else code, i, j, kind > 0.85 or draw.random() < 0.85
        try:
            run(real, theirs, step)
        except (RuntimeError, IndexError, ValueError):  # it may have done half, so it starts again
            theirs = replayed(real, starts, steps)
            continue
        try:
            run(ours, mine, step)
            steps.append(step)
        except NotImplementedError:
            theirs, mine = (replayed(torch, starts, steps) for torch in (real, ours))
            refused += 1
        if draw.random() < 0.3:  # reading changes what is deferred, and so must not come after every step
            compare(theirs, mine, seed, steps)
    compare(theirs, mine, seed, steps)
    return len(steps), refused


@ours.no_grad()
def compare(theirs, mine, seed, steps):
    for i, (a, b) in enumerate(zip(theirs, mine, strict=True)):
        story = f"tensor {i} of seed {seed}, after {steps}"
        assert tuple(b.shape) == tuple(a.shape), story
        np.testing.assert_allclose(b.tolist(), a.tolist(), 1e-9, 1e-9, err_msg=story)
        if i < 2:
            slopes = (0 if x.grad is None else x.grad.tolist() for x in (b, a))
            np.testing.assert_allclose(*slopes, 1e-6, 1e-6, err_msg=f"the gradient of {story}")


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_no_sequence_differs(first):
    import torch

    taken, refused = np.sum([sequence(torch, seed) for seed in range(first, first + 100)], 0)
    assert taken >= 700 and refused <= taken / 25

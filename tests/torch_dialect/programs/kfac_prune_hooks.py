"""K-FAC preconditioning from hooks, with pruning, LoRA by hook and an optimizer hook."""

import numpy as np
import torch
import torch.nn as nn
import torch.nn.utils.prune as prune
from harness import report, same_weights

torch.set_default_dtype(torch.float64)


class KFAC:
    def __init__(self, layers, damping=0.1):
        self.layers, self.damping, self.A, self.G = layers, damping, {}, {}
        for layer in layers:
            layer.register_forward_pre_hook(self.save_input)
            layer.register_full_backward_pre_hook(self.save_grad)

    def save_input(self, layer, args):
        a = args[0].detach()
        a = torch.cat([a, a.new_ones(a.size(0), 1)], 1)
        self.A.setdefault(layer, torch.eye(a.size(1))).addmm_(a.t(), a, beta=0.5, alpha=0.5 / len(a))

    def save_grad(self, layer, grad_output):
        g = grad_output[0].detach()
        self.G[layer] = g.t() @ g * len(g)

    def precondition(self, optimizer, args, kwargs):
        for layer in self.layers:
            grad = torch.column_stack([layer.weight.grad, layer.bias.grad])
            values, vectors = torch.linalg.eigh(self.G[layer])
            grad = (vectors / (values + self.damping)) @ vectors.T @ grad
            A = self.A[layer].clone()
            A.diagonal().add_(self.damping)
            grad = torch.cholesky_solve(grad.T, torch.linalg.cholesky(A)).T
            layer.weight.grad.copy_(grad[:, :-1])
            layer.bias.grad = grad[:, -1].contiguous()


def lora_hook(layer, args, kwargs, output):
    return output + 0.5 * torch.linalg.multi_dot([args[0], layer.lora["a"].T, layer.lora["b"].T])


rng = np.random.default_rng(28)
model = nn.Sequential(
    nn.Linear(6, 10), nn.Tanh(), nn.Linear(10, 10), nn.Softsign(), nn.Linear(10, 8), nn.ELU(), nn.Linear(8, 3)
)
model[2].lora = nn.ParameterDict(
    {"a": nn.Parameter(torch.zeros(2, 10)), "b": nn.Parameter(torch.zeros(10, 2))}
)
same_weights(model)
model[2].weight.requires_grad_(False)
model[2].register_forward_hook(lora_hook, with_kwargs=True)
prune.l1_unstructured(model[0], name="weight", amount=0.4)
seen = []
model[0].bias.register_post_accumulate_grad_hook(lambda p: seen.append(p.grad.norm().item()))
kfac = KFAC([model.get_submodule("4"), model[-1]])
opt = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.05)
opt.register_step_pre_hook(kfac.precondition)
losses = []
for _ in range(3):
    x, y = torch.tensor(rng.normal(size=(16, 6))), torch.tensor(rng.integers(3, size=16))
    logits = model(x)
    logits.retain_grad()
    loss = nn.functional.cross_entropy(logits, y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    losses.append(loss.item())
prune.remove(model[0], "weight")
report(losses, model=model, seen=seen, logit_grad=logits.grad, nonzero=torch.count_nonzero(model[0].weight))

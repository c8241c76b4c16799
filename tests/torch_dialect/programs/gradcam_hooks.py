from collections import OrderedDict

import numpy as np
import torch
import torch.nn.functional as F
from harness import report, same_weights
from torch import nn

torch.set_default_dtype(torch.float64)
rng = np.random.default_rng(7)


class GradCAM:
    def __init__(self, model, layer_name):
        self.model = model
        layer = dict(model.named_modules())[layer_name]
        self.handles = [
            layer.register_forward_hook(self.save_act),
            layer.register_full_backward_hook(self.save_grad),
        ]

    def save_act(self, module, inputs, output):
        self.act = output.detach()

    def save_grad(self, module, grad_in, grad_out):
        self.grad = grad_out[0].detach()

    def __call__(self, x):
        logits = self.model(x)
        one_hot = torch.zeros_like(logits).scatter_(1, logits.argmax(1, keepdim=True), 1.0)
        self.model.zero_grad()
        logits.backward(gradient=one_hot, retain_graph=True)
        cam = torch.mul(self.act, F.adaptive_avg_pool2d(self.grad, 1)).sum(1, keepdim=True).relu()
        cam = F.interpolate(cam, x.shape[-2:], mode="bilinear", align_corners=False)
        cam -= cam.amin(dim=(2, 3), keepdim=True)
        cam /= cam.amax(dim=(2, 3), keepdim=True) + 1e-7
        return cam


model = same_weights(
    nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(3, 8, 3, padding="same"),
            act1=nn.ReLU(),
            norm=nn.LocalResponseNorm(3),
            pool=nn.MaxPool2d(2),
            conv2=nn.Conv2d(8, 12, 3),
            act2=nn.ReLU(),
            gap=nn.AdaptiveAvgPool2d((2, 2)),
            flat=nn.Flatten(),
            fc=nn.Linear(48, 5),
        )
    )
)
for p in model.parameters():
    p.register_hook(lambda g: torch.clamp(g, -0.1, 0.1))
opt = torch.optim.RMSprop(model.parameters(), lr=1e-3, momentum=0.5)
losses = []
for step in range(3):
    x, y = torch.tensor(rng.normal(size=(6, 3, 14, 14))), torch.tensor(rng.integers(5, size=6))
    opt.zero_grad()
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    opt.step()
    losses.append(loss.item())

explainer = GradCAM(model.eval(), "conv2")
cam = explainer(x)
for h in explainer.handles:
    h.remove()
for m in model.modules():  # guided backpropagation
    if isinstance(m, nn.ReLU):
        m.register_backward_hook(lambda mod, gi, go: (F.relu(gi[0]),))
x.requires_grad = True
model(x)[range(6), y].sum().backward()
saliency, _ = x.grad.data.abs().max(dim=1)
report(losses, model=model, cam=cam, saliency=saliency)

import numpy as np
import torch
from harness import report, same_weights
from torch import autograd, nn
from torch.autograd import Variable

torch.set_default_dtype(torch.float64)
Tensor = torch.cuda.DoubleTensor if torch.cuda.is_available() else torch.DoubleTensor
rng = np.random.RandomState(1)
NZ, DIM, BS, LAMBDA = 8, 6, 4, 10

G = nn.Sequential(
    nn.ConvTranspose2d(NZ, DIM * 2, 4, 1, 0, bias=False),
    nn.BatchNorm2d(DIM * 2),
    nn.ReLU(True),
    nn.ConvTranspose2d(DIM * 2, DIM, 4, 2, 1, bias=False),
    nn.BatchNorm2d(DIM, 0.8),
    nn.ReLU(True),
    nn.ConvTranspose2d(DIM, 1, 4, 2, 1),
    nn.Tanh(),
)
D = nn.Sequential(
    nn.Conv2d(1, DIM, 4, 2, 1),
    nn.LeakyReLU(0.2, inplace=True),
    nn.Conv2d(DIM, DIM * 2, 4, 2, 1, bias=False),
    nn.InstanceNorm2d(DIM * 2, affine=True),
    nn.LeakyReLU(0.2, inplace=True),
    nn.Conv2d(DIM * 2, 1, 4, 1, 0, bias=False),
)


def weights_init(m):
    if m.__class__.__name__.find("Conv") != -1:
        m.weight.data.normal_(0.0, 0.02)


def gradient_penalty(real, fake):
    alpha = Tensor(rng.random_sample((real.size(0), 1, 1, 1))).expand_as(real)
    mixed = Variable(alpha * real + (1 - alpha) * fake, requires_grad=True)
    score = D(mixed)
    ones = Variable(Tensor(*score.shape).fill_(1.0), requires_grad=False)
    grads = autograd.grad(
        outputs=score, inputs=mixed, grad_outputs=ones, create_graph=True, retain_graph=True, only_inputs=True
    )[0]
    return ((grads.view(grads.size(0), -1).norm(2, dim=1) - 1) ** 2).mean() * LAMBDA


same_weights(G.apply(weights_init), 1)
same_weights(D.apply(weights_init), 2)
optD = torch.optim.Adam(D.parameters(), lr=1e-4, betas=(0.5, 0.9))
optG = torch.optim.Adam(G.parameters(), lr=1e-4, betas=(0.5, 0.9))
one = torch.tensor(1.0)
mone = one * -1
losses = []
for it in range(3):
    for p in D.parameters():
        p.requires_grad = True
    for _ in range(2):
        D.zero_grad()
        real = Variable(torch.from_numpy(rng.uniform(-1, 1, (BS, 1, 16, 16))).type(Tensor))
        d_real = D(real).mean()
        d_real.backward(mone)
        fake = G(Tensor(rng.normal(0, 1, (BS, NZ, 1, 1)))).detach()
        d_fake = D(fake).mean()
        d_fake.backward(one)
        gp = gradient_penalty(real.data, fake.data)
        gp.backward()
        optD.step()
    for p in D.parameters():
        p.requires_grad = False
    G.zero_grad()
    g = D(G(Tensor(rng.normal(0, 1, (BS, NZ, 1, 1))))).mean()
    g.backward(mone)
    optG.step()
    losses += [(d_fake - d_real + gp).item(), -g.item()]
report(losses, G=G, D=D)

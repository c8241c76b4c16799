from collections import namedtuple
from copy import deepcopy

import numpy as np
import torch as T
import torch.nn as nn
import torch.nn.functional as F
from harness import report, same_weights

T.set_default_dtype(T.float64)
rng = np.random.RandomState(9)
Transition = namedtuple("Transition", "s a r s2 done")


class MLP(nn.Module):
    def __init__(self, n_in, n_out):
        super().__init__()
        self.fc1, self.ln, self.fc2 = nn.Linear(n_in, 24), nn.LayerNorm(24), nn.Linear(24, n_out)
        lim = 1.0 / np.sqrt(self.fc1.weight.data.size()[0])
        self.fc1.weight.data.uniform_(-lim, lim)

    def forward(self, *xs):
        return self.fc2(F.relu(self.ln(self.fc1(T.cat(xs, -1)))))


def soft_update(target, source, tau):
    for tp, p in zip(target.parameters(), source.parameters()):
        tp.data.copy_(tau * p.data + (1.0 - tau) * tp.data)


actor, critic = same_weights(MLP(4, 2), 1), same_weights(MLP(6, 1), 2)
actor_t, critic_t = deepcopy(actor), MLP(6, 1)
critic_t.load_state_dict(critic.state_dict())
opt_a = T.optim.Adam(actor.parameters(), lr=1e-3)
opt_c = T.optim.Adam(critic.parameters(), lr=1e-2, weight_decay=1e-2, amsgrad=True)
memory, s = [], rng.randn(4)
for t in range(40):
    a = actor(T.Tensor(s.reshape(1, -1))).tanh().cpu().data.numpy().flatten() + 0.1 * rng.randn(2)
    s2 = 0.9 * s + 0.2 * np.tile(a, 2)
    memory.append(Transition(s, a, [-np.square(s).sum()], s2, [t % 10 == 9]))
    s = rng.randn(4) if t % 10 == 9 else s2

losses = []
for step in range(3):
    batch = [memory[i] for i in rng.choice(40, 16, replace=False)]
    b = Transition(*(T.as_tensor(np.array(x)) for x in zip(*batch)))
    with T.no_grad():
        q_next = critic_t(b.s2, actor_t(b.s2).tanh())
        q_next[b.done] = 0.0
    loss_c = F.smooth_l1_loss(critic(b.s, b.a), b.r + 0.99 * q_next)
    opt_c.zero_grad()
    loss_c.backward()
    for p in critic.parameters():
        p.grad.data.clamp_(-1, 1)
    opt_c.step()
    loss_a = -critic(b.s, actor(b.s).tanh()).mean()
    opt_a.zero_grad()
    loss_a.backward()
    opt_a.step()
    soft_update(critic_t, critic, 0.05)
    for p, tp in zip(actor.parameters(), actor_t.parameters()):
        tp.data.mul_(0.95)
        tp.data.add_(0.05 * p.data)
    losses += [loss_c.item(), loss_a.item()]
report(losses, actor=actor, critic=critic, actor_t=actor_t, critic_t=critic_t)

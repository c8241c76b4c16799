from __future__ import division, print_function

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from harness import report, same_weights

torch.set_default_dtype(torch.float64)
np.random.seed(72)


class AttentionHead(nn.Module):
    def __init__(self, fin, fout, dropout):
        super(AttentionHead, self).__init__()
        self.dropout = dropout
        self.W = nn.Parameter(torch.empty(size=(fin, fout)))
        self.a = nn.Parameter(torch.zeros(size=(2 * fout, 1)))
        nn.init.xavier_uniform_(self.W.data, gain=nn.init.calculate_gain("leaky_relu", 0.2))

    def forward(self, x, adj):
        h = torch.mm(x, self.W)
        N = h.size()[0]
        pairs = torch.cat([h.repeat_interleave(N, dim=0), h.repeat(N, 1)], dim=1).view(N, N, -1)
        e = F.leaky_relu(torch.matmul(pairs, self.a).squeeze(2), 0.2)
        att = F.softmax(torch.where(adj > 0, e, -9e15 * torch.ones_like(e)), dim=1)
        return torch.matmul(F.dropout(att, self.dropout, training=self.training), h)


class GAT(nn.Module):
    def __init__(self, nfeat, nhid, nclass, nheads):
        super(GAT, self).__init__()
        self.heads = [AttentionHead(nfeat, nhid, 0.0) for _ in range(nheads)]
        for i, head in enumerate(self.heads):
            self.add_module("head_{}".format(i), head)
        self.out = AttentionHead(nhid * nheads, nclass, 0.0)

    def forward(self, x, adj):
        x = torch.cat([F.elu(head(x, adj)) for head in self.heads], dim=1)
        return F.log_softmax(self.out(x, adj), dim=1)


edges = torch.LongTensor(np.random.randint(0, 24, (2, 40)))
adj = torch.zeros(24, 24)
adj[edges[0], edges[1]] = 1
adj = torch.max(adj, adj.t()) + torch.eye(24)
d = adj.sum(1).pow(-0.5)
d[torch.isinf(d)] = 0.0
adj = torch.diag(d).mm(adj).mm(torch.diag(d))
features = F.normalize(torch.Tensor(np.random.rand(24, 10)), p=1, dim=1)
labels = torch.LongTensor(np.random.randint(0, 4, 24))
idx_train, idx_val = torch.LongTensor(range(14)), torch.LongTensor(range(14, 24))
model = same_weights(GAT(10, 5, 4, 3))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=5e-4)
losses = []
for epoch in range(3):
    model.train()
    optimizer.zero_grad()
    output = model(features, adj)
    loss = F.nll_loss(output[idx_train], labels[idx_train])
    loss.backward()
    optimizer.step()
    preds = output[idx_val].max(1)[1].type_as(labels)
    print("acc_val: %.4f" % (preds.eq(labels[idx_val]).double().sum() / len(idx_val)))
    losses.append(loss.data.item())
report(losses, model=model)

"""ShuffleNetV2 on CIFAR-like data."""

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
import torch.optim as optim
from harness import report, same_weights
from torch.utils.data import DataLoader, TensorDataset

torch.set_default_dtype(torch.float64)
device = "cuda" if torch.cuda.is_available() else "cpu"


def channel_shuffle(x, groups):
    n, c, h, w = x.data.size()
    x = x.view(n, groups, c // groups, h, w)
    return torch.transpose(x, 1, 2).contiguous().view(n, -1, h, w)


def conv_bn(i, o, k, s=1, groups=1, relu=True):
    layers = [nn.Conv2d(i, o, k, s, k // 2, groups=groups, bias=False), nn.BatchNorm2d(o)]
    return layers + [nn.ReLU(inplace=True)] if relu else layers


class Unit(nn.Module):
    def __init__(self, inp, oup, stride):
        super(Unit, self).__init__()
        self.stride = stride
        mid = oup // 2
        self.left = nn.Sequential()
        if stride > 1:
            self.left = nn.Sequential(*conv_bn(inp, inp, 3, stride, inp, False), *conv_bn(inp, mid, 1))
        self.right = nn.Sequential(
            *conv_bn(inp if stride > 1 else mid, mid, 1, groups=2),
            *conv_bn(mid, mid, 3, stride, mid, False),
            *conv_bn(mid, mid, 1),
        )

    def forward(self, x):
        a, b = x.chunk(2, dim=1) if self.stride == 1 else (x, x)
        return channel_shuffle(torch.cat((self.left(a), self.right(b)), 1), 2)


class ShuffleNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(*conv_bn(3, 8, 3), nn.MaxPool2d(3, 2, ceil_mode=True))
        self.stages = nn.Sequential()
        for i, (a, b) in enumerate([(8, 16), (16, 32)]):
            self.stages.add_module("stage%d" % (i + 2), nn.Sequential(Unit(a, b, 2), Unit(b, b, 1)))
        self.fc = nn.Linear(32, 10)
        for m in self.modules():
            if isinstance(m, nn.Conv2d):
                nn.init.kaiming_normal_(m.weight, mode="fan_out")
            elif isinstance(m, nn.BatchNorm2d):
                m.weight.data.fill_(1)
                m.bias.data.zero_()

    def forward(self, x):
        x = self.stages(self.stem(x))
        return self.fc(F.avg_pool2d(x, x.size()[2:]).view(x.size(0), -1))


def accuracy(output, target, topk=(1,)):
    _, pred = output.topk(max(topk), 1, True, True)
    correct = pred.t().eq(target.view(1, -1).expand_as(pred.t()))
    return [correct[:k].reshape(-1).float().sum(0, keepdim=True).mul_(100.0 / target.size(0)) for k in topk]


rs = np.random.RandomState(0)
data = TensorDataset(torch.from_numpy(rs.randn(24, 3, 20, 20)), torch.LongTensor(rs.randint(0, 10, 24)))
net = same_weights(ShuffleNet()).to(device)
optimizer = optim.SGD(net.parameters(), lr=0.05, momentum=0.9, weight_decay=4e-5, nesterov=True)
scheduler = optim.lr_scheduler.MultiStepLR(optimizer, milestones=[2], gamma=0.1)
criterion = nn.CrossEntropyLoss().to(device)
losses = []
for i, (x, y) in enumerate(DataLoader(data, batch_size=8)):
    out = net(x.to(device, non_blocking=True))
    loss = criterion(out, y.to(device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
    top1, top5 = accuracy(out.data, y, (1, 5))
    print("[{}] loss {:.4f} top1 {:.1f} top5 {:.1f}".format(i, loss, top1[0], top5[0]))
    losses.append(loss.item())
report(losses, net=net)

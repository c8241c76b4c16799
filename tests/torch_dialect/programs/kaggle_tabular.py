# %% imports
import io
import os
import random

import numpy as np
import torch
import torch.nn as nn
from harness import report, same_weights
from torch.utils.data import DataLoader, Dataset, Subset

torch.set_default_dtype(torch.float64)


class CFG:
    seed, bs, lr = 42, 16, 1e-2
    cards = [5, 9, 3]
    device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")


def seed_everything(seed):
    random.seed(seed)
    os.environ["PYTHONHASHSEED"] = str(seed)
    np.random.seed(seed)
    torch.cuda.manual_seed_all(seed)
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False


# %% data and model
class TabDataset(Dataset):
    def __init__(self, n):
        self.cat = np.stack([np.random.randint(0, c, n) for c in CFG.cards], 1)
        self.num, self.y = np.random.randn(n, 6), np.random.rand(n, 3) > 0.7

    def __len__(self):
        return len(self.y)

    def __getitem__(self, i):
        return {
            "cat": torch.tensor(self.cat[i], dtype=torch.long),
            "num": self.num[i],
            "y": torch.tensor(self.y[i], dtype=torch.double),
        }


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embs = nn.ModuleList([nn.Embedding(c, 3) for c in CFG.cards])
        self.bn = nn.BatchNorm1d(6)
        self.mlp = nn.Sequential(
            nn.utils.weight_norm(nn.Linear(15, 24)),
            nn.PReLU(),
            nn.BatchNorm1d(24),
            nn.Dropout(0.0),
            nn.Linear(24, 24),
            nn.GLU(),
            nn.CELU(0.5),
            nn.utils.weight_norm(nn.Linear(12, 3)),
        )

    def forward(self, cat, num, **kw):
        return self.mlp(torch.cat([e(cat[:, i]) for i, e in enumerate(self.embs)] + [self.bn(num)], axis=1))


# %% train
seed_everything(CFG.seed)
ds = TabDataset(64)
train_dl = DataLoader(
    Subset(ds, np.arange(50)), CFG.bs, shuffle=False, num_workers=0, pin_memory=True, drop_last=True
)
valid_dl = DataLoader(Subset(ds, np.arange(50, 64)), CFG.bs // 2)
model = same_weights(Model()).to(CFG.device)
opt = torch.optim.AdamW(filter(lambda p: p.requires_grad, model.parameters()), lr=CFG.lr)
sched = torch.optim.lr_scheduler.OneCycleLR(opt, max_lr=CFG.lr, epochs=3, steps_per_epoch=len(train_dl))
scaler = torch.cuda.amp.GradScaler(enabled=torch.cuda.is_available())
criterion = nn.BCEWithLogitsLoss(pos_weight=torch.tensor([2.0, 1.5, 3.0]))
losses = []
for batch in train_dl:
    batch = {k: v.to(CFG.device) for k, v in batch.items()}
    with torch.cuda.amp.autocast(enabled=torch.cuda.is_available()):
        loss = criterion(model(**batch), batch["y"])
    scaler.scale(loss).backward()
    scaler.unscale_(opt)
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1000)
    scaler.step(opt)
    scaler.update()
    opt.zero_grad()
    sched.step()
    losses.append(loss.item())

# %% out-of-fold predictions
buf = io.BytesIO()
torch.save({"model": model.state_dict(), "optimizer": opt.state_dict()}, buf)
buf.seek(0)
best = Model()
best.load_state_dict(torch.load(buf, map_location="cpu")["model"])
best.eval()
with torch.no_grad():
    oof = np.concatenate([best(**b).sigmoid().to("cpu").numpy() for b in valid_dl])
torch.cuda.empty_cache()
report(losses, model=best, oof=oof)

import math

import numpy as np
import torch
from harness import report, same_weights
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

torch.set_default_dtype(torch.float64)
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
PAD, BOS, EOS, VOCAB, D = 0, 1, 2, 24, 16
rng = np.random.default_rng(4)


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.emb = nn.Embedding(VOCAB, D)
        self.transformer = nn.Transformer(D, 4, 2, 2, dim_feedforward=32, dropout=0.0, batch_first=True)
        self.generator = nn.Linear(D, VOCAB)
        pe = torch.zeros(50, D)
        angle = torch.arange(50).unsqueeze(1) * torch.exp(-torch.arange(0, D, 2) * math.log(10000) / D)
        pe[:, 0::2], pe[:, 1::2] = torch.sin(angle), torch.cos(angle)
        self.register_buffer("pe", pe.unsqueeze(0))

    def embed(self, tokens: Tensor) -> Tensor:
        return self.emb(tokens.long()) * math.sqrt(D) + self.pe[:, : tokens.size(1)]

    def forward(self, src, tgt):
        mask = (torch.triu(torch.ones(tgt.size(1), tgt.size(1), device=DEVICE)) == 0).transpose(0, 1)
        out = self.transformer(
            self.embed(src),
            self.embed(tgt),
            tgt_mask=mask,
            src_key_padding_mask=src == PAD,
            tgt_key_padding_mask=tgt == PAD,
            memory_key_padding_mask=src == PAD,
        )
        return self.generator(out)


def collate(batch):
    wrap = lambda ids: torch.cat((torch.tensor([BOS]), torch.tensor(ids), torch.tensor([EOS])))
    return (
        pad_sequence([wrap(s) for s in batch], batch_first=True, padding_value=PAD),
        pad_sequence([wrap(sorted(s)) for s in batch], batch_first=True, padding_value=PAD),
    )


model = Translator().to(DEVICE)
for p in model.parameters():
    if p.dim() > 1:
        nn.init.xavier_uniform_(p)
same_weights(model)
corpus = [rng.integers(3, VOCAB, n).tolist() for n in rng.integers(3, 9, 12)]
opt = torch.optim.Adam(model.parameters(), lr=0.1, betas=(0.9, 0.98), eps=1e-6)
sched = torch.optim.lr_scheduler.LambdaLR(opt, lambda s: D**-0.5 * min((s + 1) ** -0.5, (s + 1) * 10**-1.5))
loss_fn = nn.CrossEntropyLoss(ignore_index=PAD, label_smoothing=0.1)
losses = []
for src, tgt in torch.utils.data.DataLoader(corpus, batch_size=4, collate_fn=collate):
    loss = loss_fn(model(src, tgt[:, :-1]).permute(0, 2, 1), tgt[:, 1:])
    opt.zero_grad()
    loss.backward()
    opt.step()
    sched.step()
    losses.append(loss.item())

model.eval()
with torch.no_grad():
    memory = model.transformer.encoder(model.embed(src[:1]))
    ys = torch.ones(1, 1).fill_(BOS).type(torch.long)
    for _ in range(5):
        mask = nn.Transformer.generate_square_subsequent_mask(ys.size(1))
        out = model.transformer.decoder(model.embed(ys), memory, mask)
        _, word = torch.max(model.generator(out[:, -1]), dim=1)
        ys = torch.cat([ys, torch.ones(1, 1).type_as(src.data).fill_(word.item())], dim=1)
report(losses, model=model, decoded=ys)

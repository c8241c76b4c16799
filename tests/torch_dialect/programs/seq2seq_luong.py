import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from harness import report, same_weights

torch.set_default_dtype(torch.float64)
PAD, SOS, V, H = 0, 1, 20, 12
rng = np.random.default_rng(3)


class EncoderRNN(nn.Module):
    def __init__(self, embedding):
        super().__init__()
        self.embedding = embedding
        self.gru = nn.GRU(H, H, 2, dropout=0, bidirectional=True)

    def forward(self, seq, lengths, hidden=None):
        self.gru.flatten_parameters()
        packed = nn.utils.rnn.pack_padded_sequence(self.embedding(seq), lengths)
        outputs, hidden = self.gru(packed, hidden)
        outputs, _ = nn.utils.rnn.pad_packed_sequence(outputs)
        return outputs[:, :, :H] + outputs[:, :, H:], hidden


class DecoderRNN(nn.Module):
    def __init__(self, embedding):
        super().__init__()
        self.embedding = embedding
        self.gru = nn.GRU(H, H, 2)
        self.attn = nn.Linear(2 * H, H)
        self.v = nn.Parameter(torch.DoubleTensor(H))
        self.concat = nn.Linear(2 * H, H)
        self.out = nn.Linear(H, V)

    def forward(self, token, hidden, memory, pad):
        output, hidden = self.gru(self.embedding(token), hidden)
        energy = self.attn(torch.cat((output.expand(memory.size(0), -1, -1), memory), 2)).tanh()
        scores = torch.sum(self.v * energy, dim=2).t()
        scores.data.masked_fill_(pad, -float("inf"))
        context = F.softmax(scores, dim=1).unsqueeze(1).bmm(memory.transpose(0, 1))
        output = torch.tanh(self.concat(torch.cat((output.squeeze(0), context.squeeze(1)), 1)))
        return F.softmax(self.out(output), dim=1), hidden


def maskNLLLoss(inp, target, mask):
    ce = -torch.log(torch.gather(inp, 1, target.view(-1, 1)).squeeze(1))
    return ce.masked_select(mask).mean(), mask.sum()


embedding = nn.Embedding(V, H, padding_idx=PAD)
encoder, decoder = same_weights(EncoderRNN(embedding)), same_weights(DecoderRNN(embedding), 1)
params = nn.ModuleList([encoder, decoder])
opt = torch.optim.Adam(params.parameters(), lr=1e-3)
losses = []
for it in range(3):
    seqs = [torch.LongTensor(rng.integers(2, V, n).tolist()) for n in rng.integers(2, 8, 5)]
    seqs.sort(key=len, reverse=True)
    src = nn.utils.rnn.pad_sequence(seqs)
    tgt = nn.utils.rnn.pad_sequence([s.flip(0) for s in seqs])
    memory, hidden = encoder(src, torch.tensor([len(s) for s in seqs]))
    hidden, token = hidden[: decoder.gru.num_layers], torch.LongTensor([[SOS] * 5])
    loss = 0
    for t in range(len(tgt)):
        probs, hidden = decoder(token, hidden, memory, src.eq(PAD).t())
        if rng.random() < 0.5:
            token = tgt[t].view(1, -1)
        else:
            _, topi = probs.topk(1)
            token = torch.LongTensor([[topi[i][0] for i in range(5)]])
        step_loss, n = maskNLLLoss(probs, tgt[t], tgt[t].ne(PAD))
        loss += step_loss
    opt.zero_grad()
    loss.backward()
    _ = nn.utils.clip_grad_norm_(params.parameters(), 5.0)
    opt.step()
    losses.append(loss.item())
report(losses, encoder=encoder, decoder=decoder)

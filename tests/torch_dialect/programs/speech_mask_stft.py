import numpy as np
import torch as th
import torch.nn as nn
import torch.nn.functional as F
from harness import report, same_weights

th.set_default_dtype(th.float64)
rng = np.random.default_rng(35)


class Enhancer(nn.Module):
    """Predicts a complex ratio mask on the STFT."""

    def __init__(self, n_fft=32, dim=12):
        super().__init__()
        self.n_fft, bins = n_fft, n_fft // 2 + 1
        self.register_buffer("window", th.hann_window(n_fft))
        self.down = nn.utils.parametrizations.weight_norm(nn.Conv1d(bins, 2 * dim, 3, stride=2, padding=1))
        layer = nn.TransformerEncoderLayer(dim, 2, 24, dropout=0.0, activation="gelu", norm_first=True)
        self.body = nn.TransformerEncoder(
            layer, num_layers=1, norm=nn.LayerNorm(dim), enable_nested_tensor=False
        )
        self.up = nn.ConvTranspose1d(dim, 2 * bins, 3, stride=2, padding=1)

    def forward(self, wav):
        spec = th.stft(wav, self.n_fft, hop_length=8, window=self.window, return_complex=True)
        h = F.glu(self.down(th.log1p(spec.abs())), dim=1).permute(2, 0, 1)
        future = th.full((len(h), len(h)), float("-inf")).triu_(1)
        h = self.body(h, mask=future).permute(1, 2, 0)
        mask = th.complex(*self.up(h, output_size=[spec.shape[-1]]).tanh().chunk(2, 1))
        return th.istft(spec * mask, self.n_fft, hop_length=8, window=self.window, length=wav.shape[-1])


def si_snr(est, ref, eps=1e-8):
    est, ref = est - est.mean(-1, keepdim=True), ref - ref.mean(-1, keepdim=True)
    proj = th.sum(est * ref, -1, keepdim=True) * ref / (ref.norm(dim=-1, keepdim=True) ** 2 + eps)
    return 20 * th.log10(
        th.linalg.vector_norm(proj, dim=-1) / (th.linalg.vector_norm(est - proj, dim=-1) + eps)
    )


model = same_weights(Enhancer())
print("#params: %d" % sum(np.prod(p.size()) for p in model.parameters()))
opt = th.optim.Adam(model.parameters(), 1e-3)
sched = th.optim.lr_scheduler.CosineAnnealingWarmRestarts(opt, T_0=2, eta_min=1e-5)
losses = []
for step in range(3):
    clean = th.sin(th.tensor(rng.uniform(0.2, 1.2, (3, 1))) * th.arange(160))
    with th.set_grad_enabled(True):
        est = model(clean + 0.3 * th.tensor(rng.normal(size=(3, 160))))
        loss = -si_snr(est, clean).mean() + F.l1_loss(est, clean)
    if th.isnan(loss).any():
        raise RuntimeError("loss is NaN")
    opt.zero_grad()
    loss.backward()
    opt.step()
    sched.step()
    losses.append(loss.item())
report(losses, model=model)

"""Whole programs of kinds that no example covers, written as they would be in PyTorch."""

import numpy as np

import vbtensor as vb
from vbtensor import layers, training


def mlp(inputs, width, outputs):
    return layers.Sequential(
        layers.Linear(inputs, width), layers.LeakyReLU(0.2), layers.Linear(width, outputs)
    )


class VAE(vb.Module):
    def __init__(self):
        super().__init__()
        self.encoder = layers.Sequential(
            layers.Conv2D(1, 8, 4, stride=2, padding=1),
            layers.ReLU(),
            layers.Flatten(),
            layers.Linear(128, 8),
        )
        self.expand = layers.Linear(4, 128)
        self.upsample = layers.ConvTranspose2D(8, 1, 4, stride=2, padding=1)

    def decode(self, z):
        return self.upsample(self.expand(z).relu().reshape(-1, 4, 4, 8))

    def forward(self, x):
        mean, log_variance = self.encoder(x).split(sections=2, axis=1)
        z = mean + vb.randn_like(mean) * (0.5 * log_variance).exp()
        return self.decode(z), mean, log_variance


def test_a_variational_autoencoder_learns_to_encode_stripes():
    vb.manual_seed(0)
    stripes = np.zeros((4, 8, 8, 1), np.float32)
    stripes[0, :4] = stripes[1, 4:] = stripes[2, :, :4] = stripes[3, :, 4:] = 1
    loader = training.DataLoader((np.tile(stripes, (40, 1, 1, 1)),), batch_size=32, shuffle=True)
    model = VAE()
    optimizer = training.Adam(model.parameters(), lr=0.02)

    @vb.jit
    def step(x, beta):
        optimizer.zero_grad()
        logits, mean, log_variance = model(x)
        error = layers.binary_cross_entropy_with_logits(logits, x, reduction="sum") / len(x)
        divergence = -0.5 * vb.sum(1 + log_variance - mean.pow(2) - log_variance.exp()) / x.shape[0]
        (error + beta * divergence).backward()
        optimizer.step()
        return {"error": error.detach(), "divergence": divergence.detach()}

    for epoch in range(20):
        for (x,) in loader:
            losses = step(x, min(1.0, epoch / 5))

    # A decoder that ignores its code cannot get below 64 log 2 = 44 nats, and four images need log 4.
    assert losses["divergence"] > np.log(4)
    assert losses["error"] + losses["divergence"] < 10
    with vb.no_grad():
        _, mean, _ = model(x)
        assert ((model.decode(mean) > 0) == x).all()


def test_a_gan_with_a_gradient_penalty_learns_a_gaussian():
    vb.manual_seed(0)
    centre, spread = vb.tensor([2.0, -1.0]), 0.5
    generator, critic = layers.Linear(2, 2), mlp(2, 32, 1)
    generator_optimizer = training.Adam(generator.parameters(), lr=0.02, betas=(0.5, 0.9))
    critic_optimizer = training.Adam(critic.parameters(), lr=0.005, betas=(0.5, 0.9))

    @vb.jit
    def step(real, train_generator):
        fake = generator(vb.randn(len(real), 2))
        share = vb.rand(len(real), 1)
        mixed = (share * real + (1 - share) * fake.detach()).requires_grad_(True)
        scores = critic(mixed)
        (slope,) = vb.grad(outputs=scores, inputs=mixed, grad_outputs=vb.ones_like(scores), create_graph=True)
        penalty = ((slope.norm(2, axis=1) - 1).relu() ** 2).mean()
        critic_optimizer.zero_grad()
        (critic(fake.detach()).mean() - critic(real).mean() + 10 * penalty).backward()
        critic_optimizer.step()
        if train_generator:
            critic.requires_grad_(False)
            generator_optimizer.zero_grad()
            (-critic(fake).mean()).backward()
            generator_optimizer.step()
            critic.requires_grad_(True)
        return slope.norm(2, axis=1).max()

    for i in range(2000):  # long and gentle enough for the outcome not to hang on the last bits
        generator_optimizer.lr = 0.02 * (1 - i / 2000)
        steepest = step(centre + spread * vb.randn(128, 2), i % 3 == 2)

    samples = generator(vb.randn(128, 2)).numpy()
    np.testing.assert_allclose(samples.mean(axis=0), centre, atol=0.25)
    np.testing.assert_allclose(samples.std(axis=0), spread, atol=0.2)
    assert step.trace_count == 2
    assert steepest < 1.5  # only the penalty bounds the critic


class Reverser(vb.Module):
    """Token 0 pads and starts a sequence."""

    def __init__(self, tokens, width):
        super().__init__()
        self.embed = layers.Embedding(tokens, width, padding_idx=0)
        self.encoder = layers.GRU(width, width, batch_first=True)
        self.decoder = layers.GRUCell(width, width)
        self.head = layers.Linear(width, tokens)

    def forward(self, source, target=None, forcing=0.0):
        _, state = self.encoder(self.embed(source), lengths=(source != 0).sum(1))
        state, token, outputs = state[-1], vb.zeros_like(source[:, 0]), []
        for t in range(source.shape[1]):
            state = self.decoder(self.embed(token), state)
            outputs.append(self.head(state))
            token = outputs[-1].argmax(-1)
            if target is not None:
                token = vb.where(vb.rand(len(source)) < forcing, target[:, t], token)
        return vb.stack(outputs, 1)


def test_a_sequence_to_sequence_model_learns_to_reverse():
    vb.manual_seed(0)
    rng = np.random.default_rng(0)
    model = Reverser(5, 32)
    optimizer = training.AdamW(model.parameters(), lr=0.02)

    def batch():
        source, target = np.zeros((2, 32, 3), int)
        for row, length in enumerate(rng.integers(1, 4, 32)):
            source[row, :length] = rng.integers(1, 5, length)
            target[row, :length] = source[row, :length][::-1]
        return vb.tensor(source), vb.tensor(target)

    @vb.jit
    def step(source, target, forcing):
        loss = layers.cross_entropy(model(source, target, forcing), target, ignore_index=0)
        optimizer.zero_grad()
        loss.backward()
        training.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    for i in range(150):
        step(*batch(), 1 - i / 150)

    source, target = batch()
    with vb.no_grad():
        guess = vb.jit(model.eval())(source).argmax(-1)
    assert (guess == target)[target != 0].float().mean() > 0.95  # chance is 0.25

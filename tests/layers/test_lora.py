"""Low-rank adapters."""

import json

import numpy as np
import pytest

import vbtensor as vb
from vbtensor import layers, training
from vbtensor.layers.models import Llama

IDS = np.random.default_rng(0).integers(50, size=(2, 9))
SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}


def fresh():
    vb.manual_seed(0)
    return Llama(vocab_size=50, **SIZES)


def losses(model, steps=3):
    optimizer, found = training.AdamW([p for p in model.parameters() if p.requires_grad], 0.02), []
    for _ in range(steps):
        (loss := layers.cross_entropy(model(IDS[:, :-1]), IDS[:, 1:])).backward()
        optimizer.step()
        optimizer.zero_grad()
        found.append(loss.item())
    return found


def test_only_adapters_train_and_they_save_load_and_merge(tmp_path):
    model = fresh()
    before, weights = model(IDS).numpy(), {name: x.numpy() for name, x in model.state_dict().items()}
    compiled = vb.jit(vb.no_grad(lambda: model(IDS)))
    compiled()
    layers.add_lora(model, 2, 8, ["q_proj", "mlp.down_proj"])
    assert sum(p.requires_grad for p in model.parameters()) == 4
    np.testing.assert_allclose(model(IDS).numpy(), before, atol=1e-6)
    losses(model)
    assert all((model.state_dict()[name].numpy() == x).all() for name, x in weights.items())
    after = model(IDS).numpy()
    assert abs(after - before).max() > 1e-2
    np.testing.assert_allclose(compiled().numpy(), after, atol=1e-6)
    with pytest.raises(ValueError, match="has adapters"):
        model.save_pretrained(tmp_path)
    layers.save_lora(model, tmp_path)
    np.testing.assert_allclose(layers.load_lora(fresh(), tmp_path)(IDS).numpy(), after, atol=1e-6)
    np.testing.assert_allclose(layers.merge_lora(model)(IDS).numpy(), after, atol=1e-6)
    assert model.state_dict().keys() == weights.keys()


def test_attention_over_another_sequence_uses_the_adapter():
    layer, x, y = layers.add_lora(layers.MultiheadAttention(8, 2), 2), vb.randn(1, 3, 8), vb.randn(1, 4, 8)
    layers.init.normal_(layer.in_proj.adapter.up)
    np.testing.assert_allclose(layer(x, y)[0].numpy(), layers.merge_lora(layer)(x, y)[0].numpy(), atol=1e-5)


def test_frozen_weights_may_be_bfloat16():
    layer = layers.add_lora(layers.Linear(4, 3).to(vb.bfloat16), 2)
    (y := layer(vb.ones(1, 4, dtype=vb.bfloat16))).sum().backward()
    assert (y.dtype, layer.adapter.up.grad.dtype, layer.weight.grad) == (vb.bfloat16, vb.float32, None)


def test_mistakes_are_named_and_change_nothing(tmp_path):
    model, small = fresh(), layers.add_lora(layers.Sequential(layers.Linear(2, 2)), 1)
    with pytest.raises(ValueError, match="ends in 'proj'"):
        layers.add_lora(model, 2, targets=["q_proj", "proj"])
    layers.save_lora(small, tmp_path)
    with pytest.raises(ValueError, match="changed nothing"):
        layers.load_lora(model, tmp_path)
    (tmp_path / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "use_dora": True}))
    with pytest.raises(ValueError, match="use_dora = True"):
        layers.load_lora(model, tmp_path)
    assert all(p.requires_grad for p in model.parameters())
    small[0].bias.requires_grad_(True)
    with pytest.raises(ValueError, match=r"0\.bias trains too"):
        layers.save_lora(small, tmp_path)


@pytest.mark.torch
def test_peft_loads_ours_trains_alike_and_saves_for_us(tmp_path):
    import peft
    import torch
    import transformers

    (model := fresh()).save_pretrained(tmp_path / "base")
    layers.save_lora(layers.add_lora(model, 3, 6), tmp_path / "ours")
    base, ids = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base"), torch.tensor(IDS)
    theirs = peft.PeftModel.from_pretrained(base, tmp_path / "ours", is_trainable=True)
    optimizer, expected = torch.optim.AdamW([p for p in theirs.parameters() if p.requires_grad], 0.02), []
    for _ in range(3):
        (loss := theirs(ids, labels=ids).loss).backward()
        optimizer.step()
        optimizer.zero_grad()
        expected.append(loss.item())
    np.testing.assert_allclose(losses(model), expected, rtol=1e-5)
    theirs.save_pretrained(tmp_path / "theirs")
    loaded = layers.load_lora(fresh(), tmp_path / "theirs")
    np.testing.assert_allclose(loaded(IDS).numpy(), theirs(ids).logits.detach().numpy(), atol=1e-5)


def test_a_frozen_weight_has_no_optimizer_state_until_it_trains(mode):
    def start():
        vb.manual_seed(0)
        layer = layers.add_lora(layers.Linear(80, 80), 2)
        optimizer = training.AdamW(layer.named_parameters(), 0.1)

        @mode
        def step():
            layer(vb.ones(1, 80)).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()

        return layer, optimizer, step

    (layer, optimizer, step), (twin, other, its_step) = start(), start()
    step()
    frozen, before = optimizer.state_dict(), layer.weight.numpy()
    assert "exp_avg.weight" not in frozen["param_groups"][0]["state"]
    layer.requires_grad_(), twin.requires_grad_()
    step()
    np.testing.assert_allclose(abs(layer.weight.numpy() - before), 0.1, atol=1e-3)  # Adam's first step
    twin.load_state_dict(layer.state_dict())
    other.load_state_dict(optimizer.state_dict())
    step(), its_step()
    assert twin.weight.tolist() == layer.weight.tolist()
    other.load_state_dict(frozen)
    assert not other.state_dict()["param_groups"][0]["state"]["exp_avg.weight"].any()

"""Llama, BERT and ViT against `transformers`, through the files that each writes."""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import vbtensor as vb
from vbtensor.compiler import executable
from vbtensor.layers.models import Bert, Llama, ViT

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = SIZES | {"vocab_size": 50, "max_position_embeddings": 40}
DECODER = TEXT | {"num_key_value_heads": 2}
LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
DISTILLED = {"vocab_size": 50, "dim": 32, "hidden_dim": 48, "n_layers": 2, "n_heads": 4}
IDS = np.random.default_rng(0).integers(2, 50, (2, 19))
MASK = np.arange(19) < [[19], [11]]
IMAGES = np.random.default_rng(0).normal(size=(2, 16, 16, 3)).astype("float32")
CASES = {
    "llama": (
        "LlamaForCausalLM",
        DECODER | {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
    ),
    "llama 3": (
        "LlamaForCausalLM",
        DECODER | {"rope_scaling": LLAMA3 | {"rope_type": "llama3"}, "rope_theta": 50.0},
    ),
    "mistral": ("MistralForCausalLM", DECODER | {"sliding_window": 5}),
    "qwen2": ("Qwen2ForCausalLM", DECODER | {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}),
    "qwen3": ("Qwen3ForCausalLM", DECODER | {"head_dim": 12}),
    "bert": ("BertModel", TEXT),
    "bert with a head": ("BertForSequenceClassification", TEXT | {"num_labels": 3, "hidden_act": "gelu_new"}),
    "distilbert": ("DistilBertForSequenceClassification", DISTILLED),
    "roberta": ("RobertaForSequenceClassification", TEXT),
    "vit": ("ViTForImageClassification", SIZES | {"image_size": 16, "patch_size": 4, "num_labels": 5}),
}


def both_tensors(ours, theirs, ids=IDS, images=IMAGES):
    import torch

    if isinstance(ours, ViT):
        return ours(images), theirs(torch.tensor(images).permute(0, 3, 1, 2))[0]
    given = [np.where(MASK, ids, 1), MASK.astype("int64")] if isinstance(ours, Bert) else [ids]
    return ours(*given), theirs(*map(torch.tensor, given))[0]


def both_outputs(*arguments):
    return [y.detach().numpy() for y in both_tensors(*arguments)]


def gradient_norms(model, output):
    """In order of size, since the two name and lay out their weights differently."""
    (output**3).sum().backward()
    return np.sort([np.linalg.norm(p.grad.numpy()) for p in model.parameters() if p.grad is not None])


@pytest.mark.torch
@pytest.mark.parametrize("name", CASES)
def test_it_loads_what_transformers_saved_in_shards_and_is_loaded_in_turn(name, tmp_path):
    import torch
    import transformers

    torch.manual_seed(0)
    kind = getattr(transformers, CASES[name][0])
    theirs = kind(kind.config_class(**CASES[name][1])).eval()
    for parameter in theirs.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    theirs.save_pretrained(tmp_path / "theirs", max_shard_size="20KB")
    assert (tmp_path / "theirs" / "model.safetensors.index.json").exists()
    ours = (Llama if "Causal" in kind.__name__ else ViT if name == "vit" else Bert).from_pretrained(
        tmp_path / "theirs"
    )
    np.testing.assert_allclose(*both_outputs(ours, theirs), atol=2e-5)
    found, expected = map(gradient_norms, (ours, theirs), both_tensors(ours, theirs))
    np.testing.assert_allclose(found, expected, atol=1e-4 * expected[-1])
    ours.save_pretrained(tmp_path / "ours")
    np.testing.assert_allclose(*both_outputs(ours, kind.from_pretrained(tmp_path / "ours")), atol=2e-5)
    if name in ("mistral", "qwen3"):
        options = {"max_new_tokens": 12, "repetition_penalty": 1.5}
        expected = theirs.generate(torch.tensor(IDS), do_sample=False, eos_token_id=None, **options)
        assert ours.generate(IDS, temperature=0, **options).tolist() == expected.tolist()


@pytest.mark.download
@pytest.mark.parametrize(
    ("ours", "theirs", "name"),
    [
        (Bert, "AutoModel", "sentence-transformers/all-MiniLM-L6-v2"),
        (
            Bert,
            "AutoModelForSequenceClassification",
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        ),
        (ViT, "AutoModelForImageClassification", "google/vit-base-patch16-224"),
        (Llama, "AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    ],
)
def test_a_published_model_gives_what_transformers_does(ours, theirs, name):
    import torch
    import transformers

    ours, theirs = ours.from_pretrained(name), getattr(transformers, theirs).from_pretrained(name).float()
    images = np.random.default_rng(0).uniform(-1, 1, (1, 224, 224, 3)).astype("float32")
    with vb.no_grad():
        found, expected = both_outputs(ours, theirs, 100 * IDS, images)
    print(f"{name}: {abs(found - expected).max():.1e}")
    np.testing.assert_allclose(found, expected, atol=1e-3)
    if isinstance(ours, Llama):
        prompt = transformers.AutoTokenizer.from_pretrained(name)(
            "The history of the computer began"
        ).input_ids
        ours_text = ours.generate([prompt], 64, temperature=0).tolist()
        theirs = transformers.LlamaForCausalLM.from_pretrained(name, dtype=torch.float32)
        assert (
            ours_text
            == theirs.generate(torch.tensor([prompt]), max_new_tokens=64, eos_token_id=None).tolist()
        )


@pytest.fixture(scope="module")
def llama():
    vb.manual_seed(0)
    model = Llama(**DECODER | {"num_hidden_layers": 1})
    with vb.no_grad():
        model.lm_head.weight *= 10
    return model


def test_a_saved_model_comes_back_in_any_float(llama, tmp_path):
    llama.save_pretrained(tmp_path)
    loaded = Llama.from_pretrained(tmp_path, vb.bfloat16)
    for ours, back in zip(llama.parameters(), loaded.parameters(), strict=True):
        assert back.requires_grad and back.numpy().tobytes() == ours.numpy().astype(vb.bfloat16).tobytes()


def test_a_new_head_keeps_the_rest(tmp_path):
    (saved := Bert(**TEXT | {"num_hidden_layers": 1})).save_pretrained(tmp_path)
    model = Bert.from_pretrained(tmp_path, num_classes=3)
    np.testing.assert_array_equal(model.features(IDS).numpy(), saved.eval()(IDS).numpy())
    assert model(IDS).shape == (2, 3) and model.pooler.weight.numpy().std() == pytest.approx(0.02, rel=0.2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gemma"}, "is 'gemma', which is not supported"),
        ({"hidden_act": "gelu"}, "hidden_act = 'gelu'"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4.0}}, "rotary settings .*yarn"),
        ({"layer_types": ["sliding_attention"]}, "layer_types"),
        ({"hidden_size": "32"}, "hidden_size cannot be '32'"),
        ({"vocab_size": 10**8}, r"of shape \(100000000, 32\)"),
        ({"num_hidden_layers": 10**9}, "more layers than its weights"),
    ],
)
def test_a_setting_that_is_not_implemented_or_does_not_fit_is_named(change, message, llama, tmp_path):
    llama.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(llama.config | change))
    with pytest.raises(ValueError, match=message):
        Llama.from_pretrained(tmp_path)


def test_weights_that_would_go_unused_or_lie_elsewhere_are_refused(llama, tmp_path):
    llama.save_pretrained(tmp_path)
    path = tmp_path / "model.safetensors"
    save_file(load_file(path) | {"model.layers.0.mlp.up_proj.bias": np.ones(48)}, path)
    with pytest.raises(ValueError, match=r"no place for: \['layers.0.mlp.up_proj.bias'\]"):
        Llama.from_pretrained(tmp_path)
    path.unlink()
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../other.safetensors"}}')
    with pytest.raises(ValueError, match="must name files beside it"):
        Llama.from_pretrained(tmp_path)


def test_prompts_of_different_lengths_and_stop_tokens(llama):
    prompts = [IDS[0, :5].tolist(), IDS[1, :3].tolist()]
    alone = [llama.generate(prompt, 6, 0).tolist() for prompt in prompts]
    assert [text.tolist() for text in llama.generate(prompts, 6, 0)] == alone
    stop = alone[0][7]
    assert llama.generate(prompts[0], 6, 0, stop=stop).tolist() == alone[0][: alone[0].index(stop, 5) + 1]


def test_a_step_of_decoding_copies_no_cache(llama):
    cache = llama.make_cache(1, 37)
    for layer in cache:
        layer._has_room = True
    step = vb.jit(vb.no_grad(lambda token: llama.features(token, cache)))
    step(np.ones((1, 1), "int32"))
    text = next(reversed(executable._shared.values())).compiled.as_text()
    shape = re.escape("[{},{},{},{}]".format(*cache[0].keys.shape))
    assert re.search(rf"{shape}\S* parameter\(", text) and not re.search(rf"{shape}\S* copy\(", text)


@pytest.mark.parametrize("use_cache", [True, False])
def test_the_penalty_counts_every_token_so_far(llama, use_cache):
    text = [1, 2, 3]
    for _ in range(6):
        logits = llama(np.pad([text], [(0, 0), (0, 9 - len(text))])).numpy()[0, len(text) - 1].copy()
        logits[text] = np.where(logits[text] < 0, logits[text] * 50, logits[text] / 50)
        text.append(int(logits.argmax()))
    assert llama.generate(text[:3], 6, 0, use_cache=use_cache, repetition_penalty=50).tolist() == text
    assert llama.generate(text[:3], 6, 0).tolist() != text


def test_top_p_samples_among_the_fewest_tokens_with_that_share(llama):
    with vb.no_grad():
        chances = vb.softmax(llama.eval()(IDS[:1, :1])[0, 0], -1).numpy()
    order = np.argsort(-chances)
    share = float(chances[order[:2]].sum() + chances[order[2]] / 2)
    drawn = llama.generate(np.tile(IDS[:1, :1], (300, 1)), 1, top_p=share)[:, 1].numpy()
    assert set(drawn) == set(order[:3])

import json
import sys
from unittest import mock

import numpy as np
import pytest
from safetensors.numpy import save_file

import vbtensor as vb
from vbtensor.layers.models import GPT, ResNet, pretrained_file

TOKENS = [[464, 2106, 286, 262, 3644, 2540, 351, 262]]


def folder_with(path, **config):
    (path / "config.json").write_text(json.dumps(config))
    return path


@pytest.mark.parametrize(
    ("kind", "config", "message"),
    [
        (GPT, {"model_type": "llama"}, "is 'llama', which is not supported"),
        (GPT, {"architecture": "resnet18"}, "is 'resnet18', which is not supported"),
        (GPT, {"model_type": "gpt2", "activation_function": "relu"}, "activation_function = 'relu'"),
        (GPT, {"model_type": "gpt2", "tie_word_embeddings": False}, "tie_word_embeddings = False"),
        (GPT, {"model_type": "gpt2", "n_embd": None}, "config.json .* has n_embd = None"),
        (GPT, {"model_type": "gpt2", "n_layer": "2"}, "config.json .* has n_layer = '2'"),
        (GPT, {"model_type": "gpt2", "notes": " " * 2**24}, "over the limit"),
        (ResNet, {"architecture": "resnet50d"}, "is 'resnet50d', which is not supported"),
        (ResNet, {"architecture": "resnet18", "global_pool": "max"}, "global_pool = 'max'"),
    ],
)
def test_an_unsupported_architecture_is_named_before_the_weights_are_fetched(tmp_path, kind, config, message):
    with pytest.raises(ValueError, match=message):
        kind.from_pretrained(folder_with(tmp_path, **config))


def test_a_wrong_folder_is_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match="neither a folder nor a Hugging Face name"):
        GPT.from_pretrained(str(tmp_path / "absent"))
    with pytest.raises(FileNotFoundError, match=r"has no model\.safetensors"):
        GPT.from_pretrained(folder_with(tmp_path, model_type="gpt2"))
    save_file({"wte.weight": np.ones((3, 2))}, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="missing"):
        GPT.from_pretrained(
            folder_with(tmp_path, model_type="gpt2", vocab_size=3, n_embd=2, n_head=1, n_layer=1)
        )
    (tmp_path / "config.json").write_text("<html>")
    with pytest.raises(ValueError, match="is not JSON"):
        ResNet.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        (GPT, {"model_type": "gpt2", "vocab_size": 10**12, "n_embd": 2, "n_head": 1, "n_layer": 1}),
        (ResNet, {"architecture": "resnet10", "num_classes": 10**12}),
    ],
)
def test_sizes_that_the_weights_lack_are_refused_before_they_are_allocated(tmp_path, kind, config):
    save_file(
        {"wte.weight": np.ones((3, 2)), "conv1.weight": np.ones((2, 3, 7, 7))}, tmp_path / "model.safetensors"
    )
    with pytest.raises(ValueError, match=r"config\.json .* needs .* of shape \(1000000000000, "):
        kind.from_pretrained(folder_with(tmp_path, **config))


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    ("status", "error", "cause"),
    [
        (401, PermissionError, "denied"),
        (403, PermissionError, "denied"),
        (429, ConnectionError, "too many"),
        (503, ConnectionError, "server"),
    ],
)
def test_a_refusal_by_hugging_face_is_named(monkeypatch, wrapped, status, error, cause):
    import huggingface_hub.errors as errors

    def refuse(*_, **__):
        answer = errors.HfHubHTTPError("no", response=mock.Mock(status_code=status, headers={}))
        if wrapped:
            raise errors.LocalEntryNotFoundError("not in the cache") from answer
        raise answer

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(error, match=f"answered {status}.*{cause}"):
        GPT.from_pretrained("some/model")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match="pip install huggingface_hub"):
        GPT.from_pretrained("distilbert/distilgpt2")


def test_no_network_is_explained(monkeypatch, tmp_path):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ConnectionError, match=r"could not be reached.*pass a folder"):
        GPT.from_pretrained("distilbert/distilgpt2")


@pytest.mark.parametrize(
    ("error", "message"),
    [("RepositoryNotFoundError", "Check the name"), ("EntryNotFoundError", r"has no config\.json")],
)
def test_what_hugging_face_lacks_is_explained(monkeypatch, error, message):
    import huggingface_hub.errors

    def refuse(*_, **__):
        kind = getattr(huggingface_hub.errors, error)
        raise kind.__new__(kind)  # the constructor wants an HTTP response

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(FileNotFoundError, match=message):
        ResNet.from_pretrained("some/model")


@pytest.mark.torch
@pytest.mark.parametrize("activation", ["gelu", "gelu_new"])
def test_a_folder_saved_by_transformers_gives_its_loss_and_gradient(tmp_path, activation):
    import torch
    import transformers

    sizes = {"vocab_size": 9, "n_positions": 6, "n_embd": 8, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**sizes, activation_function=activation, layer_norm_epsilon=0.01)
    torch.manual_seed(0)
    theirs, tokens = transformers.GPT2LMHeadModel(config).eval(), [[1, 8, 3, 3, 0]]
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    theirs.save_pretrained(tmp_path)
    ours, theirs = GPT.from_pretrained(tmp_path).to(vb.float64), theirs.double()
    actual, expected = ours(tokens), theirs(torch.tensor(tokens)).logits
    actual.sin().sum().backward(), expected.sin().sum().backward()
    np.testing.assert_allclose(actual.numpy(), expected.detach(), atol=1e-6)
    np.testing.assert_allclose(ours.token_embedding.weight.grad, theirs.lm_head.weight.grad, atol=1e-5)


@pytest.mark.torch
@pytest.mark.download
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "openai-community/gpt2"])
def test_published_gpt2_gives_the_logits_and_greedy_text_of_transformers(name):
    import torch
    import transformers

    ours, theirs = GPT.from_pretrained(name), transformers.GPT2LMHeadModel.from_pretrained(name)
    text = theirs.generate(torch.tensor(TOKENS), max_new_tokens=12, do_sample=False, pad_token_id=50256)
    error = np.abs(vb.jit(ours)(text.numpy()).numpy() - theirs(text).logits.detach().numpy()).max()
    print(f"{name}: logits differ by {error:.1e}")
    assert error <= 1e-3
    for use_cache in (True, False):
        assert ours.generate(TOKENS, 12, temperature=0, use_cache=use_cache).tolist() == text.tolist()


@pytest.mark.torch
@pytest.mark.download
@pytest.mark.parametrize("depth", [18, 50])
def test_published_resnet_gives_the_logits_of_pytorch(depth):
    import safetensors.torch
    import torch
    from matplotlib import cbook, image

    from benchmarks.models import resnet_torch

    name, theirs = f"timm/resnet{depth}.a1_in1k", resnet_torch.ResNet(depth).eval()
    theirs.load_state_dict(safetensors.torch.load_file(pretrained_file(name, "model.safetensors")))
    photo = image.imread(cbook.get_sample_data("grace_hopper.jpg"))[None, 100:548:2, 32:480:2] / 255
    x = ((photo - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32)
    logits = vb.jit(ResNet.from_pretrained(name))(x).numpy()
    error = np.abs(logits - theirs(torch.tensor(x).movedim(-1, 1)).detach().numpy()).max()
    print(f"{name}: logits differ by {error:.1e}")
    assert error <= 1e-3
    assert 652 in np.argsort(-logits[0])[:5]  # ImageNet's "military uniform"


@pytest.mark.parametrize("peer", [False, pytest.param(True, marks=pytest.mark.torch)])
def test_a_gpt_saves_as_gpt2(peer, tmp_path):
    model, tokens = GPT(11, 8, 1, 2, 8, bias=False, eps=0.01).eval(), [[1, 8, 3]]
    model.save_pretrained(tmp_path)
    if peer:
        import torch
        import transformers

        found = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)(torch.tensor(tokens)).logits
    else:
        found = GPT.from_pretrained(tmp_path, dtype=vb.float64)(tokens)
    np.testing.assert_allclose(found.detach().numpy(), model(tokens).numpy(), atol=1e-6)

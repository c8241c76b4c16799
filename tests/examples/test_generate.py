import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from safetensors.numpy import save_file

main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "generate.py"))["main"]
VOCABULARY = ["a", "Ã", "©", "b", "<|endoftext|>"]  # the second and third are the two bytes of "é"


@pytest.fixture
def folder(tmp_path):
    """A GPT-2 whose block does nothing, and whose positions spell out the vocabulary in order."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({t: i for i, t in enumerate(VOCABULARY)}, []))
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    sizes = {"vocab_size": 5, "n_positions": 6, "n_embd": 5, "n_layer": 1, "n_head": 1}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2", **sizes}))
    state = {"wte.weight": np.eye(5), "wpe.weight": 9 * np.eye(6, 5, 1)}
    state |= {"ln_f.weight": np.ones(5), "ln_f.bias": np.zeros(5)}
    shapes = {"attn.c_attn": (5, 15), "attn.c_proj": (5, 5), "mlp.c_fc": (5, 20), "mlp.c_proj": (20, 5)}
    for name, shape in (shapes | {"ln_1": (5,), "ln_2": (5,)}).items():
        state |= {f"h.0.{name}.weight": np.zeros(shape), f"h.0.{name}.bias": np.zeros(shape[-1])}
    save_file(state, tmp_path / "model.safetensors")
    return str(tmp_path)


def test_it_joins_a_split_character_and_stops_at_the_end_of_the_text(folder, capsys):
    main(["a", "--model", folder, "--temperature", "0"])
    assert capsys.readouterr().out == "aéb\n"


def test_a_long_prompt_and_a_missing_extra_are_explained(folder, capsys, monkeypatch):
    with pytest.raises(SystemExit):
        main(["a" * 7, "--model", folder])
    assert "7 tokens exceed the context of 6" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(SystemExit):
        main(["a", "--model", folder])
    assert "pip install tokenizers" in capsys.readouterr().err


@pytest.mark.download
def test_distilgpt2_continues_a_list(capsys):
    main(["Monday, Tuesday, Wednesday, Thursday,", "--temperature", "0", "--tokens", "1"])
    assert capsys.readouterr().out.endswith("Thursday, Friday\n")

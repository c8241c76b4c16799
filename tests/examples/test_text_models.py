"""The two examples that fine-tune a text model, on tiny random ones."""

import json
import re
import runpy
import signal
from pathlib import Path

import pytest

import vbtensor as vb
from vbtensor import layers, training
from vbtensor.layers.models import Bert, ChatTemplate, Llama, load_tokenizer

chat, classify = (
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))
    for name in ("finetune_chat", "classify_text")
)
WORDS = ["?", "user", "assistant", "end", "good", "bad", "film", "hello", "ahoy"]
SIZES = {
    "vocab_size": 9,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
HELLO = [{"role": "user", "content": "hello"}, {"role": "assistant", "content": "ahoy"}]
TEMPLATE = "{% for m in messages %}{{ m.role }} {{ m.content }} end {% endfor %}"
TEMPLATE += "{{ 'assistant' * add_generation_prompt }}"


@pytest.fixture
def base(tmp_path):
    (folder := tmp_path / "base").mkdir()
    words = {"type": "WordLevel", "vocab": {word: i for i, word in enumerate(WORDS)}, "unk_token": "?"}
    files = {
        "tokenizer": {"version": "1.0", "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": words},
        "tokenizer_config": {"chat_template": TEMPLATE},
        "generation_config": {"eos_token_id": 3},
    }
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    vb.manual_seed(0)
    return folder


def test_only_the_answers_are_labels(base):
    (sample,) = chat["samples_of"](2 * HELLO, ChatTemplate(base), load_tokenizer(base))
    assert sample["tokens"] == ([1, 7, 3, 2, 8, 3] * 2)[:-1]
    assert sample["labels"] == ([-100] * 4 + [8, 3])[1:] + [-100] * 4 + [8, 3]


def test_a_chat_model_learns_an_answer_across_ctrl_c(base, tmp_path, capsys, monkeypatch, request):
    model = Llama(**SIZES)
    layers.init.normal_(model.lm_head.weight)
    model.save_pretrained(base)
    (data := tmp_path / "chats.jsonl").write_text(
        "\ufeff" + f"{json.dumps({'messages': HELLO})}\r\n\r\n" * 9, "utf-8"
    )
    command = [str(data), "--model", str(base), "--out", str(tmp_path), "--epochs", "12", "--lr", "0.01"]
    before = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # a background job starts by ignoring it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(
            training.EarlyStopping,
            "_has_waited",
            lambda _, history: bool(history["epoch"] and signal.raise_signal(signal.SIGINT)),
        )
        chat["main"](command)
    chat["main"](command)
    assert "resumes in epoch 2" in capsys.readouterr().err
    base.rename(tmp_path / "gone")
    chat["main"]([str(tmp_path / "chat"), "--chat", "hello"])
    assert capsys.readouterr().out == "ahoy end\n"


def test_a_classifier_learns_and_labels_new_text(base, tmp_path, capsys):
    Bert(**SIZES).save_pretrained(base)
    (data := tmp_path / "data.csv").write_text(
        "\ufeffReviews\n\nText;Label\n" + "good film;Yes\nbad film;no\n;\ngood good;yes\n" * 7, "utf-8"
    )
    classify["main"](
        [
            str(data),
            "--model",
            str(base),
            "--out",
            str(tmp_path),
            "--epochs",
            "25",
            "--lr",
            "0.01",
            "--batch-size",
            "17",
        ]
    )
    assert "accuracy 100.0%\nwrote" in capsys.readouterr().out
    base.rename(tmp_path / "gone")
    classify["main"]([str(tmp_path / "classifier"), "--predict", "bad film", str(data)])
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == [
        "no",
        *["Yes", "no", "Yes"] * 7,
    ]


@pytest.mark.parametrize(
    ("example", "content", "message"),
    [
        (chat, json.dumps(HELLO) + "\n\n{", "Line 3 of .* is not JSON"),
        (chat, json.dumps(HELLO[:1]), "Line 1 of .* needs an answer"),
        (classify, "text,label\na,x\nb,\n", "Line 3 of .* has no label"),
        (classify, "text,label\na,x\nb,x\nc,y\n", "Only line 4 of .* has the label 'y'"),
    ],
    ids=range(4),
)
def test_a_bad_row_is_named(example, content, message, tmp_path, capsys):
    (data := tmp_path / "data").write_text(content)
    with pytest.raises(SystemExit):
        example["main"]([str(data)])
    assert re.search(message, capsys.readouterr().err)

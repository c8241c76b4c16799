"""Teach a chat model your own answers with LoRA, and then talk to it.

Each line of the file is one conversation. Only the assistant's messages are learnt:

    {"messages": [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Ahoy!"}]}

It needs the hub extra. The model is downloaded once (270 MB). After Ctrl-C, the same command goes on.

    python examples/finetune_chat.py chats.jsonl
    python examples/finetune_chat.py out/chat --chat
"""

import argparse
import itertools
import json
import operator
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import vbtensor as vb
from vbtensor import layers, training
from vbtensor.layers.models import ChatTemplate, Llama, copy_pretrained_files, load_tokenizer

IGNORED = -100


def read_chats(path: Path) -> Iterator[tuple[int, list[dict[str, str]]]]:
    """Each conversation with its line number."""
    for number, line in enumerate(training.datasets.read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"Line {number} of {path} is not JSON: {getattr(error, 'msg', error)}."
            ) from None
        messages = record.get("messages") if isinstance(record, dict) else record
        if not isinstance(messages, list) or not all(
            isinstance(each, dict) and all(isinstance(each.get(key), str) for key in ("role", "content"))
            for each in messages
        ):
            raise ValueError(f'Line {number} of {path} needs "messages", each with a "role" and a "content".')
        roles = [each["role"].strip().lower() for each in messages]
        if "assistant" not in roles[1:] or set(roles) - {"system", "user", "assistant", "tool"}:
            raise ValueError(
                f"Line {number} of {path} has the roles {roles!r:.200}. It needs an answer of the assistant, "
                "and may have only system, user and tool besides."
            )
        yield number, [each | {"role": role} for each, role in zip(messages, roles, strict=True)]


def samples_of(
    messages: list[dict[str, str]], template: ChatTemplate, tokenizer: Any
) -> list[dict[str, Any]]:
    """Token ids, and as labels those of the answers. A template that rewrites earlier turns gives several."""

    def encoded(count: int, is_prompt: bool) -> list[int]:
        return tokenizer.encode(template.render(messages[:count], is_prompt), add_special_tokens=False).ids

    texts: list[tuple[list[int], list[int]]] = []
    for i in (i for i, each in enumerate(messages) if i and each["role"] == "assistant"):
        ids, earlier = encoded(i + 1, False), []
        if texts and ids[: len(texts[-1][0])] == texts[-1][0]:
            earlier = texts.pop()[1]
        prompt = itertools.takewhile(bool, map(operator.eq, encoded(i, True), ids))
        start = max(sum(prompt), len(earlier))
        texts.append((ids, earlier + [IGNORED] * (start - len(earlier)) + ids[start:]))
    return [{"tokens": ids[:-1], "labels": labels[1:]} for ids, labels in texts]  # each predicts the next


class Adapters(vb.Module):
    """What trains, with the model's loss. A checkpoint of it leaves out the frozen weights."""

    def __init__(self, model: Llama) -> None:
        super().__init__()
        self.adapters = [layer.adapter for layer in model.modules() if getattr(layer, "adapter", None)]
        self.norm = model.norm  # by which `fit` tells a run on another model
        self.loss = lambda tokens, labels: model(tokens, labels=labels)

    def forward(self, tokens: vb.Tensor, labels: vb.Tensor) -> vb.Tensor:
        return self.loss(tokens, labels)


def train(args: argparse.Namespace) -> None:
    chats = list(read_chats(args.path))
    if len(chats) < 2:
        raise ValueError(f"{args.path} has {len(chats)} conversations. Two are the least.")
    template, tokenizer = ChatTemplate(args.model), load_tokenizer(args.model)
    model = Llama.from_pretrained(args.model, args.dtype)
    longest, parts = min(args.max_length, model.context_length), ([], [])
    held = set(np.random.default_rng(args.seed).permutation(len(chats))[: max(len(chats) // 10, 1)].tolist())
    for index, (number, messages) in enumerate(chats):
        try:
            samples = samples_of(messages, template, tokenizer)
        except ValueError as error:
            raise ValueError(f"Line {number} of {args.path}: {error}") from None
        for sample in samples:
            if set(sample["labels"][:longest]) == {IGNORED}:
                raise ValueError(f"Line {number} of {args.path} has no answer within --max-length {longest}.")
            if len(sample["tokens"]) > longest:
                print(f"line {number} is cut from {len(sample['tokens'])} tokens to {longest}")
            parts[index in held].append({key: ids[:longest] for key, ids in sample.items()})
    print(f"{len(chats) - len(held)} conversations to train on, {len(held)} held back")

    vb.manual_seed(args.seed)
    trained, padding = (
        Adapters(layers.add_lora(model, args.rank, 2 * args.rank)),
        {"tokens": 0, "labels": IGNORED},
    )
    best = training.EarlyStopping(patience=args.epochs)
    history = training.fit(
        trained,
        training.AdamW([p for p in trained.parameters() if p.requires_grad], args.lr, weight_decay=0),
        None,
        training.PaddedLoader(parts[0], args.batch_size, padding, shuffle=True, lengths=2, seed=args.seed),
        args.epochs,
        validation=training.PaddedLoader(parts[1], 1, padding, lengths=2),
        callbacks=[best, lambda _, history: print(f"validation loss {history['val_loss'][-1]:.3f}")],
        max_grad_norm=1.0,
        accumulate=args.accumulate,
        checkpoint=args.out / "chat.run.safetensors",
        checkpoint_every=10,
        resume=not args.restart,
    )
    print(f"kept epoch {best.best_epoch}: validation loss {history['val_loss'][best.best_epoch - 1]:.3f}")
    layers.save_lora(model, args.out / "chat-adapters")
    copy_pretrained_files(args.model, folder := args.out / "chat")
    layers.merge_lora(model).save_pretrained(folder)
    print(f"wrote {folder}. To talk to it: python {sys.argv[0]} {folder} --chat")


def chat(folder: Path, questions: Iterable[str], count: int, temperature: float) -> None:
    model, template, tokenizer = Llama.from_pretrained(folder), ChatTemplate(folder), load_tokenizer(folder)
    settings = folder / "generation_config.json"
    stop = (model.config | (json.loads(settings.read_bytes()) if settings.exists() else {})).get(
        "eos_token_id"
    )
    messages: list[dict[str, str]] = []
    for question in filter(None, map(str.strip, questions)):
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.encode(template.render(messages), add_special_tokens=False).ids
        answer, shown = [], ""
        for token in model.stream(prompt, count, temperature, top_p=0.9, stop=() if stop is None else stop):
            answer.append(int(token))
            text = tokenizer.decode(answer).rstrip("\N{REPLACEMENT CHARACTER}")  # part of a character
            print(text[len(shown) :], end="", flush=True)
            shown = text
        print()
        messages.append({"role": "assistant", "content": shown})


def typed() -> Iterator[str]:
    while True:
        try:
            yield input("> ")
        except EOFError:
            return


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("path", type=Path, help="the conversations, or with --chat the folder that training wrote")
    add("--chat", nargs="*", metavar="MESSAGE", help="answer these, or else what you type")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hugging Face name or a folder")
    add("--dtype", choices=["float32", "bfloat16"], default="float32", help="of the frozen weights")
    add("--epochs", type=int, default=3, help="default 3")
    add("--lr", type=float, default=5e-4, help="default 5e-4")
    add("--rank", type=int, default=8, help="of the adapters (default 8)")
    add("--batch-size", type=int, default=2, help="default 2")
    add("--accumulate", type=int, default=2, help="batches for each step (default 2)")
    add("--max-length", type=int, default=1024, help="tokens of a conversation (default 1024)")
    add("--tokens", type=int, default=256, help="the most in an answer (default 256)")
    add("--temperature", type=float, default=0.0, help="default 0, which is greedy")
    add("--seed", type=int, default=0, help="default 0")
    add("--out", type=Path, default=Path("out"), help="where the run and the model go (default out)")
    add("--restart", action="store_true", help="start afresh, over the run in --out")
    args = parser.parse_args(argv)
    if min(args.epochs, args.max_length) < 1 or not args.lr > 0:
        parser.error("--epochs, --lr and --max-length must be positive")
    try:
        if args.chat is None:
            train(args)
        else:
            chat(args.path, args.chat or typed(), args.tokens, args.temperature)
    except (ImportError, OSError, ValueError, FloatingPointError) as error:
        parser.error(f"{error}{' Or pass --restart.' * ('another run' in str(error))}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()

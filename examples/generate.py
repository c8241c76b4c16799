"""Continue a prompt with a pretrained GPT-2, and print the text as it comes.

It needs the hub extra. The model is downloaded once (distilgpt2 is 350 MB), or read from a folder.

    python examples/generate.py "The history of the computer began with"
"""

import argparse
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import vbtensor as vb
from vbtensor.layers.models import GPT, load_tokenizer


def pieces(tokenizer: Any, tokens: Iterable[int]) -> Iterator[str]:
    """Text for each token. One character can span several tokens, and is held back until it is whole."""
    pending: list[int] = []
    for token in tokens:
        pending.append(token)
        text = tokenizer.decode(pending)
        if not text.endswith("\N{REPLACEMENT CHARACTER}"):
            pending.clear()
            yield text
    yield tokenizer.decode(pending)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("prompt", help="the text to continue")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a Hugging Face name or a folder")
    parser.add_argument("--tokens", type=int, default=100, help="the most to add (default 100)")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 is greedy (default 0.8)")
    parser.add_argument("--top-k", type=int, default=40, help="sample among the likeliest (default 40)")
    parser.add_argument("--seed", type=int, help="for the same text each time")
    args = parser.parse_args(argv)
    try:
        tokenizer, model = load_tokenizer(args.model), GPT.from_pretrained(args.model)
        if args.seed is not None:
            vb.manual_seed(args.seed)

        # GPT-2 saw this token between documents, so it both begins a text and ends one.
        boundary = tokenizer.token_to_id("<|endoftext|>")
        prompt = tokenizer.encode(args.prompt or "<|endoftext|>").ids
        tokens = map(int, model.stream(prompt, args.tokens, args.temperature, args.top_k))
    except (ImportError, IndexError, OSError, ValueError) as error:
        parser.error(str(error))

    print(args.prompt, end="", flush=True)
    for piece in pieces(tokenizer, itertools.takewhile(lambda token: token != boundary, tokens)):
        print(piece, end="", flush=True)
    print()


if __name__ == "__main__":
    main()

"""Teach a pretrained BERT your own labels, from a CSV file with the columns "text" and "label".

It needs the hub extra. The model is downloaded once (90 MB). After Ctrl-C, the same command goes on.

    python examples/classify_text.py reviews.csv
    python examples/classify_text.py out/classifier --predict "Would buy again" more.csv
"""

import argparse
import sys
import unicodedata
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import vbtensor as vb
from vbtensor import layers, training
from vbtensor.layers.models import Bert, copy_pretrained_files, load_tokenizer


def read_labelled(args: argparse.Namespace) -> tuple[list[str], list[int], list[str]]:
    """The texts, the number of each one's class, and the classes. Labels may differ in letter case."""
    rows = training.datasets.read_table(args.path, [args.text_column, args.label_column], args.encoding)
    keys = [unicodedata.normalize("NFC", label).casefold() for _, (_, label) in rows]
    counts, spellings = Counter(keys), {}
    for (line, (text, label)), key in zip(rows, keys, strict=True):
        if not text or not label:
            raise ValueError(f"Line {line} of {args.path} has no {'label' if text else 'text'}.")
        spellings.setdefault(key, label)
    for (line, (_, label)), key in zip(rows, keys, strict=True):
        if counts[key] < 2:
            raise ValueError(f"Only line {line} of {args.path} has the label {label!r:.80}. Each needs two.")
    if len(counts) < 2:
        raise ValueError(f"{args.path} has the labels {list(spellings.values())}. Two are the least.")
    numbers = {key: number for number, key in enumerate(sorted(counts))}
    return (
        [text for _, (text, _) in rows],
        [numbers[key] for key in keys],
        [spellings[key] for key in numbers],
    )


def encoded(texts: list[str], source: str | Path, model: Bert, most: int) -> list[dict[str, Any]]:
    """A long text loses its end, but for the token that closes it."""
    most, tokenizer, samples = min(most, model.context_length), load_tokenizer(source), []
    for text in texts:
        ids = tokenizer.encode(text).ids
        ids = ids[:-1][: most - 1] + ids[-1:]
        samples.append({"ids": ids, "mask": [True] * len(ids)})
    return samples


def loader(
    samples: list[dict[str, Any]], model: Bert, batch_size: int, **options: Any
) -> training.DataLoader:
    padding = {"ids": model.config["pad_token_id"] or 0, "mask": False}
    return training.PaddedLoader(samples, batch_size, padding, **options)


def train(args: argparse.Namespace) -> None:
    texts, labels, classes = read_labelled(args)
    vb.manual_seed(args.seed)
    model = Bert.from_pretrained(args.model, num_classes=len(classes))
    samples, rng, parts = (
        encoded(texts, args.model, model, args.max_length),
        np.random.default_rng(args.seed),
        ([], []),
    )
    for label in range(len(classes)):  # a fifth of each class is held back
        members = rng.permutation(np.flatnonzero(np.equal(labels, label)))
        for place, index in enumerate(members):
            parts[place < max(len(members) // 5, 1)].append(samples[index] | {"label": label})
    print(f"{len(classes)} classes; {len(parts[0])} texts to train on, {len(parts[1])} held back")

    best = training.EarlyStopping(patience=args.epochs)
    history = training.fit(
        model,
        training.AdamW(model.parameters(), args.lr),
        layers.cross_entropy,
        loader(parts[0], model, args.batch_size, shuffle=True, seed=args.seed),
        args.epochs,
        validation=loader(parts[1], model, args.batch_size, lengths=1),
        metrics={"accuracy": training.accuracy},
        callbacks=[best, lambda _, history: print(f"validation accuracy {history['val_accuracy'][-1]:.1%}")],
        max_grad_norm=1.0,
        checkpoint=args.out / "classifier.run.safetensors",
        checkpoint_every=200,
        resume=not args.restart,
    )
    accuracy = history["val_accuracy"][best.best_epoch - 1]
    print(f"kept epoch {best.best_epoch}: validation accuracy {accuracy:.1%}")
    model.config |= {"id2label": dict(enumerate(classes)), "max_text_length": args.max_length}
    copy_pretrained_files(args.model, folder := args.out / "classifier")
    model.save_pretrained(folder)
    print(f'wrote {folder}. To use it: python {sys.argv[0]} {folder} --predict "a text"')


def predict(args: argparse.Namespace) -> None:
    texts = []
    for given in args.predict:
        if given.lower().endswith((".csv", ".tsv")):
            texts += [
                text for _, (text,) in training.datasets.read_table(given, [args.text_column], args.encoding)
            ]
        else:
            texts.append(given)
    model = Bert.from_pretrained(args.path)
    if not texts or model.num_classes is None:
        raise ValueError(f"{args.path} holds no classifier." if texts else "There are no texts to label.")
    samples = encoded(texts, args.path, model, model.config.get("max_text_length", args.max_length))
    chances = vb.softmax(training.predict(model, loader(samples, model, args.batch_size))).numpy()
    for text, row in zip(texts, chances, strict=True):
        print(f"{model.config['id2label'][str(row.argmax())]} ({row.max():.0%}): {' '.join(text.split())}")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("path", type=Path, help="the CSV file, or with --predict the folder that training wrote")
    add("--predict", nargs="+", metavar="TEXT", help="label these texts, or those in CSV files")
    add("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a Hugging Face name or a folder")
    add("--text-column", default="text", help="default text")
    add("--label-column", default="label", help="default label")
    add("--encoding", help="of the files, such as cp1252 or utf-16 (default utf-8)")
    add("--epochs", type=int, default=4, help="default 4")
    add("--lr", type=float, default=5e-5, help="default 5e-5")
    add("--batch-size", type=int, default=16, help="default 16")
    add("--max-length", type=int, default=256, help="tokens read of each text (default 256)")
    add("--seed", type=int, default=0, help="default 0")
    add("--out", type=Path, default=Path("out"), help="where the run and the model go (default out)")
    add("--restart", action="store_true", help="start afresh, over the run in --out")
    args = parser.parse_args(argv)
    if args.epochs < 1 or args.max_length < 3 or not args.lr > 0:
        parser.error("--epochs and --lr must be positive, and --max-length at least 3")
    try:
        (predict if args.predict else train)(args)
    except (ImportError, LookupError, OSError, ValueError, FloatingPointError) as error:
        parser.error(f"{error}{' Or pass --restart.' * ('another run' in str(error))}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()

"""Teach a pretrained ResNet or ViT your own classes, from a folder with one subfolder of images for each.

By default the network is frozen and only a new last layer is trained, which suits a CPU and a few dozen
images of each class. It needs the hub and images extras. The weights are downloaded once (47 MB). After
Ctrl-C, the same command goes on.

    python examples/finetune.py photos/
    python examples/finetune.py photos/ --whole --model google/vit-base-patch16-224
    python examples/finetune.py out/finetuned --predict new.jpg
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

import vbtensor as vb
from vbtensor import layers, training
from vbtensor.layers.models import ResNet, ViT, copy_pretrained_files, pretrained_file


def load(source: str | Path, classes: int | None = None) -> tuple[Any, dict[str, Any]]:
    """The model, and the "mean", "std" and "input_size" of the images that it was trained on."""
    config = json.loads(pretrained_file(source, "config.json").read_bytes())
    if config.get("model_type") != "vit":
        usual = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "input_size": [3, 224, 224]}
        return ResNet.from_pretrained(source, classes), usual | config.get("pretrained_cfg", {})
    model = ViT.from_pretrained(source, num_classes=classes)
    given = json.loads(pretrained_file(source, "preprocessor_config.json").read_bytes())
    mean, std = (given.get(key, 0.5) for key in ("image_mean", "image_std"))
    mean, std = (mean, std) if given.get("do_normalize", True) else (0, 1)
    return model, {"mean": mean, "std": std, "input_size": [3, *model.image_shape[:2]]}


class Pictures:
    """Image files with their labels, read and normalised only when asked for."""

    def __init__(self, samples: list[tuple[Path, int]], settings: dict[str, Any]) -> None:
        self.samples, self.size = samples, tuple(settings["input_size"][1:])
        self.mean, self.std = (np.array(settings[key], np.float32) for key in ("mean", "std"))

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Any:
        path, label = self.samples[index]
        return (training.datasets.read_image(path, self.size) - self.mean) / self.std, label


def split(images: Any, seed: int) -> tuple[list[Any], list[Any]]:
    """Hold back a fifth of each class, and at least one image of it, for validation."""
    if not images.labels:
        raise ValueError("The folder has no subfolders of images. Give each class one of its own.")
    rng, train, validation = np.random.default_rng(seed), [], []
    for label, name in enumerate(images.classes):
        members = [
            (images.paths[i], label) for i in rng.permutation(np.flatnonzero(np.equal(images.labels, label)))
        ]
        if len(members) < 2 or len(images.classes) < 2:
            raise ValueError(f"Two classes of two images each are the least; {name!r} has {len(members)}.")
        held = max(len(members) // 5, 1)
        validation += members[:held]
        train += members[held:]
    return train, validation


def features_of(model: Any, parts: list[Pictures], args: argparse.Namespace) -> list[Any]:
    """A frozen network gives an image the same features every time, so they are worked out once, and kept."""
    files = [[f"{path} {path.stat().st_mtime_ns} {label}" for path, label in part.samples] for part in parts]
    source, kept = [args.model, parts[0].size, files], args.out / "features.run.safetensors"
    if kept.exists() and not args.restart and (saved := training.load(kept))["source"] == source:
        return saved["features"]
    extract, features = vb.jit(vb.no_grad(model.features)), []
    for part in parts:
        batches = [
            (extract(x).numpy(), y.numpy())
            for x, y in training.DataLoader(part, args.batch_size, num_workers=2)
        ]
        features.append(tuple(map(np.concatenate, zip(*batches, strict=True))))
    training.save(kept, source=source, features=features)
    return features


def fit(
    stage: str, model: vb.Module, parts: list[Any], epochs: int, lr: float, args: Any, **options: Any
) -> None:
    best = training.EarlyStopping(patience=epochs)
    history = training.fit(
        model,
        training.AdamW(model.parameters(), lr),
        layers.cross_entropy,
        training.DataLoader(parts[0], args.batch_size, shuffle=True, seed=args.seed, **options),
        epochs,
        validation=training.DataLoader(parts[1], args.batch_size),
        metrics={"accuracy": training.accuracy},
        callbacks=[best],
        checkpoint=args.out / f"{stage}.run.safetensors",
        checkpoint_every=50 if stage == "whole" else None,
        resume=not args.restart,
        progress=None if stage == "whole" else False,
    )
    accuracy = history["val_accuracy"][best.best_epoch - 1]
    print(f"{stage}: validation accuracy {accuracy:.1%}, in epoch {best.best_epoch}")


def mirror_some(batch: Any, rng: np.random.Generator) -> Any:
    images, labels = batch
    return np.where(rng.random((len(images), 1, 1, 1)) < 0.5, images[:, :, ::-1], images), labels


def train(args: argparse.Namespace) -> None:
    vb.manual_seed(args.seed)
    images = training.datasets.image_folder(args.folder)
    samples = split(images, args.seed)
    model, settings = load(args.model, len(images.classes))
    settings |= {"input_size": [3, args.size, args.size]} if args.size else {}
    parts = [Pictures(each, settings) for each in samples]
    print(f"{len(images.classes)} classes; {len(parts[0])} images to train on, {len(parts[1])} held back")

    # The new layer learns first. While it is random, its gradients would damage the pretrained ones.
    head = model.classifier if isinstance(model, ViT) else model.fc
    fit("frozen", head, features_of(model, parts, args), 50, 3e-3, args)
    if args.whole:
        for module in model.modules():  # a few small batches would only spoil batch norm's statistics
            module.training = not isinstance(module, layers.BatchNorm)
        fit("whole", model, parts, args.epochs, args.lr, args, transform=mirror_some, num_workers=2)

    model.config = model.config | {"id2label": dict(enumerate(images.classes)), "pretrained_cfg": settings}
    copy_pretrained_files(args.model, folder := args.out / "finetuned")
    model.save_pretrained(folder)
    print(f"wrote {folder}. To use it: python {sys.argv[0]} {folder} --predict PICTURE")


def predict(args: argparse.Namespace) -> None:
    model, settings = load(args.folder)
    paths = [
        x
        for path in args.predict
        for x in (training.datasets.image_folder(path).paths if path.is_dir() else [path])
    ]
    logits = training.predict(
        model, Pictures([(path, 0) for path in paths], settings), batch_size=args.batch_size
    )
    for path, row in zip(paths, vb.softmax(logits).numpy(), strict=True):
        label = model.config.get("id2label", {}).get(str(row.argmax()), row.argmax())
        print(f"{label} ({row.max():.0%}): {path}")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add(
        "folder",
        type=Path,
        help="with a subfolder for each class, or with --predict the one that training wrote",
    )
    add(
        "--predict", nargs="+", type=Path, metavar="PICTURE", help="label these pictures, or those in folders"
    )
    add("--model", default="timm/resnet18.a1_in1k", help="a Hugging Face name or a folder")
    add("--whole", action="store_true", help="afterwards, train every layer")
    add("--epochs", type=int, default=3, help="of training with --whole (default 3)")
    add("--lr", type=float, default=1e-4, help="of training with --whole (default 1e-4)")
    add("--size", type=int, help="the side images are scaled to for a ResNet (default: the model's)")
    add("--batch-size", type=int, default=16, help="default 16")
    add("--seed", type=int, default=0, help="default 0")
    add("--out", type=Path, default=Path("out"), help="where the run and the model go (default out)")
    add("--restart", action="store_true", help="start afresh, over the run in --out")
    args = parser.parse_args(argv)
    if min(args.epochs, 1 if args.size is None else args.size, args.batch_size) < 1 or not args.lr > 0:
        parser.error("--epochs, --lr, --size and --batch-size must be positive")
    try:
        (predict if args.predict else train)(args)
    except (ImportError, OSError, ValueError, FloatingPointError) as error:
        parser.error(f"{error}{' Or pass --restart.' * ('another run' in str(error))}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()

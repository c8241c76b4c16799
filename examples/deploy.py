"""Train a classifier and export it as ONNX, for `deployed.py` to use where vbtensor is not installed.

It needs the onnx and images extras.

    python examples/deploy.py
    python examples/deployed.py out/fashion.onnx out/picture.png
"""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image

import vbtensor as vb
from vbtensor import layers, training


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--epochs", type=int, default=5, help="default 5")
    parser.add_argument("--out", type=Path, default=Path("out"), help="where the files go (default out)")
    args = parser.parse_args(argv)
    if args.epochs < 1:
        parser.error("--epochs must be positive")
    vb.manual_seed(0)
    train, (images, labels) = training.datasets.fashion_mnist(fallback="sample")
    model = layers.Sequential(
        layers.Conv2D(1, 16, 3, padding=1), layers.ReLU(), layers.MaxPool2D(2),
        layers.Conv2D(16, 32, 3, padding=1), layers.ReLU(), layers.MaxPool2D(2),
        layers.Flatten(), layers.Dropout(0.2), layers.Linear(1568, 10),
    )  # fmt: skip
    optimizer = training.AdamW(model.parameters(), 3e-3)
    training.fit(model, optimizer, layers.cross_entropy, training.DataLoader(train, 50, True), args.epochs)
    print(f"test accuracy {training.accuracy(training.predict(model, images), labels).item():.1%}")

    # Dropout is left out of the file, and its batch may have any size.
    served = layers.Sequential(*model, vb.softmax)
    vb.export_onnx(served, images[:1], path := args.out / "fashion.onnx", input_names=["images"])
    classes = training.datasets.FASHION_MNIST_CLASSES
    path.with_suffix(".json").write_text(json.dumps(classes), encoding="utf-8")
    Image.fromarray(np.uint8(np.round(255 * images[0, ..., 0]))).save(picture := args.out / "picture.png")
    print(f"wrote {path}, and {picture} to try it on: {classes[labels[0]]}")


if __name__ == "__main__":
    main()

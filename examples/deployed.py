"""Label pictures with the model that `deploy.py` exported. They are light on black, as in Fashion-MNIST.

It needs only: pip install onnxruntime numpy Pillow

    python examples/deployed.py out/fashion.onnx out/picture.png
"""

import argparse
import json
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path, help="the ONNX file, with its classes in a JSON file beside it")
    parser.add_argument("pictures", type=Path, nargs="+")
    args = parser.parse_args(argv)
    try:
        classes = json.loads(args.model.with_suffix(".json").read_bytes())
        session = onnxruntime.InferenceSession(args.model.read_bytes())
        _, height, width, _ = session.get_inputs()[0].shape
        upright = (ImageOps.exif_transpose(Image.open(path)) for path in args.pictures)
        images = np.array(
            [ImageOps.fit(image.convert("L"), (width, height)) for image in upright], np.float32
        )
    except OSError as error:
        parser.error(str(error))
    (chances,) = session.run(None, {"images": images[..., None] / 255})
    for path, row in zip(args.pictures, chances, strict=True):
        print(f"{classes[row.argmax()]} ({row.max():.0%}): {path}")


if __name__ == "__main__":
    main()

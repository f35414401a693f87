"""ResNet-50 classifies an image on a simulated NeuronCore, and PyTorch checks the top five.

pip install '.[torch]' transformers pillow matplotlib
python examples/pretrained/resnet50.py [IMAGE]
"""

import argparse
import sys

import numpy as np
import tonga
import torch
from PIL import Image, ImageOps
from transformers import AutoModelForImageClassification

TARGETS = ("trn1", "inf2", "trn2", "trn3")
SIZE, CROP_SHARE = 224, 0.875
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load_pixels(path: str | None) -> torch.Tensor:
    """The middle of the image, as ImageNet's models take it."""
    if path is None:
        from matplotlib.cbook import get_sample_data

        path = str(get_sample_data("grace_hopper.jpg", asfileobj=False))
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    side = round(SIZE / CROP_SHARE)
    square = ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC)
    middle = np.asarray(ImageOps.crop(square, (side - SIZE) // 2))
    normal = (middle / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
    return torch.tensor(normal, dtype=torch.float32).permute(2, 0, 1)[None].contiguous()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image", nargs="?", help="by default, matplotlib's sample photograph")
    parser.add_argument("--model", default="microsoft/resnet-50", help="a name or a folder")
    parser.add_argument("--target", default="trn1", help="the chip that computes the classes")
    given = parser.parse_args()

    pixels = load_pixels(given.image)
    model = AutoModelForImageClassification.from_pretrained(given.model).eval()
    program = tonga.compile(model, pixels, target=given.target)
    logits = program(pixels).logits[0]
    best = logits.softmax(0).topk(5)
    for chance, label in zip(best.values.tolist(), best.indices.tolist(), strict=True):
        print(f"{chance:6.1%}  {model.config.id2label[label]}")

    with torch.no_grad():
        expected = model(pixels).logits[0]
    if not torch.equal(best.indices, expected.topk(5).indices):
        sys.exit(f"PyTorch's top five are others: {expected.topk(5).indices.tolist()}")
    error = (logits - expected).abs().max()
    print(f"PyTorch gives the same top five, and logits within {error:.1e}.\n")

    for cast in ("none", "all"):
        for row in tonga.sweep(program, TARGETS, auto_cast=cast):
            rate = f"{1e9 / row['time_ns']:5.0f} images/s"
            print(f"{row['target']}, auto_cast={cast}: {rate} ({row['bottleneck']})")


if __name__ == "__main__":
    main()

"""anomalib's PatchCore as an ONNX file that `onnx_speed.py` can time beside rotax's.

    pip install anomalib onnx
    python benchmarks/patchcore_onnx.py patchcore.onnx --frame photo.png [--side 256] [--images 320]

It has anomalib's defaults: WideResNet-50's second and third stages, and a bank of a tenth of the patches. The weights
and the bank are random, since the time depends on their sizes alone. Its scores mean nothing.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from anomalib.models.image.patchcore.torch_model import PatchcoreModel
from PIL import Image

STRIDE, CHANNELS, CORESET_SHARE = 8, 1536, 0.1


class FromFrames(torch.nn.Module):
    """Takes uint8 [1, H, W, 3] as rotax's files do, and gives the score and the map."""

    def __init__(self, side: int, images: int) -> None:
        super().__init__()
        self.side = side
        self.patchcore = PatchcoreModel(layers=["layer2", "layer3"], backbone="wide_resnet50_2", pre_trained=False)
        patches = images * (side // STRIDE) ** 2
        self.patchcore.memory_bank = torch.randn(round(CORESET_SHARE * patches), CHANNELS)

    def forward(self, frames: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        pixels = frames.permute(0, 3, 1, 2) / 255
        result = self.patchcore(torch.nn.functional.interpolate(pixels, self.side, mode="bilinear"))
        return result.pred_score, result.anomaly_map


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--frame", required=True, type=Path, help="a picture as the camera gives it")
    parser.add_argument("--side", type=int, default=256)
    parser.add_argument("--images", type=int, default=320, help="how many training images the bank stands for")
    arguments = parser.parse_args()
    frames = torch.tensor(np.array(Image.open(arguments.frame).convert("RGB")))[None]
    model = FromFrames(arguments.side, arguments.images).eval()
    torch.onnx.export(model, (frames,), arguments.out, input_names=["images"], dynamo=False)


if __name__ == "__main__":
    main()

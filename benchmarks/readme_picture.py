"""Draws the README's picture: what stages I and II find in the bundled digits.

    python benchmarks/readme_picture.py docs/idea.png

Each panel has one training image, with the estimate for its four rotations. They show the two sides: the first 4 that
a half turn does not preserve, and the first 0 that it does.
"""

import argparse
from pathlib import Path

import matplotlib.figure
import matplotlib.style
import numpy as np

from rotax import two_sides
from rotax.datasets import benchmarks
from rotax.report.charts import PALETTE, SOFT, STYLE

HALF_TURN_PRESERVES = {4: False, 0: True}


def draw_class(panel: matplotlib.figure.SubFigure, digit: int) -> None:
    train = benchmarks.load("digits").train
    images = train.images[train.labels == digit]
    encoder = two_sides.pretrain(images, image_size=images.shape[1], overrides={"data.name": "digits"})
    estimate = two_sides.estimate(encoder, images)
    row = np.flatnonzero(estimate.preserving[:, 2] == HALF_TURN_PRESERVES[digit])[0]
    panel.suptitle(f"When {digit}s are normal")
    for quarters, axes in enumerate(panel.subplots(1, 4, subplot_kw={"xticks": [], "yticks": []})):
        is_preserving = estimate.preserving[row, quarters]
        colour = PALETTE[0] if is_preserving else SOFT
        axes.imshow(255 - np.rot90(images[row], quarters), interpolation="none")
        axes.spines[:].set(visible=True, color=colour, linewidth=3 if is_preserving else 0.5)
        role = "inlier" if is_preserving else "outlier"
        axes.set_title(f"{90 * quarters}°", color=SOFT, loc="center")
        axes.set_xlabel(f"p = {estimate.probabilities[row, quarters]:.2f}\n{role}", color=colour)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("picture", type=Path, help="the file to write")
    with matplotlib.style.context(STYLE):
        figure = matplotlib.figure.Figure(figsize=(7.5, 1.75), layout="constrained", facecolor="white")
        for panel, digit in zip(figure.subfigures(1, 2, wspace=0.1), HALF_TURN_PRESERVES, strict=True):
            draw_class(panel, digit)
        figure.savefig(parser.parse_args().picture, facecolor="white", dpi=130)


if __name__ == "__main__":
    main()

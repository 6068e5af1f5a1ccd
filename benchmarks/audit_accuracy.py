"""How well `rotax audit` finds planted turns among upright images.

    python benchmarks/audit_accuracy.py [FOLDER] [--images 1000] [--turned 0.1] [--seed 1] [--out DIR] [--json]

Without a folder it takes CIFAR-10's training images, all classes mixed.
"""

import contextlib
import csv
import sys
import tempfile
from pathlib import Path

import numpy as np
import timing
from PIL import Image

from rotax import cli
from rotax.datasets import benchmarks, selection
from rotax.errors import exit_on_error
from rotax.images.decoding import decode
from rotax.images.folders import find_images


def upright_images(folder: str | None, count: int) -> list[np.ndarray]:
    if folder:
        return [decode(file) for file in find_images(Path(folder))[:count]]
    dataset = benchmarks.load("cifar10")
    return [image for label in range(10) for image in selection.one_class(dataset, label, count // 10, 0, 0)[0].images]


def main() -> None:
    parser = timing.parser_for(__doc__)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--seed", type=int, default=1, help="of the planted turns")
    parser.add_argument("--images", type=timing.positive, default=1000)
    parser.add_argument("--turned", type=float, default=0.1, help="the share to turn (default 0.1)")
    parser.add_argument("--out", help="where to keep the audit's own files")
    arguments = parser.parse_args()
    images, rng = upright_images(arguments.folder, arguments.images), np.random.default_rng(arguments.seed)
    turns = rng.integers(1, 4, len(images)) * (rng.permutation(len(images)) < arguments.turned * len(images))
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        for index, (image, turn) in enumerate(zip(images, turns, strict=True)):
            Image.fromarray(np.rot90(image, turn)).save(f"{folder}/{index:06}.png")
        out = Path(arguments.out or f"{folder}/audit")
        cli.main(["audit", folder, f"--out={out}"])
        rows = list(csv.DictReader((out / "audit.csv").read_text().splitlines()))
    flagged = np.array([row["verdict"] == "turned" for row in rows])
    righted = flagged & (np.array([int(row["fix_degrees"]) for row in rows]) == -90 * turns % 360)
    figures = {"planted": int((turns > 0).sum()), "flagged": int(flagged.sum()), "righted": int(righted.sum())}
    figures["unsure"] = sum(row["verdict"] == "unsure" for row in rows)
    shares = {"precision": "flagged", "recall": "planted"}
    timing.report(
        figures | {name: figures["righted"] / max(figures[of], 1) for name, of in shares.items()}, arguments.json
    )


if __name__ == "__main__":
    with exit_on_error():
        main()

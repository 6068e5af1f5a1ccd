"""`patch` with its defaults on categories of MVTec AD, and `--invariance auto` against never and always turning.

    python benchmarks/small_defects.py [--categories screw,transistor,bottle] [--data-dir DIR]

It prints one JSON line for each fit. The even test images, in order of name, are the half that the defaults were
chosen on. "always" puts at least 40 copies, in all poses, into the bank, whatever the images contain.
"""

import argparse
import json
from pathlib import Path
from unittest import mock

import numpy as np
from caching import encoding_once

import rotax
from rotax.datasets.benchmarks import default_directory
from rotax.detector import metrics, poses
from rotax.detector.results import score_each
from rotax.images.defect_masks import find_masks
from rotax.images.folders import find_images
from rotax.images.sources import ImageSource

FEW, FEWEST_COPIES = 20, 40


def figures(detector: rotax.Detector, category: Path, with_pixels: bool) -> dict[str, object]:
    results = list(score_each(detector.model_, ImageSource.of(category / "test")))

    def by_label(part: list) -> tuple[list, list]:
        good = [result for result in part if Path(result.name).parent.name == "good"]
        return good, [result for result in part if Path(result.name).parent.name != "good"]

    found: dict[str, object] = dict(metrics.by_image(*by_label(results)))
    for name, half in (("chosen_on", results[::2]), ("other_half", results[1::2])):
        found[f"auroc_{name}"] = metrics.by_image(*by_label(half))["auroc"]
    if with_pixels and (category / "ground_truth").is_dir():
        bad = by_label(results)[1]
        masks = find_masks([result.name for result in bad], category / "ground_truth")
        found |= metrics.by_pixel(detector.model_, results, {it.row: mask for it, mask in zip(bad, masks, strict=True)})
    return found


def fitted(files: list[Path], turning: str) -> rotax.Detector:
    detector = rotax.Detector(method="patch", invariance="none" if turning == "never" else "auto")
    if turning != "always":
        return detector.fit(files)
    enough = max(poses.ENOUGH_IMAGES, len(files) + FEWEST_COPIES)
    with mock.patch.multiple(poses, contained=lambda _: list(poses.EVERY_POSE), ENOUGH_IMAGES=enough):
        return detector.fit(files)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--categories", default="screw,transistor,bottle")
    parser.add_argument("--data-dir", type=Path, default=default_directory() / "mvtec")
    arguments = parser.parse_args()
    rotax.tune_process()
    for category in (arguments.data_dir / name for name in arguments.categories.split(",")):
        every = find_images(category / "train" / "good")
        few = [every[row] for row in sorted(np.random.default_rng(0).permutation(len(every))[:FEW])]
        with encoding_once():
            for files in (every, few):
                for turning in ("auto", "never", "always"):
                    detector = fitted(files, turning)
                    found = figures(detector, category, with_pixels=files is every and turning == "auto")
                    described = {"category": category.name, "images": len(files), "turning": turning}
                    print(json.dumps(described | {"tolerated": detector.tolerated_} | found), flush=True)


if __name__ == "__main__":
    main()

"""False alarms on fresh normal images at a nominal 5%, under conditions that make training images dependent or alike.

    python benchmarks/false_alarms.py SET [SET ...] [--method patch] [--encoder resnet18 --image-size 128]

A SET is a folder of distinct normal images, or cifar10:CLASS. Each split fits on 59 of 120 images and tests on the
others, all under the same condition. It prints one JSON line for each set and condition. `distinct` is the number of
groups that `fit` counted, over the number of images that the training files were made from.
"""

import argparse
import io
import json
import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
from caching import encoding_once
from PIL import Image

import rotax
from rotax.datasets import benchmarks, selection
from rotax.errors import UserError
from rotax.images.decoding import decode
from rotax.images.folders import find_images

POOL, FITTED, FEWEST = 120, 59, 20
rng = np.random.default_rng(0)


def shot(image: np.ndarray, shift: float = 0, degrees: float = 0, exposure: float = 0, noise: float = 0) -> np.ndarray:
    """Moved by up to a share of its side, turned, exposed by up to a share more or less, and with sensor noise."""
    margin = len(image) // 8
    padded = Image.fromarray(np.pad(image, ((margin, margin), (margin, margin), (0, 0)), "edge"))
    offset = tuple(rng.uniform(-shift, shift, 2) * len(image))
    moved = padded.rotate(rng.uniform(-degrees, degrees), Image.Resampling.BICUBIC, translate=offset)
    exposed = np.asarray(moved)[margin:-margin, margin:-margin] * rng.uniform(1 - exposure, 1 + exposure)
    return np.rint(exposed + noise * rng.standard_normal(image.shape, np.float32)).clip(0, 255).astype(np.uint8)


def resaved(image: np.ndarray) -> np.ndarray:
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=80)
    return np.asarray(Image.open(file))


def burst(image: np.ndarray, length: int) -> list[np.ndarray]:
    return [shot(image, shift=0.02, degrees=0.5, exposure=0.03, noise=3) for _ in range(length)]


# From an image to its files, of which the first stands for it when it is fresh.
CONDITIONS: dict[str, Callable[[np.ndarray], list[np.ndarray]]] = {
    "as they are": lambda image: [image],
    "shifted": lambda image: [shot(image, shift=0.05)],
    "exposures": lambda image: [shot(image, exposure=0.25)],
    "re-saved": lambda image: [image, resaved(image)],
    "bursts of 2": lambda image: burst(image, 2),
}
# The images to fit on, the frames of the first, and those of each other. They are slow, and get fewer splits.
LONG_BURSTS = {"bursts of 40": (FEWEST, 40, 40), "a stall of 1,000": (FITTED, 1000, 1)}


def pool_of(name: str, side: int) -> list[np.ndarray]:
    if name.startswith("cifar10:"):
        dataset = benchmarks.load("cifar10")
        (label,) = selection.class_indices(dataset.classes, name.partition(":")[2])
        return list(selection.one_class(dataset, label, POOL, 0, 0)[0].images)
    files = find_images(Path(name))
    return [decode(files[row], side) for row in rng.permutation(len(files))[:POOL]]


def trial(detector: rotax.Detector, training: list[list[np.ndarray]], fresh: list[np.ndarray]) -> tuple[float, ...]:
    """The share of false alarms, the mean p-value, and the share of distinct groups. All are NaN if `fit` refuses."""
    try:
        detector.fit([file for files in training for file in files])
    except UserError:
        return np.nan, np.nan, np.nan
    p_values = detector.p_values(fresh)
    return (
        (p_values <= detector.false_alarm_rate).mean(),
        p_values.mean(),
        len(detector.model_.calibration.scores) / len(training),
    )


def report(name: str, condition: str, trials: list[tuple[float, ...]]) -> None:
    rates, p_values, distinct = np.array(trials).T
    figures = {
        "false_alarms": np.nanmean(rates),
        "mean_p_value": np.nanmean(p_values),
        "distinct": np.nanmean(distinct),
        "refused": np.isnan(rates).mean(),
    }
    print(json.dumps({"set": name, "condition": condition, "splits": len(trials)} | figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+", metavar="SET")
    parser.add_argument("--method", default="knn")
    parser.add_argument("--encoder", default="dinov2-small")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--invariance")
    parser.add_argument("--conditions", nargs="+", choices=list(CONDITIONS), default=list(CONDITIONS), metavar="NAME")
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--long-splits", type=int, default=2, help="for the long bursts (default 2)")
    arguments = parser.parse_args()
    rotax.tune_process()
    logging.getLogger("rotax").setLevel(logging.WARNING)
    detector = rotax.Detector(
        arguments.encoder, method=arguments.method, image_size=arguments.image_size, invariance=arguments.invariance
    )
    for name in arguments.sets:
        pool = pool_of(name, arguments.image_size)

        def split(files: list[list[np.ndarray]], count: int) -> tuple[list[list[np.ndarray]], list[np.ndarray]]:
            shuffled = [files[row] for row in rng.permutation(len(files))]
            return shuffled[:count], [each[0] for each in shuffled[count:]]

        with encoding_once():
            for condition in arguments.conditions:
                files = [CONDITIONS[condition](image) for image in pool]
                report(name, condition, [trial(detector, *split(files, FITTED)) for _ in range(arguments.splits)])
            few = [trial(detector, *split([[image] for image in pool], FEWEST)) for _ in range(arguments.splits)]
            report(name, f"{FEWEST} images", few)
            for condition, (count, first, others) in LONG_BURSTS.items() if arguments.long_splits else ():
                trials = []
                for _ in range(arguments.long_splits):
                    training, fresh = split([[image] for image in pool], count)
                    bursts = [burst(image, others if row else first) for row, (image,) in enumerate(training)]
                    trials.append(trial(detector, bursts, [burst(image, 1)[0] for image in fresh]))
                report(name, condition, trials)


if __name__ == "__main__":
    main()

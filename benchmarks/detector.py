"""The table of docs/detector.md: `Detector()` with no option, on photos, scenes and parts.

    python benchmarks/detector.py [SET ...] [--trials clean,knn,moved,dirty,few,halves] [--keep FOLDER]

It prints a JSON line for each fit, and for each set of several classes their mean. Figures are in per cent.

Each class of photos or scenes is normal in turn, and the other classes are its anomalies. A part has MVTec AD's own
split, and these trials: "moved" shifts or tilts the test frames, "dirty" moves enough defective test images into the
training set to be a tenth of it, "few" fits on four images, in three draws, and "halves" fits on each half of all
the good images, and counts the false alarms among the other half. The set "shifted" is a smaller CIFAR-10, whose test
images are shifted as GROC's anchors are, with and without `invariance="shifts"`.
"""

import argparse
import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from caching import encoding_once
from PIL import Image
from sklearn.metrics import roc_auc_score

import rotax
from rotax.datasets import benchmarks
from rotax.images.folders import find_images
from rotax.images.reading import map_images
from rotax.images.sources import ImageSource
from rotax.transforms.sets import anchors

# The training images and the test images of each class.
CLASSES = {"cifar10": (100, 50), "eurosat": (200, 50), "svhn": (60, 30), "cats_vs_dogs": (100, 100)}
PARTS = ("screw", "transistor", "bottle")
TRIALS = ("clean", "knn", "moved", "dirty", "few", "halves")
FEW, DRAWS = 4, 3
MOVES = {"shifted": (0.05, 0), "tilted": (0, 5)}  # A share of the side, and degrees.

Figures = dict[str, object]


def auroc(normality: np.ndarray, is_good: np.ndarray) -> float:
    return 100 * roc_auc_score(is_good, normality)


def figures(detector: rotax.Detector, normality: np.ndarray, is_good: np.ndarray) -> Figures:
    is_flagged = normality < detector.threshold_
    return {
        "auroc": auroc(normality, is_good),
        "flagged": 100 * is_flagged[is_good].mean(),
        "recall": 100 * is_flagged[~is_good].mean(),
        "suspects": len(detector.suspects_),
    }


def mean_of(rows: Sequence[Figures]) -> Figures:
    return {key: np.mean([row.get(key, np.nan) for row in rows]) for key in rows[0]}


def by_class(name: str, split: str, count: int) -> list[list]:
    if name == "eurosat":
        folders = sorted((benchmarks.default_directory() / name / split).iterdir())
        return [find_images(folder)[:count] for folder in folders]
    part = getattr(benchmarks.load(name, image_size=160 if name == "cats_vs_dogs" else 32), split)
    return [list(part.images[part.labels == label][:count]) for label in np.unique(part.labels)]


def one_class(name: str) -> Iterator[Figures]:
    train, test = (by_class(name, *each) for each in zip(("train", "test"), CLASSES[name], strict=True))
    source = ImageSource.of([image for images in test for image in images])
    labels = np.repeat(np.arange(len(test)), list(map(len, test)))
    rows = []
    for label, images in enumerate(train):
        detector = rotax.Detector().fit(images)
        model = detector.model_
        scores = model.score(map_images(np.asarray, source, model.image_size, model.pixel_rule).values)
        # The first term is knn's score, and the second that of patch with a smaller bank.
        alone = zip(("whole image", "patches", "texture"), scores.values.T, strict=False)
        rows.append(figures(detector, scores.normality, labels == label))
        rows[-1] |= {term: auroc(values, labels == label) for term, values in alone}
        yield {"class": label, "method": model.plan.method.name} | rows[-1]
    yield {"class": "mean"} | mean_of(rows)


def shifted_photos() -> Iterator[Figures]:
    train, test = by_class("cifar10", "train", 30), by_class("cifar10", "test", 15)
    images, labels = np.concatenate(test), np.repeat(np.arange(len(test)), len(test[0]))
    transformations, rng = anchors(shifts=True), np.random.default_rng(0)
    unturned = 4 * rng.integers(len(transformations) // 4, size=len(images))
    shifted = np.stack(list(transformations.each(images)))[unturned, np.arange(len(images))]
    for invariance in ("none", "shifts"):
        rows = []
        for label, normal in enumerate(train):
            detector = rotax.Detector(invariance=invariance).fit(normal)
            rows.append([figures(detector, detector.score_samples(it), labels == label) for it in (images, shifted)])
        for shown, of_classes in zip(("as given", "shifted"), zip(*rows, strict=True), strict=True):
            yield {"invariance": invariance, "images": shown} | mean_of(of_classes)


def moved(file: Path, shift: float, degrees: float) -> np.ndarray:
    """What comes into view is the mirror image of the border."""
    frame = np.asarray(Image.open(file).convert("RGB"))
    margin = len(frame) // 6
    wider = Image.fromarray(np.pad(frame, ((margin, margin), (margin, margin), (0, 0)), "reflect"))
    turned = wider.rotate(degrees, Image.Resampling.BICUBIC, translate=(round(shift * len(frame)), 0))
    return np.asarray(turned)[margin:-margin, margin:-margin]


def part(name: str, trials: list[str], keep: Path | None) -> Iterator[Figures]:
    folder = benchmarks.default_directory() / "mvtec" / name
    good, test = np.array(find_images(folder / "train" / "good")), np.array(find_images(folder / "test"))
    kinds = np.array([file.parent.name for file in test])
    is_good, rng = kinds == "good", np.random.default_rng(0)
    strays = np.isin(np.arange(len(test)), rng.permutation(np.flatnonzero(~is_good))[: len(good) // 9])

    def fitted(trial: str, files: np.ndarray, **options: str) -> rotax.Detector:
        detector = rotax.Detector(**options).fit(list(files))
        if keep:
            detector.save(keep / f"{name}-{trial}.rotax")
        return detector

    def tested(detector: rotax.Detector, images: list) -> Figures:
        normality = detector.score_samples(images)
        found = figures(detector, normality, is_good) | {"odd half": auroc(normality[1::2], is_good[1::2])}
        found["recall without strays"] = figures(detector, normality[~strays], is_good[~strays])["recall"]
        return found | {kind: 100 * (normality[kinds == kind] < detector.threshold_).mean() for kind in set(kinds)}

    if {"clean", "moved"} & set(trials):
        detector = fitted("clean", good)
        yield {"trial": "clean"} | tested(detector, list(test))
        for move, amounts in MOVES.items() if "moved" in trials and name != "screw" else ():
            yield {"trial": move} | tested(detector, [moved(file, *amounts) for file in test])
    if "knn" in trials:
        yield {"trial": "knn"} | tested(fitted("knn", good, method="knn"), list(test))
    if "dirty" in trials:
        detector = fitted("dirty", np.concatenate([good, test[strays]]))
        yield {"trial": "dirty"} | figures(detector, detector.score_samples(list(test[~strays])), is_good[~strays])
    for _ in range(DRAWS if "few" in trials else 0):
        detector = fitted("few", rng.choice(good, FEW, replace=False))
        normality = detector.score_samples(list(test))
        yield {"trial": "few", "auroc": auroc(normality, is_good), "odd half": auroc(normality[1::2], is_good[1::2])}
    if "halves" in trials:
        halves = np.array_split(np.random.default_rng(0).permutation([*good, *test[is_good]]), 2)
        verdicts = [fitted("half", one).predict(list(other)) for one, other in (halves, halves[::-1])]
        yield {"trial": "halves", "flagged": 100 * (np.concatenate(verdicts) < 0).mean()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="*", default=[*CLASSES, *PARTS, "shifted"], metavar="SET")
    parser.add_argument("--trials", default=",".join(TRIALS))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save the models of parts there")
    arguments = parser.parse_args()
    rotax.tune_process()
    logging.getLogger("rotax").setLevel(logging.WARNING)
    for name in arguments.sets:
        if name in PARTS:
            rows = part(name, arguments.trials.split(","), arguments.keep)
        else:
            rows = shifted_photos() if name == "shifted" else one_class(name)
        with encoding_once():
            for row in rows:
                shown = {key: round(value, 2) if isinstance(value, float) else value for key, value in row.items()}
                print(json.dumps({"set": name} | shown), flush=True)


if __name__ == "__main__":
    main()

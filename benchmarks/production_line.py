"""A detector on the line, on categories of MVTec AD: its calibration, teaching it false alarms, and drift.

    python benchmarks/production_line.py screw transistor bottle [--method patch] [--shuffles 1] [--drift]

Each shuffle halves all the good images of a category. Each half is fitted, and the other is then the fresh good parts.
It prints one JSON line for each split, and one with their means. With --drift it blurs or dims the fresh parts until
the false alarms are three times the rate, and draws runs of 50 frames from them.
"""

import argparse
import copy
import json
import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
from caching import encoding_once
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import rotax
from rotax.datasets.benchmarks import default_directory
from rotax.detector.drift import find_drift
from rotax.images.decoding import decode
from rotax.images.folders import find_images
from rotax.scoring.conformal import p_values

RATE, FRAMES, RUNS, BISECTIONS = 0.05, 50, 100, 6
rng = np.random.default_rng(0)

# From images [N, S, S, 3] and a strength between 0 and 1.
CHANGES: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "focus": lambda images, strength: ndimage.gaussian_filter(images.astype(np.float32), 3 * strength, axes=(1, 2)),
    "light": lambda images, strength: images * (1 - strength),
}


def teaching(detector: rotax.Detector, fresh: np.ndarray, defects: np.ndarray) -> dict[str, float]:
    good, bad = detector.score_samples(fresh), detector.score_samples(defects)
    p = p_values(detector.model_.calibration.scores, good)
    figures = {
        "mean_p_value": p.mean(),
        "false_alarms": (p <= RATE).mean(),
        "false_alarms_at_20": (p <= 0.2).mean(),
        "auroc": roc_auc_score([1] * len(good) + [0] * len(bad), np.concatenate([good, bad])),
        "recall": (bad < detector.threshold_).mean(),
        "taught": (p <= RATE).sum(),
    }
    if not figures["taught"]:
        return figures | {"still_flagged": 0, "recall_after": figures["recall"]}
    taught = copy.copy(detector).partial_fit(fresh[p <= RATE], calibrate=False)
    still_flagged = (taught.predict(fresh[p <= RATE]) < 0).sum()
    # A larger bank only raises scores, so a defect that passed before need not be scored again.
    caught = (taught.predict(defects[bad < detector.threshold_]) < 0).sum() if figures["recall"] else 0
    return figures | {"still_flagged": still_flagged, "recall_after": caught / len(defects)}


def drift(detector: rotax.Detector, fresh: np.ndarray, defects: np.ndarray) -> dict[str, float]:
    def called_drift(normality: np.ndarray, of_defects: np.ndarray | None = None) -> float:
        runs = [rng.permutation(normality)[:FRAMES] for _ in range(RUNS)]
        if of_defects is not None:
            runs = [np.append(run, rng.permutation(of_defects)[:3]) for run in runs]
        return np.mean([find_drift(detector.model_.calibration, run).detected for run in runs])

    good = detector.score_samples(fresh)
    figures = {"fresh": called_drift(good), "three_defects": called_drift(good, detector.score_samples(defects))}
    for name, change in CHANGES.items():
        weak, strong, tripled = 0.0, 1.0, None
        for _ in range(BISECTIONS):
            strength = (weak + strong) / 2
            normality = detector.score_samples(np.rint(change(fresh, strength)).astype(np.uint8))
            if (normality < detector.threshold_).mean() >= 3 * RATE:
                strong, tripled = strength, normality
            else:
                weak = strength
        figures[name] = np.nan if tripled is None else called_drift(tripled)
        figures[f"{name}_false_alarms"] = np.nan if tripled is None else (tripled < detector.threshold_).mean()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("categories", nargs="+")
    parser.add_argument("--method", default="patch")
    parser.add_argument("--encoder", default="dinov2-small")
    parser.add_argument("--image-size", type=int, default=448)
    parser.add_argument("--invariance")
    parser.add_argument("--shuffles", type=int, default=1)
    parser.add_argument("--drift", action="store_true")
    parser.add_argument("--data-dir", type=Path, default=default_directory() / "mvtec")
    arguments = parser.parse_args()
    rotax.tune_process()
    logging.getLogger("rotax").setLevel(logging.WARNING)
    detector = rotax.Detector(
        arguments.encoder, method=arguments.method, image_size=arguments.image_size, invariance=arguments.invariance
    )
    measure = drift if arguments.drift else teaching
    for category in arguments.categories:
        files = [file for part in ("train", "test") for file in find_images(arguments.data_dir / category / part)]
        images = np.array([decode(file, arguments.image_size) for file in files])
        is_good = np.array([file.parent.name == "good" for file in files])
        splits = []
        with encoding_once():
            for _ in range(arguments.shuffles):
                halves = np.array_split(rng.permutation(images[is_good]), 2)
                for fitted, fresh in (halves, halves[::-1]):
                    figures = measure(detector.fit(fitted), fresh, images[~is_good])
                    splits.append({name: float(value) for name, value in figures.items()})
                    print(json.dumps({"category": category, "fitted": len(fitted)} | splits[-1]), flush=True)
        means = {name: np.nanmean([split[name] for split in splits]) for name in splits[0]}
        print(json.dumps({"category": category, "splits": len(splits)} | means), flush=True)


if __name__ == "__main__":
    main()

"""What defects among the training images cost, and what `--drop-suspects` brings back, on a category of MVTec AD.

    python benchmarks/suspects.py CATEGORY_FOLDER [--method knn] [--splits 5]

Each split moves enough defective test images into the training set to be a tenth of it, and tests on the others.
"""

import logging
from pathlib import Path

import numpy as np
import timing
from caching import encoding_once

import rotax
from rotax.images.folders import find_images


def main() -> None:
    parser = timing.parser_for(__doc__)
    parser.add_argument("category", type=Path)
    parser.add_argument("--method", default="knn")
    parser.add_argument("--splits", type=timing.positive, default=5)
    arguments = parser.parse_args()
    rotax.tune_process()
    logging.getLogger("rotax").setLevel(logging.WARNING)
    good, fresh = (find_images(arguments.category / part / "good") for part in ("train", "test"))
    bad = [file for file in find_images(arguments.category / "test") if file not in fresh]
    found: dict[str, list[list[float]]] = {}
    with encoding_once():
        for split in range(arguments.splits):
            shuffled, count = [bad[row] for row in np.random.default_rng(split).permutation(len(bad))], len(good) // 9
            mixed = good + shuffled[:count]
            fits = {"clean": (good, False), "clean_dropped": (good, True), "mixed": (mixed, False)}
            for name, (files, drop) in (fits | {"mixed_dropped": (mixed, True)}).items():
                detector = rotax.Detector(method=arguments.method, drop_suspects=drop).fit(files)
                flagged = [(detector.predict(part) < 0).mean() for part in (shuffled[count:], fresh)]
                found.setdefault(name, []).append([*flagged, len(detector.suspects_)])
    figures = {f"{name}_recall_false_alarms_suspects": np.mean(each, axis=0).tolist() for name, each in found.items()}
    timing.report(figures, arguments.json)


if __name__ == "__main__":
    main()

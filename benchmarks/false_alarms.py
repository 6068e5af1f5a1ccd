"""The default detector's false alarms on fresh normal images, at a nominal 5%, over random splits of CIFAR-10 classes.

    python benchmarks/false_alarms.py [--classes airplane,automobile,cat] [--splits 10] [--json]

Each split fits on 100 of a class's 200 images and tests on the others: once as they are, and once with a JPEG copy
of every training image beside it.
"""

import io

import numpy as np
import timing
from PIL import Image

import rotax
from rotax.data import benchmarks, selection
from rotax.errors import exit_on_error

POOL, JPEG_QUALITY = 200, 85


def resaved(image: np.ndarray) -> np.ndarray:
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
    return np.asarray(Image.open(file))


def main() -> None:
    parser = timing.parser_for(__doc__)
    parser.add_argument("--classes", default="airplane,automobile,cat")
    parser.add_argument("--splits", type=timing.positive, default=10, help="for each class (default 10)")
    arguments = parser.parse_args()
    dataset, rng = benchmarks.load("cifar10"), np.random.default_rng(0)
    rates: dict[str, list[float]] = {"plain": [], "with_copies": []}
    for label in selection.select_classes(dataset, arguments.classes):
        pool = selection.one_class(dataset, label, POOL, 0, 0)[0].images
        for _ in range(arguments.splits):
            train, fresh = np.split(rng.permutation(pool), 2)
            for name, images in (("plain", train), ("with_copies", [*train, *map(resaved, train)])):
                rates[name].append((rotax.Detector().fit(images).predict(fresh) < 0).mean())
    figures = {f"{name}_mean_and_deviation": [np.mean(it), np.std(it)] for name, it in rates.items()}
    timing.report(figures | {"splits": len(rates["plain"])}, arguments.json)


if __name__ == "__main__":
    with exit_on_error():
        main()

"""The default detector beside its int8 file, on one class of each of some sets, as a Markdown table.

    python benchmarks/onnx_accuracy.py mvtec:screw:672 eurosat:Highway:64 [--data-dir DIR]

A set is NAME:CLASS[:SIDE]. The model and the file's threshold get different training images. Counts are the
model's, and then the file's.
"""

import argparse
import logging

import numpy as np
from sklearn.metrics import roc_auc_score

import rotax
from rotax.datasets import benchmarks, selection
from rotax.detector.grouping import is_seen
from rotax.detector.recalibration import calibrated_int8_file
from rotax.export.onnx_graph import open_session, outputs_of
from rotax.images.reading import map_images
from rotax.images.sources import ImageSource


def measure(arguments: argparse.Namespace, name: str, normal: str, side: str = "0") -> list[str]:
    in_folders = ("folder", str(benchmarks.default_directory() / name))
    dataset = benchmarks.load(*(in_folders if name == "eurosat" else (name, arguments.data_dir)), int(side), normal)
    (index,) = selection.class_indices(dataset.classes, normal)
    count = arguments.fitted + 2 * arguments.calibrating  # Some may be near copies, which an export refuses.
    train, test = selection.one_class(dataset, (index,), count, 0, seed=0)
    is_normal = test.is_normal
    rng = np.random.default_rng(0)
    fitted, others = np.split(rng.permutation(train.images), [arguments.fitted])
    good, bad = (rng.permutation(test.images[rows])[: arguments.tested] for rows in (is_normal, ~is_normal))
    images, is_good = np.concatenate([good, bad]), np.arange(len(good) + len(bad)) < len(good)

    detector = rotax.Detector().fit(fitted)
    model = detector.model_
    as_read = map_images(np.asarray, ImageSource.of(others), model.image_size, model.pixel_rule).values
    calibrating = others[~is_seen(model, as_read)][: arguments.calibrating]
    content, _ = calibrated_int8_file(model, ImageSource.of(calibrating), detector.false_alarm_rate)
    by_model, by_file = detector.score_samples(images), outputs_of(open_session(content), images)
    aurocs = [f"{100 * roc_auc_score(is_good, scores):.1f}" for scores in (by_model, by_file["normality"])]
    verdicts = (by_model < detector.threshold_, by_file["anomalous"])
    flagged = [
        " / ".join(str(each[rows].sum()) for each in verdicts) + f" of {rows.sum()}" for rows in (is_good, ~is_good)
    ]
    return [f"{name}, {normal}", *aurocs, *flagged]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--fitted", type=int, default=60)
    parser.add_argument("--calibrating", type=int, default=24)
    parser.add_argument("--tested", type=int, default=60, help="the most normal test images, and anomalous ones")
    parser.add_argument("--data-dir", default="")
    arguments = parser.parse_args()
    rotax.tune_process()
    logging.getLogger("rotax").setLevel(logging.WARNING)
    print("| Set | Model's AUROC | File's AUROC | Good images flagged | Anomalies caught |\n|---|---:|---:|---:|---:|")
    for each in arguments.sets:
        print(f"| {' | '.join(measure(arguments, *each.split(':')))} |", flush=True)


if __name__ == "__main__":
    main()

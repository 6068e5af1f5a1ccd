"""The default detector beside its int8 file, on one class of each of some sets, as a Markdown table.

    python benchmarks/onnx_accuracy.py mvtec:screw:672 cifar10:bird [--data-dir DIR]

A set is NAME:CLASS[:SIDE]. The model and the file's threshold get different training images.
"""

import argparse
import logging

import numpy as np
from sklearn.metrics import roc_auc_score

import rotax
from rotax.datasets import benchmarks, selection
from rotax.detector.recalibration import calibrated_int8_file
from rotax.export.onnx_graph import open_session, outputs_of
from rotax.images.sources import ImageSource


def measure(arguments: argparse.Namespace, name: str, normal: str, side: str = "0") -> list[str]:
    dataset = benchmarks.load(name, arguments.data_dir, int(side), normal)
    (index,) = selection.class_indices(dataset.classes, normal)
    count = arguments.fitted + arguments.calibrating
    train, test = selection.one_class(dataset, (index,), count, 0, seed=0)
    is_normal = test.is_normal
    rng = np.random.default_rng(0)
    fitted, calibrating = np.split(rng.permutation(train.images), [arguments.fitted])
    good, bad = (rng.permutation(test.images[rows])[: arguments.tested] for rows in (is_normal, ~is_normal))
    images, is_good = np.concatenate([good, bad]), np.arange(len(good) + len(bad)) < len(good)

    detector = rotax.Detector().fit(fitted)
    content, _ = calibrated_int8_file(detector.model_, ImageSource.of(calibrating), detector.false_alarm_rate)
    by_model, by_file = detector.score_samples(images), outputs_of(open_session(content), images)
    aurocs = [f"{100 * roc_auc_score(is_good, scores):.1f}" for scores in (by_model, by_file["normality"])]
    flagged = [f"{by_file['anomalous'][rows].sum()} of {rows.sum()}" for rows in (is_good, ~is_good)]
    return [f"{name}, {normal}", *aurocs, *flagged]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--fitted", type=int, default=60)
    parser.add_argument("--calibrating", type=int, default=20)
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

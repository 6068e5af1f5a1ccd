"""The AUROC of ONNX files, and what each flags at its own threshold, as a Markdown table.

    python benchmarks/onnx_accuracy.py parts.onnx fast.onnx --test mvtec/screw/test

The test folder has its good parts in good/, and its defects in any other folders, as MVTec AD does.
"""

import argparse
from pathlib import Path

import numpy as np
from onnx_speed import open_on_one_thread, read_batch
from sklearn.metrics import roc_auc_score

from rotax.images.folders import find_images


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path, help="from rotax export")
    parser.add_argument("--test", required=True, type=Path, metavar="DIR")
    arguments = parser.parse_args()
    pictures = find_images(arguments.test)
    is_good = np.array([picture.parent.name == "good" for picture in pictures])
    print("| File | AUROC | AUROC, odd images | Good parts flagged | Defects caught |\n|---|---:|---:|---:|---:|")
    for file in arguments.files:
        session = open_on_one_thread(file)
        normality = np.concatenate([session.run(["normality"], {"images": read_batch(it)})[0] for it in pictures])
        is_flagged = normality < float(session.get_modelmeta().custom_metadata_map["threshold"])
        # The int8 file's settings were chosen on the even images, in order of name.
        on_all, on_odd = (100 * roc_auc_score(is_good[rows], normality[rows]) for rows in np.s_[:, 1::2])
        false_alarms, caught = (f"{is_flagged[rows].sum()} of {rows.sum()}" for rows in (is_good, ~is_good))
        print(f"| `{file.name}` | {on_all:.1f} | {on_odd:.1f} | {false_alarms} | {caught} |", flush=True)


if __name__ == "__main__":
    main()

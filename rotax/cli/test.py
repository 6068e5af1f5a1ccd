"""Measure a model on labelled folders, and print the figures as JSON.

  rotax test parts.rotax --normal good/ --anomalous bad/ --masks masks/ --report test.html --out scores.csv

It gives auroc, average_precision, recall and false_alarm_rate, and with masks pixel_auroc and aupro.
"""

import argparse
import json

from rotax.cli.options import check_outputs, path
from rotax.cli.score import HEADER, add_scoring_options, cells_of, model_to_score_with
from rotax.errors import UserError
from rotax.system.files import write_csv
from rotax.system.progress import say, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scoring_options(parser)
    folders = {"--normal": "good images that the model was not fitted on", "--anomalous": "defective images"}
    for flag, holding in folders.items():
        parser.add_argument(flag, required=True, action="append", metavar="DIR", help=f"{holding}; repeatable")
    parser.add_argument("--masks", type=path, metavar="DIR", help="for each defective a.png, such as a_mask.png")
    parser.add_argument("--report", type=path, metavar="HTML", help="write a page of misses and false alarms")
    parser.add_argument("--out", type=path, metavar="CSV", help="write each image's score, verdict and label")


def run(arguments: argparse.Namespace) -> None:
    from rotax.images.sources import ImageSource

    normal, anomalous = ImageSource.of(arguments.normal).without_repeats(), ImageSource.of(arguments.anomalous)
    # An image in both counts as normal, so that a folder of all test images can stand for the anomalous ones.
    source = ImageSource(normal.names + anomalous.names, normal.pictures + anomalous.pictures).without_repeats()
    anomalous_names = source.names[len(normal) :]
    if not anomalous_names:
        raise UserError("Every image of --anomalous is also in --normal. Give two different folders.")
    check_outputs([arguments.report, arguments.out], inputs=[arguments.model, *arguments.plugin, *source.names])

    from rotax.detector import metrics
    from rotax.detector.results import check_has_maps, score_each
    from rotax.images.defect_masks import check_masks, find_masks
    from rotax.report.test_page import write_page

    model, masks = model_to_score_with(arguments), {}
    if arguments.masks:
        check_has_maps(model)
        masks = dict(enumerate(find_masks(anomalous_names, arguments.masks), start=len(normal)))
        check_masks(anomalous_names, list(masks.values()))
    if model.history.record and (seen := set(model.history.record.names) & set(normal.names)):
        warn(f"{len(seen)} normal images are named as training images were. If they are those, test on others.")
    say(f"Testing on {len(normal)} normal and {len(anomalous_names)} anomalous images.")

    results = list(score_each(model, source))
    good = [it for it in results[: len(normal)] if it.normality is not None]
    bad = [it for it in results[len(normal) :] if it.normality is not None]
    if not good or not bad:
        raise UserError(f"No image of --{'anomalous' if good else 'normal'} could be read.")
    figures = metrics.by_image(good, bad)
    if masks:
        figures |= metrics.by_pixel(model, good + bad, masks)
    if arguments.out:
        rows = ([*cells_of(it), "normal" if it.row < len(normal) else "anomalous"] for it in results)
        write_csv(arguments.out, [*HEADER, "label"], rows)
    counts = {"normal": len(good), "anomalous": len(bad), "unreadable": len(results) - len(good) - len(bad)}
    if arguments.report:
        write_page(
            arguments.report,
            model_path=arguments.model,
            model=model,
            source=source,
            results=results,
            normal_count=len(normal),
            figures=figures,
            true_masks=masks,
        )
    print(json.dumps(figures | {"threshold": model.calibration.threshold, "counts": counts}, indent=1))

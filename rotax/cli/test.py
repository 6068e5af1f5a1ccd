"""Measure a model on labelled folders, and print the figures as JSON.

  rotax test parts.rotax --normal good/ --anomalous bad/ --masks masks/ --report test.html --out scores.csv

It gives auroc, average_precision, recall and false_alarm_rate, and with masks pixel_auroc and aupro.
"""

import argparse
import json

from rotax.cli.options import check_outputs, existing, path
from rotax.cli.score import HEADER, add_scoring_options, cells_of, model_to_score_with
from rotax.errors import UserError
from rotax.system.files import write_csv
from rotax.system.progress import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scoring_options(parser)
    folders = {"--normal": "good images that the model has not seen; repeatable", "--anomalous": "defects; repeatable"}
    for flag, meaning in folders.items():
        parser.add_argument(flag, required=True, action="append", type=existing, metavar="DIR", help=meaning)
    parser.add_argument("--masks", type=path, metavar="DIR", help="for each defective a.png, such as a_mask.png")
    parser.add_argument("--report", type=path, metavar="HTML", help="write a page of misses and false alarms")
    parser.add_argument("--out", type=path, metavar="CSV", help="write each image's score, verdict and label")


def run(arguments: argparse.Namespace) -> None:
    from rotax.images.defect_masks import find_masks
    from rotax.images.sources import ImageSource

    normal = ImageSource.of(arguments.normal).without_repeats()
    # An image in both counts as normal, so that a folder of all test images can stand for the anomalous ones.
    both = normal.joined(ImageSource.of(arguments.anomalous)).without_repeats()
    anomalous = both.take(range(len(normal), len(both)))
    if not len(anomalous):
        raise UserError("Every image of --anomalous is also in --normal. Give two different folders.")
    check_outputs([arguments.report, arguments.out], inputs=[arguments.model, *arguments.plugin, *both.names])
    model, masks = model_to_score_with(arguments), {}
    from rotax.detector import metrics
    from rotax.detector.results import check_has_maps, score_each
    from rotax.report.scored_pages import write_test_page

    if arguments.masks:
        check_has_maps(model)
        masks = find_masks(anomalous.names, arguments.masks)
    unseen = metrics.without_learnt(model, normal)
    say(f"Testing on {len(unseen)} normal and {len(anomalous)} anomalous images.")

    results = list(score_each(model, unseen.joined(anomalous)))
    good = [it for it in results[: len(unseen)] if it.is_scored]
    bad = [it for it in results[len(unseen) :] if it.is_scored]
    if not good or not bad:
        raise UserError(f"No image of --{'anomalous' if good else 'normal'} could be read.")
    figures = metrics.by_image(good, bad)
    if masks:
        figures |= metrics.by_pixel(model, good + bad, masks)
    if arguments.out:
        rows = ([*cells_of(it), "normal" if row < len(unseen) else "anomalous"] for row, it in enumerate(results))
        write_csv(arguments.out, [*HEADER, "label"], rows)
    if arguments.report:
        write_test_page(arguments.report, arguments.model, model, results, good, bad, figures, masks)
    counts = {"normal": len(good), "anomalous": len(bad), "unreadable": len(results) - len(good) - len(bad)}
    counts |= {"learnt": len(normal) - len(unseen), "no_verdict": sum(not it.verdict for it in good + bad)}
    print(json.dumps(figures | {"threshold": model.calibration.threshold, "counts": counts}, indent=1))

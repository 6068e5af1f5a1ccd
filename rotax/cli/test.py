"""Measure a model on labelled folders, and print the figures as JSON.

  rotax test parts.rotax --normal good/ --anomalous bad/ --masks masks/ --report test.html

It gives auroc, average_precision, recall and false_alarm_rate, and with masks pixel_auroc and aupro.
"""

import argparse
import json

from rotax.cli.options import add_model_options, check_outputs, load_scoring_model, path
from rotax.errors import UserError
from rotax.system.progress import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    for label, what in (("normal", "good images that the model was not fitted on"), ("anomalous", "defective images")):
        parser.add_argument(
            f"--{label}", required=True, action="append", metavar="DIR", help=f"{what}; can be repeated"
        )
    parser.add_argument("--masks", type=path, metavar="DIR", help="for each defective a.png, a_mask.png or a.png")
    parser.add_argument("--report", type=path, metavar="HTML", help="write a page with the misses and false alarms")


def run(arguments: argparse.Namespace) -> None:
    from rotax.images.sources import ImageSource

    normal = ImageSource.of(arguments.normal).without_repeats()
    # A folder of all test images can stand for the anomalous ones, as MVTec's does.
    anomalous = ImageSource.of(arguments.anomalous)
    source = ImageSource(normal.names + anomalous.names, normal.pictures + anomalous.pictures).without_repeats()
    if len(source) == len(normal):
        raise UserError("Every image of --anomalous is also in --normal. Give two different folders.")
    check_outputs([arguments.report], [arguments.model, *arguments.plugin, *source.names])

    from rotax.detector import metrics
    from rotax.detector.results import check_has_maps, score_each
    from rotax.images.defect_masks import check_masks, find_masks

    model, anomalous_names = load_scoring_model(arguments), source.names[len(normal) :]
    masks = {}
    if arguments.masks:
        check_has_maps(model)
        masks = dict(enumerate(find_masks(anomalous_names, arguments.masks), len(normal)))
        check_masks(anomalous_names, list(masks.values()))
    say(f"Testing on {len(normal)} normal and {len(anomalous_names)} anomalous images.")
    results = list(score_each(model, source))
    good, bad = (
        [it for it in part if it.normality is not None] for part in (results[: len(normal)], results[len(normal) :])
    )
    if not good or not bad:
        raise UserError(f"No image of --{'anomalous' if good else 'normal'} could be read.")
    if model.record and (seen := set(model.record.names) & set(normal.names)):
        say(f"{len(seen)} normal images have the names of training images. If they are those, the figures flatter.")
    figures = metrics.by_image(good, bad) | (metrics.by_pixel(model, good + bad, masks) if masks else {})
    counts = {"normal": len(good), "anomalous": len(bad), "unreadable": len(results) - len(good) - len(bad)}
    if arguments.report:
        from rotax.report.test_page import write_page

        write_page(arguments.report, arguments.model, model, source, results, len(normal), figures)
    print(json.dumps(figures | {"threshold": model.threshold, "counts": counts}, indent=1))

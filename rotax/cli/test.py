"""Measure a model on labelled folders, and print the figures as JSON.

  rotax test parts.rotax --normal good/ --anomalous bad/ --masks masks/ --report test.html --out scores.csv

It gives auroc, average_precision, recall and false_alarm_rate, and with masks pixel_auroc and aupro.
"""

import argparse
import json
from typing import TYPE_CHECKING

from rotax.cli.options import check_outputs, path
from rotax.cli.score import HEADER, add_scoring_options, cells_of, model_to_score_with
from rotax.errors import UserError
from rotax.system.files import write_csv
from rotax.system.progress import say, warn

if TYPE_CHECKING:
    from rotax.images.sources import ImageSource
    from rotax.model import Model

IMAGES_AT_ONCE = 500


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scoring_options(parser)
    folders = {"--normal": "good images that the model was not fitted on", "--anomalous": "defective images"}
    for flag, holding in folders.items():
        parser.add_argument(flag, required=True, action="append", metavar="DIR", help=f"{holding}; repeatable")
    parser.add_argument("--masks", type=path, metavar="DIR", help="for each defective a.png, such as a_mask.png")
    parser.add_argument("--report", type=path, metavar="HTML", help="write a page of misses and false alarms")
    parser.add_argument("--out", type=path, metavar="CSV", help="write each image's score, verdict and label")


def _without_learnt(model: "Model", normal: "ImageSource") -> tuple["ImageSource", list[str]]:
    """And their names. They would score too well, and so would any copy of them."""
    from rotax.detector.grouping import is_seen
    from rotax.images.reading import listing, map_images

    seen = set()
    for start in range(0, len(normal), IMAGES_AT_ONCE):
        part = normal.take(range(len(normal))[start : start + IMAGES_AT_ONCE])
        rows = map_images(lambda images: images, part, model.image_size, model.pixel_rule, "Decoding")
        if len(rows.values):
            seen.update(start + rows.readable[is_seen(model, rows.values)])
    learnt = normal.take(sorted(seen)).names
    if len(learnt) == len(normal):
        raise UserError("The model has learnt every image of --normal, or a copy of it. Test on other images.")
    if learnt:
        warn(listing(f"Left out {len(learnt)} normal image(s) that the model has learnt, or copies of them:", learnt))
    return normal.take(row for row in range(len(normal)) if row not in seen), learnt


def run(arguments: argparse.Namespace) -> None:
    from rotax.images.sources import ImageSource

    normal = ImageSource.of(arguments.normal).without_repeats()
    # An image in both counts as normal, so that a folder of all test images can stand for the anomalous ones.
    both = normal.joined(ImageSource.of(arguments.anomalous)).without_repeats()
    anomalous = both.take(range(len(normal), len(both)))
    if not len(anomalous):
        raise UserError("Every image of --anomalous is also in --normal. Give two different folders.")
    check_outputs([arguments.report, arguments.out], inputs=[arguments.model, *arguments.plugin, *both.names])

    from rotax.detector import metrics
    from rotax.detector.results import check_has_maps, score_each
    from rotax.images.defect_masks import check_masks, find_masks
    from rotax.report.test_page import write_page

    model, mask_files = model_to_score_with(arguments), []
    if arguments.masks:
        check_has_maps(model)
        mask_files = find_masks(anomalous.names, arguments.masks)
        check_masks(anomalous.names, mask_files)
    normal, learnt = _without_learnt(model, normal)
    source, masks = normal.joined(anomalous), dict(enumerate(mask_files, start=len(normal)))
    say(f"Testing on {len(normal)} normal and {len(anomalous)} anomalous images.")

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
    counts |= {"learnt": len(learnt), "no_verdict": sum(not it.verdict for it in good + bad)}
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

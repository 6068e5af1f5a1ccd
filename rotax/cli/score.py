"""Score images with a model: one CSV row for every image file, written as soon as it is known.

  rotax score parts.rotax new/ --out scores.csv --report report.html --maps maps/ --summary summary.json

The columns are path, status, normality (higher is more normal), p_value, verdict, and the term that flagged
the image. A warning says where the run scores lower than the training images did, or where the camera has frozen.
"""

import argparse
import contextlib
import math
import sys
from typing import TYPE_CHECKING

from rotax.cli.options import add_model_options, check_outputs, existing, path, start_jax
from rotax.errors import UserError, let_stdout_go
from rotax.system.files import csv_line, growing, write_json
from rotax.system.progress import say, warn

if TYPE_CHECKING:
    from rotax.detector.results import Result
    from rotax.model import Model

HEADER = ["path", "status", "normality", "p_value", "verdict", "term"]


def cells_of(result: "Result") -> list[object]:
    figures = [None if math.isnan(figure) else figure for figure in (result.normality, result.p_value)]
    return [result.name, result.status, *figures, result.verdict, result.term]


def add_scoring_options(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument("--threshold", type=float, metavar="T", help="flag the images whose normality is below T")


def model_to_score_with(arguments: argparse.Namespace) -> "Model":
    """As `add_scoring_options` describes it."""
    rate, threshold = arguments.false_alarm_rate, arguments.threshold
    if rate is not None and threshold is not None:
        raise UserError("--threshold and --false-alarm-rate both set the threshold. Give one of them.")
    if not math.isfinite(threshold or 0):
        raise UserError(f"--threshold must be a finite number, not {threshold}.")
    start_jax(arguments.plugin)
    from rotax.export.model_file import load_model

    model = load_model(arguments.model)
    if threshold is not None:
        return model.replace(calibration=model.calibration._replace(own_threshold=threshold))
    return model if rate is None else model.replace(calibration=model.calibration.at_rate(rate))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scoring_options(parser)
    parser.add_argument("paths", nargs="+", type=existing, metavar="PATH", help="image files and folders")
    parser.add_argument("--out", type=path, metavar="CSV", help="the file for the rows (default: stdout)")
    parser.add_argument("--report", type=path, metavar="HTML", help="write a page with the flagged images")
    parser.add_argument("--maps", type=path, metavar="DIR", help="write maps, overlays and masks")
    parser.add_argument("--summary", type=path, metavar="JSON", help="write the counts, and any drift")


def run(arguments: argparse.Namespace) -> None:
    from rotax.images.sources import ImageSource

    source = ImageSource.of(arguments.paths)
    outputs = [arguments.out, arguments.report, arguments.summary]
    check_outputs(outputs, inputs=[arguments.model, *arguments.plugin, *source.names])
    model = model_to_score_with(arguments)
    from rotax.detector.results import Tally, score_each

    tally, maps = Tally(), None
    if arguments.maps:
        from rotax.cli.map_files import MapWriter  # Like the report it needs Matplotlib, which is slow to import.

        maps = MapWriter(arguments.maps, model, source.names, arguments.paths)
    with growing(arguments.out) if arguments.out else contextlib.nullcontext(sys.stdout) as stream:

        def write(cells: list) -> None:
            try:
                print(csv_line(cells), end="", file=stream, flush=True)
            except BrokenPipeError:  # A reader such as `head` has had enough, but the files are still wanted.
                if arguments.out or not (maps or any(outputs)):
                    raise
                let_stdout_go()

        write(HEADER)
        for result in score_each(model, source):
            write(cells_of(result))
            tally.add(result)
            if maps:
                maps.write(result)

    drift = tally.drift(model.calibration)
    say(tally.headline(model.calibration))
    if drift.stretches:
        warn(drift.message)
    if arguments.summary:
        summary = {
            "counts": tally.counts,
            "threshold": model.calibration.threshold,
            "false_alarm_rate": model.calibration.rate if model.calibration.own_threshold is None else None,
            "drift": bool(drift.stretches),
            "drift_message": drift.message,
            "stretches": [stretch._asdict() for stretch in drift.stretches],
        }
        write_json(arguments.summary, summary)
    if arguments.report:
        from rotax.report.scored_pages import write_score_page

        write_score_page(arguments.report, arguments.model, model, tally, drift)

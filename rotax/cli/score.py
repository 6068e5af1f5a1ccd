"""Score images with a model: one CSV row for every image file, written as soon as it is known.

  rotax score parts.rotax new/ --out scores.csv --report report.html --maps maps/

The columns are path, status, normality (higher is more normal), p_value and verdict.
"""

import argparse
import contextlib
import sys

from rotax.cli.options import add_model_options, check_outputs, load_scoring_model, path
from rotax.errors import let_stdout_go
from rotax.system.files import csv_line, growing
from rotax.system.progress import say

HEADER = ["path", "status", "normality", "p_value", "verdict"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument("paths", nargs="+", metavar="PATH", help="image files and folders")
    parser.add_argument("--out", type=path, metavar="CSV", help="where to write the rows (default: standard output)")
    parser.add_argument("--report", type=path, metavar="HTML", help="also write a page with the flagged images")
    parser.add_argument("--maps", type=path, metavar="DIR", help="for patch: write each image's map, overlay and mask")


def run(arguments: argparse.Namespace) -> None:
    from rotax.images.sources import ImageSource

    source = ImageSource.of(arguments.paths)
    check_outputs([arguments.out, arguments.report], [arguments.model, *arguments.plugin, *source.names])

    from rotax.cli.map_files import MapWriter
    from rotax.detector.results import Tally, score_each

    model = load_scoring_model(arguments)
    maps = arguments.maps and MapWriter(arguments.maps, model, source, arguments.paths)
    tally = Tally()
    with growing(arguments.out) if arguments.out else contextlib.nullcontext(sys.stdout) as stream:

        def write(cells: list) -> None:
            try:
                print(csv_line(cells), end="", file=stream, flush=True)
            except BrokenPipeError:  # A reader such as `head` has had enough, but the files are still wanted.
                if arguments.out or not (maps or arguments.report):
                    raise
                let_stdout_go()

        write(HEADER)
        for result in score_each(model, source):
            write([result.name, result.status, result.normality, result.p_value, result.verdict])
            tally.add(result)
            if maps:
                maps.write(result)
    found = f"{tally.verdicts['anomalous']} anomalous, {tally.verdicts['normal']} normal"
    found = "this model has no threshold" if model.threshold is None else found
    say(f"Scored {len(tally.normality)} of {len(source)} images: {found}.")
    if arguments.report:
        from rotax.report.score_page import write_page

        write_page(arguments.report, arguments.model, model, source, tally)

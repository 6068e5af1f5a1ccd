"""Score images with a model: one CSV row for every image file.

  rotax score parts.rotax new/ --out scores.csv --report report.html

The columns are path, status, normality (higher is more normal), p_value and verdict.
"""

import argparse
import collections
import sys
from pathlib import Path

from rotax.cli.options import add_plugin_option, check_outputs
from rotax.progress import say
from rotax.storage import write_csv, write_rows

HEADER = ["path", "status", "normality", "p_value", "verdict"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file from rotax fit")
    parser.add_argument("paths", nargs="+", metavar="PATH", help="image files and folders")
    parser.add_argument("--out", type=Path, metavar="CSV", help="where to write the rows (default: standard output)")
    parser.add_argument("--report", type=Path, metavar="HTML", help="also write a page with the most anomalous images")
    add_plugin_option(parser)


def run(arguments: argparse.Namespace) -> None:
    from rotax.data.sources import ImageSource

    source = ImageSource.of(arguments.paths)
    check_outputs([arguments.out, arguments.report], [arguments.model, *arguments.plugin, *source.names])

    from rotax.api.detector import score_source
    from rotax.deployment.model_file import load_model
    from rotax.process import tune_process

    tune_process()
    model = load_model(arguments.model)
    scored = score_source(model, source)
    p_values, verdicts = model.judge(scored.values)
    results = zip(scored.values.tolist(), p_values, verdicts, strict=True)
    rows = (
        [name, status, *(next(results) if status == "ok" else [None] * 3)]
        for name, status in zip(source.names, scored.status, strict=True)
    )
    if arguments.out:
        write_csv(arguments.out, HEADER, rows)
    counts = collections.Counter(verdicts)
    found = (
        "this model has no threshold"
        if model.threshold is None
        else f"{counts['anomalous']} anomalous, {counts['normal']} normal"
    )
    say(f"Scored {len(scored.values)} of {len(source)} images: {found}.")
    if arguments.report:
        from rotax.cli.score_page import write_page

        write_page(arguments.report, arguments.model, model, source, scored)
    if not arguments.out:  # Last, since a reader such as `head` may close the pipe and so end the command.
        write_rows(sys.stdout, HEADER, rows)

"""Print experiments' results, with mean and deviation over seeds, beside the published figures.

rotax table runs/cifar10_rai-cpu runs/cifar10_groc-cpu --format latex
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workdirs", nargs="+", type=Path, metavar="WORKDIR")
    parser.add_argument("--format", choices=("markdown", "csv", "latex"), default="markdown")


def run(arguments: argparse.Namespace) -> None:
    from rotax.experiments.results import read_runs
    from rotax.experiments.tables import render

    print(render([run for workdir in arguments.workdirs for run in read_runs(workdir)], arguments.format).rstrip("\n"))

"""Print experiments' results, with mean and deviation over seeds, beside the published figures.

rotax table runs/cifar10_rai-cpu runs/cifar10_groc-cpu --format latex
"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workdirs", nargs="+", metavar="WORKDIR", help="folders or URLs")
    parser.add_argument("--format", choices=("markdown", "csv", "latex"), default="markdown")


def run(arguments: argparse.Namespace) -> None:
    from rotax.report.tables.render import render
    from rotax.workdir.mirror import fetched_workdir
    from rotax.workdir.results import read_runs

    folders = [
        fetched_workdir(it, lambda name: name.endswith(("run.json", "results.json"))) for it in arguments.workdirs
    ]
    print(render([run for folder in folders for run in read_runs(folder)], arguments.format).rstrip("\n"))

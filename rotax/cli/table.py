"""Print experiments' results, with mean and deviation over seeds, beside the published figures.

  rotax table runs/cifar10_rai-cpu runs/cifar10_groc-cpu --format latex
  rotax table runs/my_sweep --metric auroc,fpr95 --ours
  rotax table runs/mine --against unicon

Each setting in which the rows differ has a column.
"""

import argparse

from rotax.system.arguments import split_list


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workdirs", nargs="+", metavar="WORKDIR", help="folders or URLs")
    parser.add_argument("--format", choices=("markdown", "csv", "latex"), default="markdown")
    parser.add_argument(
        "--metric",
        action="extend",
        type=split_list,
        default=[],
        metavar="LIST",
        help="such as auroc_fixed, or aupr for every viewpoint (default: all)",
    )
    parser.add_argument("--ours", action="store_true", help="leave out the published rows")
    parser.add_argument(
        "--against", default="", metavar="METHOD", help="give each row's paired difference from this one: csi+mask"
    )


def run(arguments: argparse.Namespace) -> None:
    from rotax.report.tables.render import render
    from rotax.workdir.mirror import readable_workdir
    from rotax.workdir.results import read_runs

    runs = []
    for workdir in arguments.workdirs:
        with readable_workdir(workdir, lambda name: name.endswith(("run.json", "results.json"))) as folder:
            runs += read_runs(folder)
    print(render(runs, arguments.format, arguments.metric, arguments.ours, arguments.against).rstrip("\n"))

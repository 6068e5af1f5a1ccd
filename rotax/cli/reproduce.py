"""Measure the papers' tables and figures, and set them beside the published ones.

  rotax reproduce --list
  rotax reproduce table-1a --rows unicon,unicon+mask --classes airplane,bird

The same command run again resumes. Rows share their stages, and items their runs, within one workdir.
"""

import argparse

from rotax.cli.options import by_name
from rotax.system.arguments import split_list
from rotax.system.files import check_writable, local_path
from rotax.system.progress import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("items", nargs="*", metavar="ITEM", help="such as table-1a (default: all)")
    parser.add_argument("--budget", default="cpu", help="paper, fast, cpu or smoke (default: cpu)")
    parser.add_argument("--seeds", default="0", metavar="LIST", help="such as 0,1,2 (default: 0)")
    parser.add_argument("--workdir", metavar="DIR", help="for the results (default: runs/reproduce-BUDGET)")
    parser.add_argument("--rows", default="", metavar="LIST", help="such as csi,csi+mask (default: all)")
    parser.add_argument("--classes", default="all", metavar="LIST", help="names or indices (default: all)")
    parser.add_argument("--data-dir", metavar="DIR", help="where the data sets lie (default: $ROTAX_DATA_DIR)")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="change a config key in every row"
    )
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--list", action="store_true", help="print the items with their rows, and stop")
    instead.add_argument(
        "--join",
        nargs="+",
        metavar="SOURCE",
        help="train nothing, and add to the tables what other workdirs or their CSV files hold",
    )


def run(arguments: argparse.Namespace) -> None:
    from rotax.experiments.reproduce.items import chosen_items

    items = chosen_items(arguments.items)
    if arguments.list:
        print(f"{'Item':<24}{'Runs':>5}  Rows")
        for item in items:
            print(f"{item.name:<24}{item.runs:>5}  {','.join(dict.fromkeys(row.name for row in item.rows))}")
        return

    from rotax.config.keys import parse_seeds
    from rotax.experiments.reproduce import measurements, running
    from rotax.experiments.reproduce.report import write_outputs
    from rotax.system.process import tune_process
    from rotax.workdir.mirror import open_workdir

    workdir, changes = local_path(arguments.workdir or f"runs/reproduce-{arguments.budget}"), by_name(arguments.set)
    check_writable(workdir, folder=True)
    _, mirror = open_workdir(workdir, changes.get("system.mirror", ""))
    measurements.read_folder(workdir / "measured")  # A damaged file is refused now, and not after a training.
    if arguments.join:
        new = [it for source in arguments.join for it in measurements.read_source(local_path(source))]
        if mirror:
            mirror.check_writable()
        running.record(workdir, new)
    else:
        jobs = running.jobs_of(items, split_list(arguments.rows), arguments.classes, parse_seeds(arguments.seeds))
        tune_process(training=True)
        new = running.measure(jobs, arguments.budget, workdir, arguments.data_dir, changes)
    if not new:  # Of several hosts, only the first has any.
        return
    if mirror:
        with mirror.fetched(lambda name: name.startswith("measured/")) as store:
            running.record(workdir, measurements.joined(measurements.read_folder(store / "measured"), new))
    write_outputs(workdir, printed=items)
    if mirror:
        mirror.push(measured=True)
        say(f"The tables are kept at {mirror.url}")

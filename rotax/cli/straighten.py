"""Write upright copies of the images that an audit, or you, marked as turned.

  rotax straighten audit/audit.csv --out fixed/

The file may have been edited in a spreadsheet. The originals are never changed.
"""

import argparse

from rotax.cli.options import path
from rotax.system.files import check_writable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("audit", type=path, metavar="CSV", help="the audit.csv of rotax audit")
    parser.add_argument("--out", required=True, type=path, metavar="DIR", help="the folder for the copies")


def run(arguments: argparse.Namespace) -> None:
    from rotax.auditing.straightening import straighten

    check_writable(arguments.out, folder=True)
    print(f"{arguments.out}: {straighten(arguments.audit, arguments.out)} image(s) straightened")

"""The `rotax` command. Each subcommand imports its machinery only when it runs, so that help is instant."""

import argparse
import io
import sys
from collections.abc import Sequence

from rotax.cli import audit, evaluate, export, fit, reproduce, score, straighten, table, test, update
from rotax.errors import exit_on_error
from rotax.system.process import collect_garbage_seldom
from rotax.version import __version__

COMMANDS = (fit, update, score, test, audit, straighten, export, evaluate, table, reproduce)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="rotax",
        description="Learn from normal images alone, then say which new ones do not belong.",
        epilog="To run an experiment from the papers: python -m rotax.main --config=digits_rai",
    )
    parser.add_argument("--version", action="version", version=f"rotax {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in COMMANDS:
        name, about = module.__name__.rpartition(".")[2], module.__doc__ or ""
        formatter = argparse.RawDescriptionHelpFormatter
        own_parser = commands.add_parser(name, help=about.split("\n")[0], description=about, formatter_class=formatter)
        own_parser.set_defaults(command=module)
        module.add_arguments(own_parser)
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A file's name need not be valid text.
    collect_garbage_seldom()
    with exit_on_error():
        arguments.command.run(arguments)

"""Runs an experiment.

    python -m rotax.main --config=configs/cifar10_rai.py[:BUDGET] [--workdir=DIR] [--config.KEY=VALUE ...]

BUDGET is paper, fast, cpu or smoke. A shipped config can be given by name, as in --config=digits_rai.
docs/configuration.md lists the keys. The same command run again resumes, and skips finished work.
"""

import argparse
import logging

from absl import app
from absl.flags import argparse_flags

from rotax.cli.options import add_plugin_option, load_plugins
from rotax.config.files import configure
from rotax.config.listing import listing
from rotax.config.planning import warn_of_ignored
from rotax.errors import UserError, exit_on_error


def parse_overrides(words: list[str]) -> dict[str, str]:
    """The syntax of ml-collections' flags: --config.KEY=VALUE, --config.KEY VALUE, --config.KEY and --noconfig.KEY.

    Its own parser cannot be used, since the values here choose the recipe that lies under the config file.
    """
    overrides, words = {}, list(words)
    while words:
        word = words.pop(0)
        flag, equals, value = word.partition("=")
        prefix, _, key = flag.partition(".")
        if prefix not in ("--config", "--noconfig") or not key or (equals and prefix == "--noconfig"):
            raise UserError(f"Unknown argument {word!r}. Give settings as --config.KEY=VALUE.")
        if not equals:
            has_value = prefix == "--config" and words and not words[0].startswith("--")
            value = words.pop(0) if has_value else str(prefix == "--config")
        overrides[key] = value
    return overrides


def parse_flags(argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse_flags.ArgumentParser(
        prog="python -m rotax.main",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--config", required=True, help="a config file or a shipped config's name, then :BUDGET")
    parser.add_argument("--workdir", help="a folder or a URL for the results (default: runs/<config>-<budget>)")
    parser.add_argument("--print-config", action="store_true", help="print each setting and where it is from, and stop")
    parser.add_argument("--redo", action="store_true", help="do finished runs again, and set the old ones aside")
    add_plugin_option(parser)
    return parser.parse_known_args(argv[1:])


def print_config(spec: str, overrides: dict[str, str]) -> None:
    _, resolution = configure(spec, overrides)
    warn_of_ignored(resolution)
    print(listing(resolution))


def run(arguments: argparse.Namespace, overrides: dict[str, str]) -> None:
    # These import JAX, which takes seconds that --help and --print-config should not.
    from rotax.experiments.runner import run_experiment
    from rotax.report.tables.render import render
    from rotax.system.process import tune_process

    tune_process(training=True)
    if runs := run_experiment(arguments.config, arguments.workdir, overrides, redo=arguments.redo):
        print(render(runs, "markdown"))


def main(parsed: tuple[argparse.Namespace, list[str]]) -> None:
    arguments, rest = parsed
    logging.getLogger().setLevel(logging.WARNING)  # absl would show every step of every Orbax save.
    logging.getLogger("absl").setLevel(logging.ERROR)
    with exit_on_error():
        overrides = parse_overrides(rest)
        load_plugins(arguments.plugin)
        if arguments.print_config:
            print_config(arguments.config, overrides)
        else:
            run(arguments, overrides)


if __name__ == "__main__":
    app.run(main, flags_parser=parse_flags)

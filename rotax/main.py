"""Runs an experiment.

    python -m rotax.main --config=configs/cifar10_rai.py[:BUDGET] [--workdir=DIR] [--config.KEY=VALUE ...]

BUDGET is paper, fast, cpu or smoke. A shipped config can be given by name, as in --config=digits_rai.
docs/configuration.md lists the keys. The same command run again resumes, and skips finished work.

--sweep KEY=A,B runs the experiment once with each value. Given several times, it runs every combination.
"""

import argparse
import logging

from absl import app
from absl.flags import argparse_flags

from rotax.cli.options import add_plugin_option, load_plugins
from rotax.config.files import GridPoint, configure_grid
from rotax.config.usage import unused
from rotax.errors import UserError, exit_on_error
from rotax.system.arguments import split_list
from rotax.system.process import collect_garbage_seldom, tune_process
from rotax.system.progress import warn


def parse_overrides(words: list[str]) -> dict[str, str | list[str]]:
    """Each key's value, or the values of its sweep. Of two flags for one key the last wins, as the launchers need.

    The syntax is that of ml-collections: --config.KEY=VALUE, --config.KEY VALUE, --config.KEY and --noconfig.KEY. Its
    own parser cannot be used, since the values here choose the recipe that lies under the config file.
    """
    choices: dict[str, str | list[str]] = {}
    words = list(words)
    while words:
        flag, equals, text = words.pop(0).partition("=")
        prefix, _, key = flag.partition(".")
        if not equals and prefix != "--noconfig":
            text = words.pop(0) if words and not words[0].startswith("--") else "True"
        value: str | list[str] = text
        if flag == "--sweep":
            key, equals, listed = text.removeprefix("config.").partition("=")
            if not equals:
                raise UserError("--sweep takes a key and its values, as in --sweep train.steps=100,200.")
            value = split_list(listed)
        elif prefix == "--noconfig" and key and not equals:
            value = "False"
        elif prefix != "--config" or not key:
            raise UserError(f"Unknown argument {flag!r}. Give settings as --config.KEY=VALUE.")
        if choices.get(key, value) != value:
            warn(f"{key} is given twice, as {choices[key]!r} and as {value!r}. The last one counts.")
        choices[key] = value
    return choices


def parse_flags(argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse_flags.ArgumentParser(
        prog="python -m rotax.main",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--config", required=True, help="a config file or a shipped config's name, then :BUDGET")
    parser.add_argument("--workdir", help="a folder or a URL for the results (default: runs/<config>-<budget>)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every stage's length, such as 0.25")
    parser.add_argument("--print-config", action="store_true", help="print each setting and its origin, and stop")
    parser.add_argument("--redo", action="store_true", help="do finished runs again, and set the old ones aside")
    add_plugin_option(parser)
    return parser.parse_known_args(argv[1:])


def print_config(point: GridPoint) -> None:
    """A line for each key: its name, its value and the layer that gave it."""
    settings, origins = point.resolution.settings, point.resolution.origins
    never_read, width = unused(settings), max(map(len, settings))
    if point.label:
        print(f"# {point.label}")
    for key, value in settings.items():
        shown = str(value) or '""'
        print(f"{key:<{width}}  {shown:<16}  {origins[key]}{' (unused)' if key in never_read else ''}")


def main(parsed: tuple[argparse.Namespace, list[str]]) -> None:
    arguments, rest = parsed
    logging.getLogger().setLevel(logging.WARNING)  # absl would show every step of every Orbax save.
    logging.getLogger("absl").setLevel(logging.ERROR)
    collect_garbage_seldom()
    with exit_on_error():
        choices = parse_overrides(rest)
        overrides = {key: value for key, value in choices.items() if isinstance(value, str)}
        sweep = {key: values for key, values in choices.items() if key not in overrides}
        load_plugins(arguments.plugin)
        name, grid = configure_grid(arguments.config, overrides, sweep, arguments.scale)
        if arguments.print_config:
            for point in grid:
                print_config(point)
            return
        from rotax.experiments.runner import run_grid  # It takes seconds that --help and --print-config should not.

        tune_process(training=True)
        run_grid(name, grid, arguments.workdir, arguments.redo, prints_tables=True)


if __name__ == "__main__":
    app.run(main, flags_parser=parse_flags)

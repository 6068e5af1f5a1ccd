"""Runs an experiment.

    python -m rotax.main --config=configs/cifar10_rai.py[:BUDGET] [--workdir=DIR] [--config.KEY=VALUE ...]

BUDGET is paper, fast, cpu or smoke. A shipped config can be given by name, as in --config=digits_rai.
docs/configuration.md lists the keys. The same command run again resumes, and skips finished work.

--sweep KEY=A,B runs the experiment once with each value. Given several times, it runs every combination.
"""

import argparse
import logging
from collections.abc import Sequence

from absl import app
from absl.flags import argparse_flags

from rotax.cli.options import add_plugin_option, load_plugins
from rotax.config.listing import listing
from rotax.config.sweeps import GridPoint, configure_grid
from rotax.errors import UserError, exit_on_error
from rotax.system.arguments import split_list
from rotax.system.process import collect_garbage_seldom, tune_process
from rotax.system.progress import warn

Choice = str | list[str]  # A key's value, or the values of its sweep.


def parse_overrides(words: list[str]) -> dict[str, Choice]:
    """The --config.KEY and --sweep flags. Of two for one key the last wins, which the launchers rely on."""
    choices: dict[str, Choice] = {}
    words = list(words)
    while words:
        key, value = _take_sweep(words) if words[0].partition("=")[0] == "--sweep" else _take_setting(words)
        if choices.get(key, value) != value:
            earlier, later = _in_words(choices[key]), _in_words(value)
            warn(f"{key} is given twice, as {earlier} and as {later}. The last one counts.")
        choices[key] = value
    return choices


def _take_setting(words: list[str]) -> tuple[str, Choice]:
    """As in ml-collections: --config.KEY=VALUE, --config.KEY VALUE, --config.KEY and --noconfig.KEY.

    Its own parser cannot be used, since the values here choose the recipe that lies under the config file.
    """
    word = words.pop(0)
    flag, equals, value = word.partition("=")
    prefix, _, key = flag.partition(".")
    if prefix not in ("--config", "--noconfig") or not key or (equals and prefix == "--noconfig"):
        raise UserError(f"Unknown argument {word!r}. Give settings as --config.KEY=VALUE.")
    if not equals:
        has_value = prefix == "--config" and words and not words[0].startswith("--")
        value = words.pop(0) if has_value else str(prefix == "--config")
    return key, value


def _take_sweep(words: list[str]) -> tuple[str, Choice]:
    _, equals, text = words.pop(0).partition("=")
    if not equals and words:
        text = words.pop(0)
    key, equals, values = text.partition("=")
    if not equals or key.startswith("-"):
        raise UserError(f"--sweep takes a key and its values, as in --sweep train.steps=100,200; not {text!r}.")
    return key.removeprefix("config."), split_list(values)


def _in_words(choice: Choice) -> str:
    return repr(choice) if isinstance(choice, str) else f"a sweep of {','.join(choice)}"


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


def print_config(grid: Sequence[GridPoint]) -> None:
    for point in grid:
        if point.label:
            print(f"# {point.label}")
        print(listing(point.resolution))


def run(arguments: argparse.Namespace, name: str, grid: Sequence[GridPoint]) -> None:
    # These import JAX, which takes seconds that --help and --print-config should not.
    from rotax.experiments.runner import close_workdir, run_grid
    from rotax.report.tables.render import summary

    tune_process(training=True)
    runs, workdir = run_grid(name, grid, arguments.workdir, redo=arguments.redo)
    try:
        if runs:
            # A sweep compares its rows with each other, and published ones would bury them.
            print(summary(runs, ours=len(grid) > 1), flush=True)
    finally:  # The report does not depend on anyone's reading the tables.
        close_workdir(workdir)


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
            print_config(grid)
        else:
            run(arguments, name, grid)


if __name__ == "__main__":
    app.run(main, flags_parser=parse_flags)

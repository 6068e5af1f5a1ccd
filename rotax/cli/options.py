"""Options and checks that several commands share."""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path

from rotax.errors import UserError
from rotax.images.folders import check_replaceable
from rotax.system.files import local_path
from rotax.system.process import tune_process


def path(text: str) -> Path:
    """The type of an argument. A shell leaves the ~ of --out=~/a as it is."""
    try:
        return local_path(text)
    except UserError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def existing(text: str) -> str:
    """The type of an input, so that a mistyped one is refused before the seconds of importing JAX."""
    if not os.path.lexists(path(text)):
        raise argparse.ArgumentTypeError(f"There is no file or folder {text!r}. Check the path.")
    return text


def by_name(assignments: Iterable[str]) -> dict[str, str]:
    """The values of --set or --option."""
    for assignment in assignments:
        if "=" not in assignment:
            raise UserError(f"{assignment!r} has no value. Give it as KEY=VALUE.")
    return dict(assignment.split("=", 1) for assignment in assignments)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=lambda text: path(existing(text)), metavar="MODEL", help="a file from rotax fit")
    parser.add_argument("--false-alarm-rate", type=float, metavar="RATE", help="in place of the model's own")
    add_plugin_option(parser)


def add_encoder_options(parser: argparse.ArgumentParser, usual_size: str = "224") -> None:
    parser.add_argument(
        "--encoder", metavar="NAME", help="dinov2-small (default), dinov2-base, resnet18 (quickest) or vit-base"
    )
    parser.add_argument(
        "--image-size", type=int, metavar="N", help=f"the side that images are resized to (default {usual_size})"
    )
    parser.add_argument("--weights", metavar="PATH", help="the encoder's model.safetensors, to spare a download")
    parser.add_argument("--seed", type=int, default=0, help="of every random draw (default 0)")


def add_learning_options(parser: argparse.ArgumentParser, usual: str) -> None:
    parser.add_argument(
        "--groups",
        default="auto",
        metavar="HOW",
        help="which images count as one: auto finds copies and bursts (default); folders; or none",
    )
    meaning = f"leave out images that score far below the rest (default: {usual})"
    parser.add_argument("--drop-suspects", action=argparse.BooleanOptionalAction, help=meaning)


def add_plugin_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin", action="append", default=[], type=path, metavar="FILE", help="a file that registers a method"
    )


def load_plugins(paths: Iterable[Path]) -> None:
    for file in paths:
        # It imports JAX, which a command without a plug-in may not need.
        from rotax.plugin.registration import load_file

        load_file(file)


def start_jax(plugins: Iterable[Path] = ()) -> None:
    """It takes seconds, so a command first refuses what it can of its flags and outputs."""
    tune_process()
    load_plugins(plugins)


def check_outputs(
    outputs: Iterable[Path | None], inputs: Iterable[str | Path | None], are_models: bool = False
) -> None:
    """Refuses outputs that cannot be written, or would replace an input, a picture, a model or each other."""
    files = list(filter(None, outputs))
    taken = {os.path.realpath(file) for file in files}.intersection(map(os.path.realpath, filter(None, inputs)))
    for file in files:
        check_replaceable(file, are_models)
        if os.path.realpath(file) in taken:
            raise UserError(f"{file} is already an input or an output of this command. Choose another name.")
        taken.add(os.path.realpath(file))

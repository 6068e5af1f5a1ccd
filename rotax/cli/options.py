"""Options and checks that several commands share."""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path

from rotax.errors import UserError
from rotax.storage import check_writable


def add_encoder_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoder", metavar="NAME", help="dinov2-small (default), resnet18 (quickest) or vit-base")
    parser.add_argument(
        "--image-size", type=int, metavar="N", help="the side that images are stretched to (default 224)"
    )
    parser.add_argument("--weights", metavar="PATH", help="the encoder's model.safetensors, in place of a download")
    parser.add_argument("--seed", type=int, default=0, help="of every random draw (default 0)")


def add_plugin_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin", action="append", default=[], type=Path, metavar="FILE", help="a Python file that registers a method"
    )


def load_plugins(paths: Iterable[Path]) -> None:
    for path in paths:
        from rotax.plugin.registration import load_file  # It imports JAX, which a command without one may not need.

        load_file(path)


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[str | Path | None]) -> None:
    """Refuses outputs that cannot be written, or that would replace an input, a picture or each other."""
    from rotax.data.folders import IMAGE_SUFFIXES

    paths = list(filter(None, outputs))
    taken = {os.path.realpath(path) for path in paths}.intersection(map(os.path.realpath, filter(None, inputs)))
    for path in paths:
        check_writable(path)
        if path.is_file() and path.suffix.lower() in IMAGE_SUFFIXES:
            raise UserError(f"{path} is a picture, and rotax never writes over one. Choose another name.")
        if os.path.realpath(path) in taken:
            raise UserError(f"{path} is already an input or an output of this command. Choose another name.")
        taken.add(os.path.realpath(path))

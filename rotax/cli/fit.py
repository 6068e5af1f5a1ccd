"""Learn a detector and its threshold from folders of normal images.

rotax fit good/ --out parts.rotax
rotax fit monday/ tuesday/ --defects scrap/ --out parts.rotax
"""

import argparse
import dataclasses
from pathlib import Path

from rotax.cli.options import (
    add_encoder_options,
    add_learning_options,
    add_plugin_option,
    by_name,
    check_outputs,
    existing,
    path,
    start_jax,
)
from rotax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=existing, metavar="FOLDER", help="normal images, at any depth")
    parser.add_argument("--out", required=True, type=path, metavar="MODEL", help="the one file to write")
    parser.add_argument(
        "--method",
        default="auto",
        metavar="NAME",
        help="auto (default); knn or patch, which are its terms; or one that trains, such as upright",
    )
    add_encoder_options(parser, "224; for one part its own, up to 336")
    parser.add_argument(
        "--false-alarm-rate",
        type=float,
        metavar="RATE",
        help="the share of normal images that may be flagged (default 0.05)",
    )
    parser.add_argument(
        "--invariance",
        metavar="KIND",
        help="moves to tolerate: none, quarter-turns, any-angle, shifts, shifts-and-turns, or auto for the turns that "
        "the images contain (default: auto for one part, else none)",
    )
    parser.add_argument(
        "--region",
        metavar="REGION",
        help="inspect only this: a box left,top,right,bottom in pixels from 0, or a picture that is white there",
    )
    parser.add_argument(
        "--defects", nargs="+", action="extend", type=existing, metavar="PATH", help="known defects, to check by"
    )
    add_learning_options(parser, "yes")
    parser.add_argument(
        "--list",
        type=path,
        metavar="CSV",
        help="write each image's group and score (default: to MODEL.images.csv, if there are suspects)",
    )
    parser.add_argument("--precision", metavar="TYPE", help="float32, or bfloat16: faster on some hardware")
    parser.add_argument("--budget", help="of training: smoke, cpu (default), fast or paper")
    parser.add_argument(
        "--rotation-aware",
        action="store_true",
        help="train csi, unicon, unicon_ha, upright or simclr_pnda with the mask",
    )
    add_plugin_option(parser)
    parser.add_argument(
        "--option", action="append", default=[], metavar="NAME=VALUE", help="a hyperparameter of a plug-in"
    )


def run(arguments: argparse.Namespace) -> None:
    from rotax.images.sources import ImageSource

    source = ImageSource.of(arguments.folders).without_repeats()
    defects = arguments.defects and ImageSource.of(arguments.defects).without_repeats()
    inputs = [arguments.weights, *arguments.plugin, *source.names]
    check_outputs([arguments.out], inputs, are_models=True)
    list_file = arguments.list or Path(f"{arguments.out}.images.csv")
    if arguments.list or list_file.exists():
        check_outputs([list_file], [arguments.out, *inputs])
    arguments.options = by_name(arguments.option) or None
    start_jax(arguments.plugin)
    from rotax.config.detector import Options, takes_encoder
    from rotax.detector.findings import summary, write_list
    from rotax.detector.fitting import fit_model
    from rotax.detector.training_set import group_labels
    from rotax.export.model_file import save_model

    if arguments.encoder and not takes_encoder(arguments.method):
        raise UserError(f"{arguments.method} brings its own network. Leave out --encoder, or use the default method.")
    names = [field.name for field in dataclasses.fields(Options)]
    options = Options(**{name: value for name in names if (value := getattr(arguments, name)) is not None})
    model, _ = fit_model(options, source, labels=group_labels(arguments.groups, source), defects=defects)
    save_model(model, arguments.out)
    # The list of an earlier fit would name suspects that are gone.
    if arguments.list or list_file.exists() or (len(model.record.suspects()) and arguments.out.is_file()):
        write_list(list_file, model.record)
    print(f"{arguments.out}: {summary(model)}")

"""Learn a detector and its threshold from a folder of normal images.

rotax fit good/ --out parts.rotax
rotax fit good/ --out parts.rotax --method patch     # small defects, with heat maps
"""

import argparse
from pathlib import Path

from rotax.cli.options import add_encoder_options, add_plugin_option, check_outputs
from rotax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", help="normal images; subfolders are read too")
    parser.add_argument("--out", required=True, type=Path, metavar="MODEL", help="the one file to write")
    parser.add_argument(
        "--method", default="knn", metavar="NAME", help="knn (default), patch, or one that trains, such as upright"
    )
    add_encoder_options(parser)
    parser.add_argument(
        "--false-alarm-rate",
        type=float,
        default=0.05,
        metavar="RATE",
        help="the share of normal images that may be flagged (default 0.05)",
    )
    parser.add_argument(
        "--invariance",
        default="none",
        metavar="KIND",
        help="turns to tolerate: none (default), quarter-turns or any-angle",
    )
    parser.add_argument("--budget", default="cpu", help="for a method that trains: smoke, cpu (default), fast or paper")
    parser.add_argument(
        "--rotation-aware",
        action="store_true",
        help="train csi, unicon, unicon_ha, upright or simclr_pnda with the mask",
    )
    add_plugin_option(parser)
    parser.add_argument(
        "--option", action="append", default=[], metavar="NAME=VALUE", help="a hyperparameter of the plug-in's method"
    )


def run(arguments: argparse.Namespace) -> None:
    from rotax.data.sources import ImageSource

    source = ImageSource.of(arguments.folder)
    check_outputs([arguments.out], [arguments.weights, *arguments.plugin, *source.names])

    from rotax.api.detector import Detector
    from rotax.config.catalogue import entry
    from rotax.networks.encoders import PRETRAINED
    from rotax.process import tune_process

    tune_process()
    arguments.options = dict(option.partition("=")[::2] for option in arguments.option) or None
    if arguments.encoder and not set(entry(arguments.method).networks) <= set(PRETRAINED):
        raise UserError(
            f"{arguments.method} brings its own network. Leave out --encoder, or use --method knn or patch."
        )
    given = {name: value for name in Detector().get_params() if (value := getattr(arguments, name)) is not None}
    detector = Detector(**given).fit(source)
    detector.save(arguments.out)
    print(
        f"{arguments.out}: {arguments.method}, {len(source) - len(detector.skipped_)} images used, "
        f"{len(detector.skipped_)} skipped, threshold {detector.threshold_:.4g} "
        f"for {100 * detector.false_alarm_rate:g}% false alarms"
    )

"""Teach a model more, and write it as a new model. The earlier images are not needed.

rotax update parts.rotax --good wednesday/ --out parts2.rotax
rotax update parts.rotax --false-alarms wrongly_flagged/ --defects scrap/ --out parts2.rotax
"""

import argparse

from rotax.cli.options import add_learning_options, add_model_options, check_outputs, existing, path, start_jax
from rotax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument("--out", required=True, type=path, metavar="MODEL", help="the new model; the earlier one stays")
    kinds = {
        "--good": "good parts as they came, flagged or not; the threshold is calibrated again",
        "--false-alarms": "good parts that were picked because the model flagged them; the threshold stays",
        "--defects": "known defects: never learnt, but kept to check this model and later ones",
    }
    for flag, meaning in kinds.items():
        parser.add_argument(flag, nargs="+", action="extend", type=existing, metavar="PATH", help=meaning)
    add_learning_options(parser, "as the model did")


def run(arguments: argparse.Namespace) -> None:
    from rotax.images.sources import ImageSource

    given = (arguments.good, arguments.false_alarms, arguments.defects)
    if not any(given):
        raise UserError("There are no images to learn from. Give --good, --false-alarms or --defects.")
    if arguments.drop_suspects and not arguments.good:
        raise UserError("--drop-suspects acts when the threshold is calibrated again, so it needs --good images.")
    good, false_alarms, defects = (paths and ImageSource.of(paths).without_repeats() for paths in given)
    check_outputs([arguments.out], [arguments.model, *arguments.plugin], are_models=True)
    start_jax(arguments.plugin)
    from rotax.detector.training_set import group_labels
    from rotax.detector.updating import changes, update_model
    from rotax.export.model_file import load_model, save_model

    earlier = load_model(arguments.model)
    model = update_model(
        earlier,
        good=good,
        false_alarms=false_alarms,
        defects=defects,
        labels=group_labels(arguments.groups, good) if good else None,
        false_alarm_rate=arguments.false_alarm_rate,
        drop_suspects=arguments.drop_suspects,
    )
    save_model(model, arguments.out)
    print(f"{arguments.out}: {changes(earlier, model)}")

"""Write a model as a jax.export file, which runs without rotax.

  rotax export parts.rotax --out parts.jaxexport

The file maps uint8 images [batch, size, size, 3] to (normality, p_value). It is checked against the model first.
"""

import argparse
from pathlib import Path

from rotax.cli.options import add_plugin_option, check_outputs
from rotax.progress import say
from rotax.storage import write_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file from rotax fit")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE", help="the file to write")
    add_plugin_option(parser)


def run(arguments: argparse.Namespace) -> None:
    check_outputs([arguments.out], [arguments.model, *arguments.plugin])

    from rotax.deployment import export
    from rotax.deployment.model_file import load_model
    from rotax.process import tune_process

    tune_process()
    model = load_model(arguments.model)
    say("Exporting, and checking the export against the model.")
    content = export.serialise(model)
    difference = export.check(content, model)
    write_bytes(arguments.out, content)
    size = model.image_size
    print(f"{arguments.out}: uint8 [batch, {size}, {size}, 3] -> (normality, p_value), off by {difference:.1g}")

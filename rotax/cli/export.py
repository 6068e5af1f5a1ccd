"""Write a model as an ONNX or jax.export file, which runs without rotax.

  rotax export parts.rotax --out parts.onnx          # knn and patch; takes images of any size
  rotax export parts.rotax --out parts.jaxexport     # any method; takes images of the model's size

The file maps uint8 images to normality and p-values. It is checked against the model first.
"""

import argparse
import importlib.util

from rotax.cli.options import add_model_options, check_outputs, load_scoring_model, path
from rotax.errors import UserError
from rotax.system.files import write_bytes
from rotax.system.progress import say, warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument("--out", required=True, type=path, metavar="FILE", help="the suffix .onnx chooses ONNX")


def run(arguments: argparse.Namespace) -> None:
    check_outputs([arguments.out], [arguments.model, *arguments.plugin])
    is_onnx = arguments.out.suffix.lower() == ".onnx"
    if is_onnx and not all(importlib.util.find_spec(name) for name in ("onnx", "onnxruntime")):
        raise UserError('ONNX needs an extra. Run pip install ".[onnx]" in the clone, or pip install "rotax[onnx]".')

    from rotax.export import jax_export

    model = load_scoring_model(arguments)
    serialise, check = jax_export.serialise, jax_export.check
    signature = f"uint8 [batch, {model.image_size}, {model.image_size}, 3] -> (normality, p_value)"
    if is_onnx:
        from rotax.export import onnx_export

        onnx_export.check_exportable(model)
        serialise, check = onnx_export.serialise, onnx_export.check
        signature = f"images uint8 [N, H, W, 3] -> (normality, p_value{', map' * model.has_maps})"
    say("Exporting, and checking the export against the model.")
    content = serialise(model)
    difference = check(content, model)
    write_bytes(arguments.out, content)
    if model.value_range:
        low, high = model.value_range
        warn(f"The model was fitted on images of more than 8 bits. Map {low:g} to 0 and {high:g} to 255 beforehand.")
    if model.own_threshold is not None:
        warn(
            f"This model has a threshold of your own. Compare normality with {model.own_threshold!r}, not the p-value."
        )
    print(f"{arguments.out}: {signature}, off by {difference:.1g}")

"""Write a model as an ONNX or jax.export file, which runs without rotax.

  rotax export parts.rotax --out parts.onnx                                # a pretrained encoder
  rotax export parts.rotax --out fast.onnx --int8 --calibrate-on new_good/ # quicker, with its own threshold
  rotax export parts.rotax --out fixed.onnx --fixed-size                   # for runtimes that refuse loops
  rotax export parts.rotax --out parts.jaxexport                           # any method

The file takes a camera's frames, and gives scores and verdicts. It is checked against the model first.
"""

import argparse
import importlib.util
import re
from typing import TYPE_CHECKING

from rotax.cli.options import add_model_options, check_outputs, path, start_jax
from rotax.errors import UserError
from rotax.system.files import write_bytes
from rotax.system.progress import say, warn

if TYPE_CHECKING:
    from rotax.model import Model


def _size(text: str) -> tuple[int, int]:
    """WIDTHxHEIGHT, as a height and a width."""
    if not (match := re.fullmatch(r" *([1-9]\d{0,4}) *[xX] *([1-9]\d{0,4}) *", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is no size. Give WIDTHxHEIGHT, such as 1280x1024.")
    return int(match[2]), int(match[1])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument("--out", required=True, type=path, metavar="FILE", help="the suffix .onnx chooses ONNX")
    parser.add_argument("--int8", action="store_true", help="a quicker ONNX file, which needs --calibrate-on")
    parser.add_argument(
        "--calibrate-on",
        nargs="+",
        action="extend",
        metavar="DIR",
        help="for --int8: good images that the model has not seen",
    )
    parser.add_argument(
        "--fixed-size",
        nargs="?",
        const=True,
        type=_size,
        metavar="WIDTHxHEIGHT",
        help="an ONNX file without loops or float64, for frames of one size (default: as in training)",
    )


def _check_flags(arguments: argparse.Namespace, is_onnx: bool) -> None:
    if (arguments.int8 or arguments.fixed_size) and not is_onnx:
        raise UserError("--int8 and --fixed-size are for ONNX. Give --out the suffix .onnx.")
    if arguments.int8 and not arguments.calibrate_on:
        raise UserError(
            "--int8 moves the scores, so the file needs a threshold of its own. "
            "Add --calibrate-on DIR, with good images that the model was not trained on."
        )
    if arguments.calibrate_on and not arguments.int8:
        raise UserError("--calibrate-on is for --int8. A float file keeps the model's threshold.")
    if is_onnx and not all(importlib.util.find_spec(name) for name in ("onnx", "onnxruntime")):
        raise UserError('ONNX needs an extra. Run pip install ".[onnx]" in the clone, or pip install "rotax[onnx]".')


def _as_onnx(model: "Model", arguments: argparse.Namespace) -> tuple[bytes, float]:
    """The file, and its largest difference from the model."""
    from rotax.config.detector import Options
    from rotax.detector.recalibration import calibrated_int8_file
    from rotax.export import onnx_export
    from rotax.export.checks import frame_shape
    from rotax.images.sources import ImageSource

    onnx_export.check_exportable(model, arguments.int8)
    fixed_size = arguments.fixed_size
    if fixed_size is True and not (fixed_size := frame_shape(model.pixel_rule)):
        raise UserError("The model does not know the size of your frames. Give it: --fixed-size 1280x1024.")
    if not arguments.int8:
        content = onnx_export.serialise(model, fixed_size=fixed_size)
        return content, onnx_export.check(content, model, fixed_size)
    if model.calibration.own_threshold is not None:
        warn("The threshold that you set does not fit int8 scores. The file gets the false-alarm rate's.")
    rate = arguments.false_alarm_rate
    if rate is None:
        rate = model.calibration.rate or Options.false_alarm_rate
    return calibrated_int8_file(model, ImageSource.of(arguments.calibrate_on), rate, fixed_size)


def run(arguments: argparse.Namespace) -> None:
    is_onnx = arguments.out.suffix.lower() == ".onnx"
    _check_flags(arguments, is_onnx)
    check_outputs([arguments.out], [arguments.model, *arguments.plugin])
    start_jax(arguments.plugin)
    from rotax.export import jax_export
    from rotax.export.model_file import load_model

    model = load_model(arguments.model)
    # An int8 file has a calibration of its own, which decides the rates that it can keep.
    if not arguments.int8:
        if arguments.false_alarm_rate is not None:
            model = model.replace(calibration=model.calibration.at_rate(arguments.false_alarm_rate))
        if model.calibration.threshold is None:
            warn(model.calibration.why_no_threshold)
        elif model.calibration.caveat:
            warn(f"The file's verdicts may be wrong: {model.calibration.caveat}.")
    say("Exporting, and checking the export against the model.")
    content, difference = _as_onnx(model, arguments) if is_onnx else jax_export.checked_file(model)
    write_bytes(arguments.out, content)
    print(f"{arguments.out}: its scores are within {difference:.1g} of the model's")

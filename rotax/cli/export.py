"""Write a model as an ONNX or jax.export file, which runs without rotax.

  rotax export parts.rotax --out parts.onnx                                # knn and patch
  rotax export parts.rotax --out fast.onnx --int8 --calibrate-on new_good/ # quicker, with its own threshold
  rotax export parts.rotax --out fixed.onnx --fixed-size                   # for runtimes that refuse loops
  rotax export parts.rotax --out parts.jaxexport                           # any method

The file maps uint8 images to normality and p-values. It is checked against the model first.
"""

import argparse
import importlib.util
import re
from typing import TYPE_CHECKING

from rotax.cli.options import add_model_options, check_outputs, path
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


def _camera_shape(model: "Model") -> tuple[int, int]:
    rule = model.pixel_rule
    shape = rule.region.mask.shape if rule.region else rule.shape
    if not shape:
        raise UserError("The model does not know the size of your frames. Give it: --fixed-size 1280x1024.")
    return shape[0], shape[1]


def _as_onnx(model: "Model", arguments: argparse.Namespace) -> tuple[bytes, str, float]:
    """The file, its signature, and its largest difference from the model."""
    from rotax.detector.estimator import DEFAULT_RATE
    from rotax.detector.recalibration import calibrated_int8_file
    from rotax.export import onnx_export
    from rotax.images.sources import ImageSource

    onnx_export.check_exportable(model, arguments.int8)
    fixed_size = _camera_shape(model) if arguments.fixed_size is True else arguments.fixed_size
    if arguments.int8:
        rate = arguments.false_alarm_rate
        if rate is None:
            rate = model.calibration.rate or DEFAULT_RATE
        content, difference = calibrated_int8_file(model, ImageSource.of(arguments.calibrate_on), rate, fixed_size)
    else:
        content = onnx_export.serialise(model, fixed_size=fixed_size)
        difference = onnx_export.check(content, model)
    return content, onnx_export.signature(content), difference


def _as_jax(model: "Model") -> tuple[bytes, str, float]:
    from rotax.export import jax_export

    content = jax_export.serialise(model)
    height, width = jax_export.frame_shape(model)
    signature = f"uint8 [batch, {height}, {width}, 3] -> (normality, p_value)"
    return content, signature, jax_export.check(content, model)


def _say_what_the_caller_must_do(model: "Model", is_onnx: bool, is_int8: bool) -> None:
    if model.pixel_rule.value_range:
        low, high = model.pixel_rule.value_range
        warn(f"The model was fitted on images of more than 8 bits. Map {low:g} to 0 and {high:g} to 255 beforehand.")
    if model.pixel_rule.pads and not model.pixel_rule.region and not is_onnx:
        warn("This model keeps proportions. Repeat an image's borders until it is square, then resize it.")
    if model.calibration.own_threshold is None:
        return
    if is_int8:
        warn("The threshold that you set does not fit int8 scores. The file has the false-alarm rate's.")
    else:
        warn(f"You set this model's threshold. Compare normality with {model.calibration.threshold!r}.")


def run(arguments: argparse.Namespace) -> None:
    is_onnx = arguments.out.suffix.lower() == ".onnx"
    _check_flags(arguments, is_onnx)
    check_outputs([arguments.out], [arguments.model, *arguments.plugin])

    from rotax.export.model_file import load_model
    from rotax.system.process import tune_process

    tune_process()
    model = load_model(arguments.model)
    # The rates that an int8 file can keep depend on its own calibration images, and not on the model's.
    if arguments.false_alarm_rate is not None and not arguments.int8:
        model = model.replace(calibration=model.calibration.at_rate(arguments.false_alarm_rate))
    say("Exporting, and checking the export against the model.")
    content, signature, difference = _as_onnx(model, arguments) if is_onnx else _as_jax(model)
    write_bytes(arguments.out, content)
    _say_what_the_caller_must_do(model, is_onnx, arguments.int8)
    print(f"{arguments.out}: {signature}, off by {difference:.1g}")

"""Times a pretrained encoder in rotax and in PyTorch, from uint8 images on the host to features on the host.

    python benchmarks/encoding.py [--encoder resnet18] [--json]

Each is tried in float32, in bfloat16 if the hardware has it, and PyTorch under torch.compile too. The exit
status is 1 if their float32 features differ.
"""

import dataclasses
import functools

import jax
import numpy as np
import timing

from rotax.config.planning import make_plan
from rotax.errors import RunError, exit_on_error
from rotax.networks.encoders import ENCODERS, PRETRAINED, NetworkSettings, build_encoder
from rotax.networks.weights import pretrained_variables, weights_file
from rotax.scoring.extraction import Extractor, extract

TOLERANCE = 1e-3


def workload(network: NetworkSettings, images: np.ndarray, precision: str = "float32") -> timing.Workload:
    encoder = build_encoder(dataclasses.replace(network, precision=precision))
    extractor, variables = Extractor(encoder), jax.device_put(pretrained_variables(network))
    return timing.Workload(
        lambda count: [extract(extractor, variables, 0, images, most_devices=1) for _ in range(count)][-1]["features"][
            :, 0
        ]
    )


def main() -> None:
    parser = timing.parser_for(__doc__, rounds=5, pytorch=True)
    parser.add_argument("--encoder", choices=PRETRAINED, default=PRETRAINED[0])
    parser.add_argument("--images", type=timing.positive, help="in each repetition (default: 32 on a CPU, else 1024)")
    arguments = parser.parse_args()
    if arguments.pytorch:
        timing.require("torch", "transformers")
    network = make_plan({"method.name": "knn", "network.name": arguments.encoder}).method.network
    name, side = network.name, network.image_size
    weights_file(name)  # Any download happens here, and not in a timed process.
    figures = timing.in_fresh_process(timing.machine)
    count = arguments.images or (32 if figures["platform"] == "cpu" else 1024)
    figures |= {"encoder": name, "image_size": side, "images": count}
    images = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)
    theirs = None
    if arguments.pytorch:
        import pytorch_encoders
        import pytorch_networks

        figures |= pytorch_networks.describe(figures["platform"])
        theirs = functools.partial(pytorch_encoders.workload, network, images, figures["pytorch_device"])
    sides = timing.settings_to_try(functools.partial(workload, network, images), theirs, arguments.compiled, figures)
    if "precision" not in ENCODERS[name].reads:
        sides.pop("rotax bfloat16", None)
    timings = timing.alternate(sides, arguments.rounds, figures["platform"])
    figures |= timing.compared(timings, "images", count)
    if arguments.pytorch:
        error = timing.relative_error(timings["rotax float32"].result, timings["pytorch float32"].result)
        figures |= {"feature_error": error, "agree": error <= TOLERANCE}
    if "rotax bfloat16" in timings:
        narrow, wide = (timings[f"rotax {precision}"].result for precision in ("bfloat16", "float32"))
        figures["bfloat16_feature_error"] = timing.relative_error(narrow, wide)
    timing.report(figures, arguments.json)
    if not figures.get("agree", True):
        raise RunError("rotax and PyTorch computed different features, so their speeds cannot be compared.")


if __name__ == "__main__":
    with exit_on_error():
        main()

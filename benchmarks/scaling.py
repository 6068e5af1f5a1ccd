"""How time and peak memory grow from N to 10 N: for `rotax fit` and `rotax score` on files, and for neighbour search.

    python benchmarks/scaling.py [--images 500] [--vectors 5000] [--json]

Each measurement has a fresh process, which first does the job on a few items, so that imports and compiling do not
flatter the growth in time. Memory is that whole process's. The search has N queries and a bank of N, so its work grows
a hundredfold.
"""

import contextlib
import functools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import timing
from PIL import Image

from rotax import cli
from rotax.errors import exit_on_error
from rotax.networks.encoders import PRETRAINED
from rotax.scoring.neighbours import nearest
from rotax.system.chunks import map_chunks
from rotax.system.progress import say

GROWTH, WARM_UP = 10, 24
FILE_SIDE, FEATURES, QUERIES_PER_CHUNK = 256, 384, 64


def write_pictures(folder: Path, count: int) -> None:
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(count)
    for index in range(count):
        coarse = Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8))
        coarse.resize((FILE_SIDE, FILE_SIDE)).save(folder / f"{index}.jpg")


def fit(root: Path, options: list[str], count: int) -> None:
    cli.main(["fit", f"{root}/{count}", f"--out={root}/{count}.rotax", *options])


def score(root: Path, fitted_on: int, count: int) -> None:
    cli.main(["score", f"{root}/{fitted_on}.rotax", f"{root}/{count}", f"--out={root}/scores.csv"])


def search(count: int) -> None:
    queries, bank = np.random.default_rng(0).random((2, count, FEATURES), np.float32)
    map_chunks(functools.partial(jax.jit(nearest), bank=jax.device_put(bank)), queries, QUERIES_PER_CHUNK)


def cost(job: Callable[[int], None], count: int) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    with contextlib.redirect_stdout(sys.stderr):
        job(WARM_UP)
        return timing.seconds_of(job, count), timing.process_peak() / 1e6


def growth(name: str, job: Callable[[int], None], count: int) -> timing.Figures:
    counts = [count, GROWTH * count]
    say(f"Measuring {name} at {counts[0]} and {counts[1]}.")
    seconds, megabytes = map(list, zip(*(timing.in_fresh_process(cost, job, each) for each in counts), strict=True))
    return {
        f"{name}_counts": counts,
        f"{name}_seconds": seconds,
        f"{name}_peak_megabytes": megabytes,
        f"{name}_time_growth": seconds[1] / seconds[0],
        f"{name}_memory_growth": megabytes[1] / megabytes[0],
    }


def main() -> None:
    parser = timing.parser_for(__doc__)
    parser.add_argument("--images", type=timing.positive, default=500, help="N for fit and score (default 500)")
    parser.add_argument("--vectors", type=timing.positive, default=5000, help="N for the search (default 5000)")
    parser.add_argument("--encoder", choices=PRETRAINED, default="resnet18")
    parser.add_argument("--image-size", type=timing.positive, default=64, help="the encoder's input (default 64)")
    arguments = parser.parse_args()
    count, options = arguments.images, [f"--encoder={arguments.encoder}", f"--image-size={arguments.image_size}"]
    figures = timing.in_fresh_process(timing.machine) | {
        "encoder": arguments.encoder,
        "image_size": arguments.image_size,
    }
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for each in (WARM_UP, count, GROWTH * count):
            write_pictures(root / str(each), each)
        figures |= growth("fit", functools.partial(fit, root, options), count)
        figures |= growth("score", functools.partial(score, root, count), count)
    timing.report(figures | growth("search", search, arguments.vectors), arguments.json)


if __name__ == "__main__":
    with exit_on_error():
        main()

"""Times stage II with its published settings, from a table of features to the fitted estimator.

    python benchmarks/stage_two.py [--images 5000] [--json]

The table is generated, with the usual pose in column 0, so the share of images whose pose is found shows that the fit
worked. Encoding a real table costs images x 4 x views forward passes more.
"""

import functools

import numpy as np
import timing

from rotax.config.keys import DEFAULTS
from rotax.config.planning import make_plan
from rotax.errors import exit_on_error
from rotax.training.journal import Journal
from rotax.training.loop import train
from rotax.two_sides.stage_two import fit_estimator


def generated_table(images: int, views: int, features: int) -> np.ndarray:
    """Unit features [images, 4, views, features], in a noisy cluster for each rotation."""
    rng, table = np.random.default_rng(0), np.empty((images, 4, views, features), np.float16)
    poses = rng.standard_normal((4, 1, features))
    for row in table:
        vectors = 0.5 * poses + rng.standard_normal(features) + rng.standard_normal(row.shape)
        row[:] = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    return table


def workload(images: int, views: int, features: int) -> timing.Workload:
    plan, table = make_plan({"task": "transformations"}), generated_table(images, views, features)
    in_memory = functools.partial(train, seed=0, system=plan.system, journal=Journal(None, {}))

    def repeat(count: int) -> float:
        for _ in range(count):
            estimator = fit_estimator(table, plan.estimation.stage_two, in_memory)
        return float(np.mean(estimator.probabilities(table).argmax(axis=1) == 0))

    return timing.Workload(repeat)


def main() -> None:
    parser = timing.parser_for(__doc__, rounds=3)
    sizes = {"images": 5000, "views": DEFAULTS["stage2.views"], "features": 512}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=timing.positive, default=default, help=f"default {default}")
    arguments = parser.parse_args()
    sizes = {name: getattr(arguments, name) for name in sizes}
    timings = timing.alternate({"rotax float32": functools.partial(workload, **sizes)}, arguments.rounds)
    figures = timing.in_fresh_process(timing.machine) | sizes | timing.compared(timings, "images", arguments.images)
    (timed,) = timings.values()
    figures |= {"seconds": float(np.median(timed.seconds)), "share_of_poses_found": timed.result}
    timing.report(figures, arguments.json)


if __name__ == "__main__":
    with exit_on_error():
        main()

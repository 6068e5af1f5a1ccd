"""Checks that CSI trains in bfloat16 as it does in float32, from equal weights and on equal views.

    python benchmarks/precision.py [--network narrow] [--json]

It compares the first step's loss and the direction of its update, then the mean loss of the steps that follow. The
limits catch a broken path, not a small loss of AUROC. The exit status is 1 if one is passed.
"""

import jax
import numpy as np
import rotax_step
import timing

from rotax.config.planning import with_precision
from rotax.errors import RunError, exit_on_error
from rotax.plan import Plan
from rotax.system.progress import say
from rotax.training.devices import to_host

MOST_FIRST_LOSS_ERROR, LEAST_UPDATE_COSINE, MOST_LATER_LOSS_ERROR = 0.02, 0.7, 0.05


def train(plan: Plan, precision: str, steps: int) -> tuple[float, np.ndarray, float]:
    """The first loss, the direction of the first update, and the mean of the later losses."""
    say(f"Training in {precision}.")
    advance = rotax_step.trainer(with_precision(plan, precision))
    state, first_loss = advance(1)
    # After one step, LARS's momentum is that step's update.
    update = np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(to_host(state.optimizer))]).astype(float)
    return first_loss, update / np.linalg.norm(update), advance(steps)[1]


def main() -> None:
    parser = timing.parser_for(__doc__)
    rotax_step.add_arguments(parser)
    parser.add_argument("--steps", type=timing.positive, default=30, help="after the first (default 30)")
    arguments = parser.parse_args()
    figures = timing.machine() | {"network": arguments.network}
    plan = rotax_step.plan_for(arguments.network, arguments.batch_size, figures["platform"])
    runs = [train(plan, precision, arguments.steps) for precision in ("bfloat16", "float32")]
    first, updates, later = zip(*runs, strict=True)
    first_error, cosine, later_error = (
        timing.relative_error(*first),
        float(np.dot(*updates)),
        timing.relative_error(*later),
    )
    agree = (
        first_error <= MOST_FIRST_LOSS_ERROR and cosine >= LEAST_UPDATE_COSINE and later_error <= MOST_LATER_LOSS_ERROR
    )
    figures |= {"first_loss_error": first_error, "update_cosine": cosine, "later_loss_error": later_error}
    timing.report(figures | {"agree": agree}, arguments.json)
    if not agree:
        raise RunError("bfloat16 departs from float32 on this hardware. Train with --config.system.precision=float32.")


if __name__ == "__main__":
    with exit_on_error():
        main()

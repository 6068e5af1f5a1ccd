"""What stage III trains on: the images, their further negatives, and the masks of both."""

import numpy as np

from rotax.errors import UserError
from rotax.methods.short_recipe import MOST_NEGATIVES
from rotax.plan import Plan
from rotax.training.phase import Examples
from rotax.transforms.negatives import CHANGES, NEGATIVES
from rotax.transforms.sets import SETS, Transformations
from rotax.two_sides.mask import Estimate


def _mask(transformations: Transformations, count: int, estimate: Estimate | None) -> np.ndarray:
    """bool [count, K]. Without an estimate only the identity preserves an image, as the baselines assume."""
    if estimate:
        return estimate.preserving
    return np.tile(np.arange(len(transformations.names)) == 0, (count, 1))


def check_takes_own_transformations(plan: Plan, own: Transformations) -> None:
    if plan.method.loss.objective != "crops":
        raise UserError("A list of transformations is for csi or unicon, at the cpu or fast budget.")
    if len(own.names) - 1 > (most := MOST_NEGATIVES - len(CHANGES)):
        raise UserError(f"Training takes at most {most} transformations of your own, besides the identity.")


def training_examples(
    plan: Plan, inputs: np.ndarray, estimate: Estimate | None = None, own: Transformations | None = None
) -> Examples:
    """For uint8 images or patches [N, S, S, 3]. The estimate is of the method's set, or else of a user's `own`.

    A user's functions cannot run inside a step, nor be stored in a model. So their copies join the negatives.
    """
    of_own_set = None if own else estimate
    preserving = _mask(SETS[plan.method.transformations], len(inputs), of_own_set)
    # Without an estimate, all of an image's probability lies on the identity.
    probabilities = of_own_set.probabilities if of_own_set else preserving
    examples = Examples.of(inputs, preserving)._replace(probabilities=probabilities.astype(np.float32))
    if plan.method.loss.objective != "crops":
        return examples

    sets: list[tuple[Transformations, Estimate | None]] = [(NEGATIVES, estimate and estimate.of_negatives)]
    if own:
        sets.append((own, estimate))
    copies, counts = [], []
    for transformations, its_estimate in sets:
        _unchanged, *changed = transformations.each(inputs)
        copies += changed
        counts.append(~_mask(transformations, len(inputs), its_estimate)[:, 1:])
    return examples._replace(negatives=np.stack(copies, axis=1), counts_as_negative=np.hstack(counts))

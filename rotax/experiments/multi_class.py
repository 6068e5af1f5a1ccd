"""Appendix C of "Rotation Has Two Sides": pretrain on all classes without labels, then train a linear probe."""

import jax.numpy as jnp
import numpy as np

from rotax.experiments.orientation import report_estimate
from rotax.experiments.records import Work
from rotax.methods.supervised import linear_probe
from rotax.networks.layers import run_on_views
from rotax.scoring.blocks import resized_blocks
from rotax.scoring.extraction import Extractor, extract
from rotax.training.phase import Examples
from rotax.two_sides import stages


def run_multi_class(work: Work) -> None:
    problem = work.problem
    model, estimate = stages.train(work.plan, problem.train.images, work.store, problem.known(work.plan))
    if estimate:
        report_estimate(work, estimate)
    extractor = Extractor(model.method.extractor.network)

    def features(images: np.ndarray) -> np.ndarray:
        blocks = resized_blocks(images, model.image_size, "Encoding for the probe")
        return np.concatenate([extract(extractor, model.variables, model.seed, block)["features"] for block in blocks])

    probe = linear_probe(len(problem.dataset.classes))
    examples = Examples.of(features(problem.train.images), labels=problem.train.labels)
    variables = work.store.train([probe], examples, work.name)
    outputs, _ = run_on_views(probe.network, variables, jnp.asarray(features(problem.test.images)))
    predicted = np.argmax(outputs["logits"][:, 0], axis=1)
    work.metrics["probe_accuracy"] = float((predicted == problem.test.labels).mean())

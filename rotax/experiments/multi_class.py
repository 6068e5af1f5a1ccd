"""Appendix C of "Rotation Has Two Sides": pretrain on all classes without labels, then train a linear probe."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from rotax.experiments.orientation import report_estimate
from rotax.experiments.records import ActiveRun
from rotax.images.reading import resized_blocks
from rotax.methods.supervised import linear_probe
from rotax.networks.layers import run_on_views
from rotax.scoring.extraction import Extractor, extract
from rotax.training.phase import Examples
from rotax.two_sides import stages
from rotax.workdir.identity import Identity, of_probe


def run_multi_class(run: ActiveRun) -> None:
    problem = run.problem
    model, estimate = stages.train(run.plan, problem.train.images, run.store, problem.given(run.plan))
    if estimate:
        report_estimate(run, estimate)
    extractor = Extractor(model.method.extractor.network)

    def features(images: np.ndarray) -> np.ndarray:
        blocks = resized_blocks(images, model.image_size, "Encoding for the probe")
        encode = functools.partial(
            extract, extractor, model.variables, model.seed, most_devices=run.plan.system.devices
        )
        return np.concatenate([encode(block)["features"] for block in blocks])

    probe = linear_probe(len(problem.dataset.classes))
    examples = Examples.of(features(problem.train.images), labels=problem.train.labels)
    variables = run.store.train([probe], examples, Identity(of_probe, run.plan.settings, [run.name]))
    with jax.default_matmul_precision("highest"):
        outputs, _ = run_on_views(probe.network, variables, jnp.asarray(features(problem.test.images)))
    predicted = np.argmax(outputs["logits"][:, 0], axis=1)
    run.metrics["probe_accuracy"] = float((predicted == problem.test.labels).mean())

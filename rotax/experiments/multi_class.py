"""Appendix C of "Rotation Has Two Sides": pretrain on all classes without labels, then train a linear probe."""

import jax.numpy as jnp
import numpy as np

from rotax.experiments.orientation import estimate_orientation
from rotax.experiments.records import Work
from rotax.methods.registry import build_method
from rotax.methods.supervised import linear_probe
from rotax.networks.layers import run_on_views
from rotax.pipeline.blocks import resized_blocks
from rotax.pipeline.fitting import train_network
from rotax.scoring.extraction import Extractor, extract
from rotax.training.phase import Examples


def run_multi_class(work: Work) -> None:
    config, problem = work.config, work.problem
    mask = (
        estimate_orientation(work, problem.train.images)["train"].preserving if config.method.rotation_aware else None
    )
    variables = train_network(config, problem.train.images, work.stages, mask)
    extractor = Extractor(build_method(config).extractor.network)

    def features(images: np.ndarray) -> np.ndarray:
        blocks = resized_blocks(images, config.network.image_size, "Encoding for the probe")
        return np.concatenate([extract(extractor, variables, problem.seed, block)["features"] for block in blocks])

    probe = linear_probe(len(problem.dataset.classes))
    examples = Examples.of(features(problem.train.images), labels=problem.train.labels)
    probe_variables = work.stages.train([probe], examples, work.name)
    logits = run_on_views(probe.network, probe_variables, jnp.asarray(features(problem.test.images)))[0]["logits"][:, 0]
    work.metrics["probe_accuracy"] = float((np.argmax(logits, axis=1) == problem.test.labels).mean())

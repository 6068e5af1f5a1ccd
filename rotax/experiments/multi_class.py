"""Appendix C of "Rotation Has Two Sides": a linear probe on a network that saw all classes, without labels."""

import jax
import jax.numpy as jnp
import numpy as np

from rotax.experiments.records import ActiveRun
from rotax.images.reading import resized_blocks
from rotax.methods.supervised import linear_probe
from rotax.model import Model
from rotax.networks.layers import run_on_views
from rotax.scoring.extraction import Extractor, extract
from rotax.training.phase import Examples
from rotax.workdir.identity import Identity, of_probe


def probe_accuracy(run: ActiveRun, model: Model) -> float:
    problem, extractor, limit = run.problem, Extractor(model.method.extractor.network), run.plan.system.devices

    def features(images: np.ndarray) -> np.ndarray:
        blocks = resized_blocks(images, model.image_size, "Encoding for the probe")
        encoded = (extract(extractor, model.variables, model.seed, block, most_devices=limit) for block in blocks)
        return np.concatenate([outputs["features"] for outputs in encoded])

    probe = linear_probe(len(problem.dataset.classes))
    examples = Examples.of(features(problem.train.images), labels=problem.train.labels)
    variables = run.store.train([probe], examples, Identity(of_probe, run.plan.settings, [run.store.run["dir"]]))
    with jax.default_matmul_precision("highest"):
        outputs, _ = run_on_views(probe.network, variables, jnp.asarray(features(problem.test.images)))
    return float(np.mean(np.argmax(outputs["logits"][:, 0], axis=1) == problem.test.labels))

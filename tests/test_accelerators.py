"""What can be checked without the hardware: the programs that a GPU and a TPU would get, and their memory."""

import dataclasses
import functools
import re
import types

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

import rotax
from rotax.config.planning import make_plan
from rotax.errors import RunError
from rotax.images import reading
from rotax.methods.registry import METHODS, build_method
from rotax.networks.layers import Training
from rotax.networks.resnet import ResNet
from rotax.scoring import extraction, mapping
from rotax.system.machine import traced_for
from rotax.training import devices, loop
from rotax.training.phase import Examples
from rotax.training.step import initial_state
from rotax.two_sides import stage_two
from tests.pictures import landscapes

PRODUCT = re.compile(r"stablehlo\.(?:dot_general|convolution)(.*) : \(tensor<[\dx]*(\w+)>, tensor<[\dx]*(\w+)>\)")
MESH = mapping.local_mesh(2)


def lowered(function, *arguments):
    with traced_for("cuda"):
        exported = jax.export.export(function, platforms=("cuda", "tpu"))(*arguments)
    text = exported.mlir_module()
    assert "callback" not in text and "stablehlo.send" not in text
    return text


def factor_types(text):
    """Of every product. One of float32 factors must ask for their full precision, which is not the default."""
    found = PRODUCT.findall(text)
    assert len(found) == text.count("stablehlo.dot_general") + text.count("stablehlo.convolution")
    for attributes, left, right in found:
        assert left == right and (left == "bf16" or attributes.count("HIGHEST") == 2), attributes
    return {left for _, left, _ in found}


def lowered_step(phase, inputs, dtype):
    examples = Examples.of(inputs)._replace(
        negatives=inputs[:, None], counts_as_negative=np.ones((len(inputs), 1), bool)
    )
    feed = loop.make_feed(examples, 10, 0)
    state = jax.eval_shape(functools.partial(initial_state, phase), examples, feed.seed)
    text = lowered(loop.mapped_steps(phase, phase.train.batch_size, MESH, dtype), state, feed, np.int32(1))
    # One loop shuffles for the whole call, and another takes the steps. A GPU has a third, over groups of steps.
    assert text.count("stablehlo.while") <= 3
    return text


@pytest.mark.parametrize(
    "name", [name if name in ("csi", "knn") else pytest.param(name, marks=pytest.mark.slow) for name in METHODS]
)
def test_a_paper_recipe_lowers_for_gpus_and_tpus(name):
    settings = make_plan({"method.name": name}).method
    for phase in build_method(settings).phases:
        assert factor_types(lowered_step(phase, landscapes(2), jnp.bfloat16)) == {"bf16", "f32"}

    # The scorer is really fitted, which takes long for wide features. The program's operations are the same.
    narrow = dataclasses.replace(settings.network, width=4, depth=1, image_size=settings.network.image_size and 28)
    method, side = build_method(dataclasses.replace(settings, network=narrow)), narrow.image_size or 32
    with traced_for("cuda"):
        views = jax.eval_shape(method.extractor.views, jax.random.key(0), jnp.zeros((side, side, 3)))
        variables = jax.eval_shape(method.extractor.network.init, jax.random.key(0), views)
        shapes = extraction.feature_shapes(method.extractor, side)
    rng = np.random.default_rng(0)
    features = {key: rng.random((16, *it.shape[1:])).astype(it.dtype) for key, it in shapes.items()}
    fitted = method.scorer.fit(features) if method.scorer.fit else {}

    def score(constants, images):
        return method.scorer.score(constants[1], method.extractor(constants[0], jnp.uint32(0), images))

    images = jax.ShapeDtypeStruct((2, side, side, 3), np.uint8)
    assert factor_types(lowered(mapping.mapped(score, MESH), (variables, fitted), images)) == {"f32"}


@pytest.mark.slow
def test_float32_means_float32_in_a_network_and_in_stage_two():
    plan = make_plan({"method.rotation_aware": True, "budget": "cpu"})
    (phase,) = build_method(plan.method).phases
    assert factor_types(lowered_step(phase, landscapes(2), jnp.float32)) == {"f32"}
    table = np.zeros((2, 4, 3, 16), np.float16)
    assert factor_types(
        lowered_step(stage_two.matching_phase(plan.estimation.stage_two, 8, 5), table, jnp.bfloat16)
    ) == {"f32"}


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        ({"platform": "gpu", "compute_capability": "7.5"}, False),
        ({"platform": "gpu", "compute_capability": "8.0"}, True),
        ({"platform": "gpu", "compute_capability": "12.0"}, True),
        ({"platform": "tpu"}, True),
        ({"platform": "cpu"}, False),
    ],
)
def test_bfloat16_is_for_hardware_that_gains_by_it(device, expected):
    assert devices.trains_faster_in_bfloat16(types.SimpleNamespace(**device)) == expected


def test_rematerialising_keeps_far_less_for_the_gradient():
    network, images = ResNet(width=16, depth=3, stages=2), jnp.zeros((64, 32, 32, 3))

    def kept_for_the_gradient(rematerialise):
        def features(variables):
            training = Training(None, rematerialise=rematerialise)
            return network.apply(variables, images, training, mutable=True)[0]["features"]

        with traced_for("cuda"):
            variables = jax.eval_shape(network.init, jax.random.key(0), images)
            pull_back = jax.eval_shape(lambda variables: jax.vjp(features, variables)[1], variables)
        return sum(leaf.size for leaf in jax.tree.leaves(pull_back))

    assert kept_for_the_gradient(True) < kept_for_the_gradient(False) / 3


def test_stage_two_s_table_takes_as_many_views_as_fit():
    assert stage_two.views_that_fit(50, 5000 * 4, 512) == 50 and stage_two.views_that_fit(0, 10**9, 512) == 0
    assert stage_two.views_that_fit(50, 5000 * 72, 512) == 10


def test_a_block_is_small_with_what_is_computed_from_it(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert reading.block_length(32) >= 4096 and reading.block_length(32, 10**7) == 26
    assert reading.block_length(256, 10**10) == 1


def test_inference_uses_every_device_that_it_may():
    def device_of_each(_, rows):
        return 0 * rows + jax.lax.axis_index("devices")

    for most, expected in ((0, {0, 1, 2, 3}), (2, {0, 1})):
        assert set(mapping.map_over_devices(device_of_each, (), np.arange(9), 8, mapping.local_mesh(most))) == expected


def test_inference_takes_fewer_images_at_once_when_memory_runs_out(monkeypatch):
    def holding(most):
        def run(_, rows):
            if len(rows) > most:
                raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory.")
            return 2 * rows

        monkeypatch.setattr(mapping, "mapped", lambda *_: run)
        return mapping.map_over_devices(None, (), np.arange(9), 16, mapping.local_mesh(1))

    np.testing.assert_array_equal(holding(3), 2 * np.arange(9))
    with pytest.raises(RunError, match="lower the image size"):
        holding(0)


@pytest.mark.slow
def test_verdicts_do_not_depend_on_how_the_machine_convolves(resnet_weights):
    detector = rotax.Detector("resnet18", image_size=32, weights=resnet_weights).fit(landscapes(40))
    images, model = landscapes(16, seed=1), detector.model_
    here = detector.score_samples(images)

    def normality(variables):
        return dataclasses.replace(model, variables=variables).pure_normality(images)

    with traced_for("cuda"):
        elsewhere = jax.jit(normality)(model.variables)
    assert np.abs(here - elsewhere).max() < 1e-5
    assert np.abs(here - elsewhere).max() < 0.01 * model.calibration.scores.std()

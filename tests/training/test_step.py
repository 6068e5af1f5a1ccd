import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from rotax.config.planning import make_plan
from rotax.methods.registry import build_method
from rotax.networks.layers import Training, run_on_views
from rotax.networks.resnet import WideResNet
from rotax.system.machine import traced_for
from rotax.training import devices
from rotax.training.loop import initialise, make_feed, mapped_steps
from rotax.training.phase import Examples, Moment, Phase
from rotax.training.step import batch_of, draw_for, drawn_batch, initial_state, train_step, train_steps
from tests.pictures import landscapes

BATCH = 4
# Plain SGD, since LARS and Adam would hide a gradient of the wrong scale.
# The network has dropout, and maps large enough for Winograd layers.
PLAN = make_plan(
    {"budget": "smoke", "method.name": "csi", "network.name": "wide_resnet", "network.dropout": 0.3},
    {"network.width": 16, "network.stem": "cifar", "train.optimizer": "sgd", "train.momentum": 0},
    {"train.weight_decay": 0, "train.schedule": "constant", "train.warmup": 0, "train.learning_rate": 0.5},
)
PHASE = build_method(PLAN.method).phases[0]
MASK = (np.random.default_rng(0).random((10, 4)) < 0.4) | (np.arange(4) == 0)
FEED = make_feed(Examples.of(landscapes(10, side=18), MASK), total_steps=5, seed=3)
ONE = np.int32(1)


@pytest.fixture(scope="module")
def start():
    return jax.device_get(jax.jit(initial_state, static_argnums=0)(PHASE, FEED.examples, FEED.seed))


def written_out(variables, dtype=jnp.float32):
    """The step for one device, with no mapping and no collective: its loss, and the variables after it."""

    @jax.jit
    def step(variables):
        rows, keys = draw_for(FEED, BATCH, jnp.int32(0))
        _, dropout_key, _, loss_key = keys
        examples = jax.tree.map(lambda column: jnp.asarray(column)[rows], FEED.examples)
        views, labels, *_ = batch_of(PHASE, examples, keys)

        def loss(params):
            training = Training(jax.random.split(dropout_key, BATCH * 8), None, dtype)
            outputs, statistics = run_on_views(PHASE.network, variables | {"params": params}, views, training)
            return PHASE.loss(outputs, labels, Moment(0.0, loss_key))["loss"], statistics

        (value, statistics), gradients = jax.value_and_grad(loss, has_aux=True)(variables["params"])
        return value, statistics | {"params": optax.tree.add_scale(variables["params"], -0.5, gradients)}

    return jax.device_get(step(variables))


@pytest.fixture(scope="module")
def reference(start):
    return written_out(start.variables)


def first_step(state, feed, axis=None, dtype=jnp.float32):
    batch = drawn_batch(PHASE, feed, draw_for(feed, BATCH, state.step), axis)
    return train_step(PHASE, state, batch, feed.total_steps, Training(None, axis, dtype))


def assert_same(loss, variables, reference):
    np.testing.assert_allclose(loss, reference[0], rtol=1e-5)
    # Rounding can move an activation across a ReLU's kink, which changes a few weights by more than the rest.
    for found, expected in zip(*map(jax.tree.leaves, (variables, reference[1])), strict=True):
        errors = np.abs(found - expected)
        assert errors.mean() < 1e-4 and errors.max() < 1e-3


def test_the_reference_moves_the_weights_far_beyond_the_tolerance(start, reference):
    assert (
        np.abs(
            reference[1]["params"]["encoder"]["stem"]["kernel"] - start.variables["params"]["encoder"]["stem"]["kernel"]
        ).max()
        > 3e-3
    )


@pytest.mark.parametrize(
    ("count", "rematerialise"), [(1, False), (4, False), pytest.param(2, True, marks=pytest.mark.slow)]
)
def test_shard_map_matches_the_reference(start, reference, count, rematerialise):
    mesh = devices.mesh_for(BATCH, make_plan({"system.devices": count}).system)
    steps = mapped_steps(PHASE, BATCH, mesh, jnp.float32, rematerialise)
    state, metrics = steps(*devices.replicate((start, FEED, ONE), mesh))
    assert mesh.size == count
    assert_same(metrics["loss"][0], state.variables, reference)


@pytest.mark.slow
def test_in_float64_two_devices_match_the_reference_to_the_last_digits(start, monkeypatch):
    """So the float32 tolerance above covers rounding, and hides no small error in a collective."""
    monkeypatch.setattr(jnp, "float32", jnp.float64)  # The layers ask for float32 by name.
    with jax.enable_x64():
        wide = jax.tree.map(lambda leaf: leaf.astype(float) if leaf.dtype.kind == "f" else leaf, start)
        loss, expected = written_out(wide.variables, jnp.float64)
        step = jax.pmap(functools.partial(first_step, axis="i", dtype=jnp.float64), "i")
        state, metrics = jax.device_get(step(*jax.tree.map(lambda leaf: np.stack([leaf] * 2), (wide, FEED))))
    assert metrics["loss"][1] == pytest.approx(loss, abs=1e-11)
    jax.tree.map(
        lambda found, wanted: np.testing.assert_allclose(found[1], wanted, atol=1e-11), state.variables, expected
    )


@pytest.mark.slow
def test_pmap_matches_the_reference(start, reference):
    step = jax.pmap(functools.partial(first_step, axis="i"), "i")
    state, metrics = jax.device_get(step(*jax.tree.map(lambda leaf: np.stack([leaf] * 4), (start, FEED))))
    assert_same(metrics["loss"][3], jax.tree.map(lambda leaf: leaf[3], state.variables), reference)


@pytest.mark.slow
def test_bfloat16_keeps_parameters_and_losses_in_float32(start, reference):
    state, metrics = jax.jit(functools.partial(first_step, dtype=jnp.bfloat16))(start, FEED)
    assert {leaf.dtype.name for leaf in jax.tree.leaves((state.variables, metrics))} == {"float32"}
    assert 0 < abs(metrics["loss"] - reference[0]) < 0.05


def test_classes_and_seeds_share_a_compilation_and_steps_move_no_data(start):
    mesh = devices.mesh_for(BATCH, make_plan({"system.devices": 1}).system)
    step = mapped_steps(PHASE, BATCH, mesh, jnp.float32, False)
    for feed in (FEED, make_feed(Examples.of(landscapes(13, side=18)), total_steps=9, seed=4)):
        arguments = devices.replicate((start, feed, ONE), mesh)
        with jax.transfer_guard("disallow"):
            state = step(*arguments)[0]
        assert state.step == 1
    assert step._cache_size() == 1


def test_the_most_devices_that_divide_the_batch_are_used(capsys):
    assert devices.mesh_for(6, PLAN.system).size == 3
    assert "3 of 4 devices" in capsys.readouterr().err


class Linear(nn.Module):
    @nn.compact
    def __call__(self, inputs, training):
        return {"y": nn.Dense(1)(inputs)}


def noisy_view(example):
    return example.input[None] / 9 + jax.random.normal(example.key), {}


def test_views_that_a_gpu_makes_ahead_give_the_same_steps(monkeypatch):
    """Seven steps end within a group of three."""
    monkeypatch.setattr("rotax.training.step.MOST_VIEW_BYTES", 3 * BATCH * 4)
    phase = Phase("sum", Linear(), noisy_view, lambda outputs, *_: {"loss": outputs["y"].var()}, PHASE.train)
    feed = make_feed(Examples.of(np.arange(9, dtype=np.float32)[:, None]), total_steps=7, seed=0)
    state, results = initial_state(phase, feed.examples, feed.seed), []
    for platform in ("cpu", "cuda"):
        with traced_for(platform):
            results.append(jax.jit(functools.partial(train_steps, phase, BATCH, Training()))(state, feed, 7))
    assert results[1][0].step == 7 and np.count_nonzero(results[1][1]["loss"]) == 7
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-6), *results)


def test_on_a_cpu_recomputing_takes_less_memory_and_gives_the_same_gradient(monkeypatch, rng):
    """By the compiler's count, since it can undo a recomputation that the traced program has."""
    network, images = WideResNet(width=8, depth=3, stages=1, dropout=0.3), rng.random((4, 8, 8, 3), np.float32)
    keys, variables = jax.random.split(jax.random.key(0), 4), jax.jit(network.init)(jax.random.key(0), images)

    def compiled(large_map, rematerialise):
        def loss(params, images, keys):
            training = Training(keys, rematerialise=rematerialise)
            outputs, statistics = run_on_views(network, variables | {"params": params}, images[None], training)
            return jnp.sin(outputs["features"]).sum(), statistics

        monkeypatch.setattr("rotax.networks.layers.LARGE_MAP", large_map)
        return jax.jit(jax.grad(loss, has_aux=True)).lower(variables["params"], images, keys).compile()

    programs = compiled(10**9, False), compiled(0, False), compiled(10**9, True)
    keeping_all, keeping_costly, keeping_inputs = (it.memory_analysis().temp_size_in_bytes for it in programs)
    assert keeping_all > keeping_costly > keeping_inputs
    expected, *others = (program(variables["params"], images, keys) for program in programs)
    for found in others:
        jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5), found, expected)


def test_the_short_recipe_s_steps_for_four_gpus_are_those_for_one_cpu(monkeypatch):
    """A GPU has its own batch norm, convolutions and loop. The crops' last map is smaller than a kernel."""
    monkeypatch.setattr("rotax.training.step.MOST_VIEW_BYTES", 2 * 8 * 16 * 16 * 3 * 4)  # Of two steps, on a device.
    small = {"network.width": 8, "network.stages": 2, "train.batch_size": BATCH}
    plan = make_plan({"method.name": "unicon", "budget": "fast", "train.optimizer": "sgd"}, small)
    (phase,) = build_method(plan.method).phases
    examples = Examples.of(landscapes(10, side=16), MASK)
    examples = examples._replace(negatives=255 - examples.inputs[:, None], counts_as_negative=MASK[:, 1:2])
    feed, before = make_feed(examples, total_steps=3, seed=0), jax.device_get(initialise(phase, examples, np.uint32(0)))

    def changes(platform, count):
        mesh = devices.mesh_for(BATCH, make_plan({"system.devices": count}).system)
        with traced_for(platform):
            steps = mapped_steps(phase, BATCH, mesh, jnp.float32)
            state, metrics = devices.to_host(steps(*devices.replicate((before, feed, np.int32(3)), mesh)))
        return jax.tree.leaves((optax.tree.sub(state.variables, before.variables), metrics["loss"]))

    for found, expected in zip(changes("cuda", 4), changes("cpu", 1), strict=True):
        assert np.linalg.norm(found - expected) < 2e-3 * np.linalg.norm(expected)

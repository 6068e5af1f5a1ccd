"""A setting that a run never reads is left out of it. Leaving out one that it does read would change a result."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from rotax.config.files import configure
from rotax.config.keys import KEYS, Role
from rotax.config.planning import make_plan, plan_of
from rotax.config.usage import unused
from rotax.methods import pnda, pretraining, supervised
from rotax.methods.registry import METHODS, build_method
from rotax.networks.encoders import build_encoder
from rotax.training.phase import Example, Moment
from rotax.two_sides.encoders import view_extractor

KEY, IMAGE = jax.random.key(0), np.zeros((8, 8, 3), np.float32)


def another_value(name, value):
    key = KEYS[name]
    if key.choices:
        return next(choice for choice in key.choices if choice != value)
    if isinstance(value, bool):
        return not value
    return value + 1 if isinstance(value, int) else (value + 0.3) / 2


def with_every_unused_setting_changed(plan):
    names = [name for name in unused(plan.settings) if KEYS[name].role is Role.TUNES]
    return plan_of(plan.settings | {name: another_value(name, plan.settings[name]) for name in names})


def program(function, *arguments):
    return str(jax.make_jaxpr(function)(*arguments))


def describe_phase(phase):
    """A Flax module prints all its settings, so only the views and the loss have to be traced."""

    def views_and_loss(image, key):
        example = Example(image, np.arange(4) == 0, 0, key, key, jax.numpy.zeros((1, 8, 8, 3)), jax.numpy.ones(1, bool))
        views, labels = phase.views(example)
        shapes, _ = jax.eval_shape(phase.network.init_with_output, key, views)
        outputs = {name: jax.numpy.zeros((1, *output.shape)) for name, output in shapes.items()}
        if phase.name == "unicon_ha":  # Its network gives projections in training only.
            outputs["projection"] = jax.numpy.zeros((1, len(views), 4))
        if phase.crops:
            crops = phase.crops(example)
            outputs["crops"] = {name: output[:, :1].repeat(len(crops), axis=1) for name, output in outputs.items()}
            labels |= {"crops": crops}
        labels = jax.tree.map(lambda label: jax.numpy.asarray(label)[None], labels)
        return views, phase.loss(outputs, labels, Moment(0.5, key))

    return describe_network(phase.network), phase.train, phase.in_fours, program(views_and_loss, IMAGE, KEY)


def describe_network(network):
    """A ResNet is given a grid whatever its stem, and reads it only under a strided one."""
    encoder = getattr(network, "encoder", network)
    return (
        repr(network).replace(f"grid = {encoder.grid}", "", 1)
        if "strided" not in getattr(encoder, "stem", "strided")
        else repr(network)
    )


@pytest.mark.parametrize("name", [name for name, entry in METHODS.items() if entry.trains])
def test_no_unused_setting_changes_a_method(name):
    def describe(plan):
        method = build_method(plan.method)
        return [describe_phase(phase) for phase in method.phases], program(method.extractor.views, KEY, IMAGE)

    small = {"network.width": 8, "network.depth": 1, "network.stages": 2, "score.detector": "own"}
    budget = "cpu" if name in ("unicon", "mgt", "upright") else "paper"
    plan = make_plan({"method.name": name, "budget": budget}, small)
    assert describe(with_every_unused_setting_changed(plan)) == describe(plan)


@pytest.mark.parametrize(
    "chosen", [{}, {"budget": "cpu"}, {"stage1.method": "supervised"}, {"method.mask_source": "pnda"}], ids=str
)
def test_no_unused_setting_changes_stages_one_and_two(chosen):
    def describe(estimation):
        learning = estimation.stage_one
        if estimation.source == "pnda":
            return describe_phase(pnda.sampler(learning).phases[0])
        is_supervised = estimation.pretraining == "supervised"
        phase = supervised.classifier(learning, 2) if is_supervised else pretraining.self_supervised_phase(learning)
        extractor = view_extractor(build_encoder(learning.network), estimation.stage_two, learning.augment)
        return describe_phase(phase), program(extractor.views, KEY, IMAGE)

    small = {"stage1.network.width": 8, "stage1.network.depth": 1, "stage1.network.stages": 1}
    plan = make_plan({"task": "transformations"}, chosen, small, {} if chosen else {"stage2.views": 2})
    assert describe(with_every_unused_setting_changed(plan).estimation) == describe(plan.estimation)


@pytest.mark.parametrize(
    ("spec", "flags", "key", "value"),
    [
        ("cifar10_rai", {}, "network.dropout", 0.3),
        ("cifar10_rai:cpu", {}, "network.dropout", 0.3),
        ("cifar10_rai", {}, "train.likelihood_weight", 1),
        ("cifar10_rai", {}, "score.angles", 24),
        ("cifar10_rai", {}, "patches.stride", 2),
        ("cifar10_rai", {"method.rotation_aware": False}, "stage1.train.epochs", 3),
        ("cifar10_rai", {"stage1.method": "pretrained"}, "stage1.train.epochs", 3),
        ("cifar10_rai", {"method.mask_source": "pnda"}, "stage2.pools", 16),
        ("cifar10_rai:cpu", {"method.name": "csi"}, "score.neighbours", 3),
        ("cifar10_groc", {}, "train.temperature", 0.1),
        ("cifar10_groc", {}, "augment.jitter", 0.1),
        ("cifar10_knn", {}, "train.steps", 5),
        ("cifar10_knn", {}, "system.precision", "bfloat16"),
        ("cifar10_transformations", {}, "train.steps", 5),
        ("tiny_imagenet_probe", {}, "eval.viewpoints", "random"),
    ],
)
def test_a_setting_without_effect_is_named_and_changes_nothing(spec, flags, key, value):
    (_, plain), (_, with_it) = configure(spec, flags), configure(spec, flags | {key: value})
    assert list(with_it.ignored) == [key] and with_it.settings == plain.settings


def test_print_config_gives_each_key_s_value_and_layer_without_a_backend_or_data(tmp_path):
    flags = ["--config=cifar10_rai:cpu", "--print-config", "--config.train.steps=7", "--config.data.dir=nowhere"]
    no_backend = os.environ | {"JAX_PLATFORMS": "absent"}
    command = [sys.executable, "-m", "rotax.main", *flags]
    result = subprocess.run(command, cwd=tmp_path, env=no_backend, capture_output=True, text=True)
    lines = {line.split()[0]: line.split(maxsplit=2)[1:] for line in result.stdout.splitlines()}
    assert list(lines) == list(KEYS) and not any(tmp_path.iterdir())
    assert lines["train.steps"] == ["7", "flag"] and lines["method.name"] == ["unicon", "config file"]
    assert lines["network.name"] == ["equivariant", "unicon cpu"] and lines["augment.flip"] == ["True", "default"]
    assert lines["augment.tilt"] == ["0.0", "default (unused)"]


def test_the_command_sweeps_and_scales(tmp_path):
    flags = ["--config=cifar10_rai:cpu", "--print-config", "--sweep", "train.steps=40,80", "--scale", "0.25"]
    printed = subprocess.check_output([sys.executable, "-m", "rotax.main", *flags], cwd=tmp_path, text=True)
    assert [line.split()[1] for line in printed.splitlines() if line.startswith("train.steps ")] == ["10", "20"]

"""The short recipe's views and loss, each against its formula written with loops."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

from rotax.config.planning import make_plan
from rotax.methods import rotated_views, short_recipe, unicon
from rotax.methods.registry import build_method
from rotax.networks.encoders import build_encoder
from rotax.training.phase import Example, Examples, Moment
from rotax.training.step import batch_metrics, initial_state
from rotax.transforms.negatives import NEGATIVES
from rotax.transforms.sets import ROTATIONS, SETS
from tests.pictures import landscapes

MASK = np.array([[True, False, True, False], [True, False, False, False], [True, True, True, True]])
LABELS = {"preserving": MASK, "negative_kind": np.array([2, 1, 4]), "counts_as_negative": np.array([True, False, True])}
WEIGHTS = {"contrast_weight": 0.1, "rotation_weight": 2.0, "crop_weight": 0.3, "negative_weight": 0.7}
WEIGHTS |= {"instance_weight": 0.6}
SETTINGS = make_plan({"method.name": "unicon", "budget": "cpu"}, {f"train.{k}": v for k, v in WEIGHTS.items()}).method


def contrast(projections, is_positive):
    """Views are (image, place), and a place's rotation is its remainder by four."""
    views = list(np.ndindex(projections.shape[:2]))
    units = projections / np.linalg.norm(projections, axis=2, keepdims=True)
    terms = []
    for anchor in views:
        logits = {other: units[anchor] @ units[other] / 0.2 for other in views if other != anchor}
        positives = [logit for other, logit in logits.items() if is_positive(anchor, other)]
        terms.append(logsumexp(list(logits.values())) - np.mean(positives))
    return np.mean(terms)


def preserves(view):
    return MASK[view[0], view[1] % 4]


def same_instance(a, b):
    return a[0] == b[0] and (a[1] % 4 == b[1] % 4 or (preserves(a) and preserves(b)))


def inliers_together(a, b):
    return preserves(b) if preserves(a) else same_instance(a, b)


def random_outputs(rng):
    def heads(views):
        widths = {"projection": 5, "instance": 5, "rotation": 4, "negative": 6}
        return {name: rng.standard_normal((3, views, width), np.float32) for name, width in widths.items()}

    return heads(8) | {"crops": heads(16)}


@pytest.mark.parametrize(
    ("groups", "is_positive", "contrast_crops", "mask_head"),
    [
        (unicon.groups, inliers_together, 4, True),
        (unicon.groups, inliers_together, 1, False),
        (rotated_views.instance_groups, same_instance, 4, True),
    ],
)
def test_the_loss(rng, groups, is_positive, contrast_crops, mask_head):
    def rotation_error(logits):
        views = [view for view in np.ndindex(logits.shape[:2]) if not (mask_head and view[1] % 4 and preserves(view))]
        return np.mean([-log_softmax(logits[view])[view[1] % 4] for view in views])

    whole = random_outputs(rng)
    crops = whole["crops"]
    settings = dataclasses.replace(SETTINGS.loss, contrast_crops=contrast_crops, mask_head=mask_head)
    loss = functools.partial(short_recipe.loss, settings=settings, groups=groups)
    ours = jax.jit(loss)(whole, LABELS, Moment(0.0, None))["loss"]

    own = contrast(np.hstack([whole["projection"][:, :4], crops["projection"][:, : 4 * contrast_crops]]), is_positive)
    instance = contrast(np.hstack([whole["instance"][:, :4], crops["instance"]]), same_instance)
    log_p = log_softmax(whole["negative"], axis=2)
    negative = -(log_p[:, 0, 0].sum() + log_p[0, 4, 2] + log_p[2, 4, 4]) / 6
    expected = 0.1 * own + 2 * rotation_error(whole["rotation"][:, :4])
    expected += 0.3 * (0.6 * instance + 2 * rotation_error(crops["rotation"])) + 0.7 * negative
    assert ours == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("method", ["unicon", "csi"])
def test_no_term_pushes_a_preserving_view_away(rng, method):
    """Every rotation preserves the last image, and its negative is still normal.

    If all its views have one set of outputs, no term may move the turned ones from the upright one.
    """
    plan = make_plan({"method.name": method, "budget": "cpu"}, {"train.instance_weight": 1})
    (phase,) = build_method(plan.method).phases
    outputs = random_outputs(rng)
    for views in (outputs, outputs["crops"]):
        for head in ("projection", "instance"):
            views[head][2] = outputs[head][2, 0]

    @jax.jit
    def gradients(preserving, counts):
        labels = LABELS | {"preserving": preserving, "counts_as_negative": counts}
        return jax.grad(lambda outputs: phase.loss(outputs, labels, Moment(0.0, None))["loss"])(outputs)

    def pushes(of_outputs):
        of_views = [jax.tree.map(lambda each: np.asarray(each)[2], it) for it in (of_outputs, of_outputs["crops"])]
        apart = [views[head][1:4] - views[head][:1] for views in of_views for head in ("projection", "instance")]
        named = [views["rotation"][1:4] for views in of_views] + [of_views[0]["negative"][4]]
        return np.array([np.abs(push).max() for push in apart + named])

    assert pushes(gradients(MASK, np.zeros(3, bool))).max() < 1e-6
    without_mask = pushes(gradients(np.tile(np.arange(4) == 0, (3, 1)), np.ones(3, bool)))
    assert without_mask[-3:].min() > 1e-4 and (method == "csi" or without_mask[0] > 1e-4)


@pytest.mark.parametrize(("method", "own_shift_weight"), [("unicon", 0), ("csi", 1)])
@pytest.mark.parametrize("budget", ["cpu", "fast"])
def test_no_term_outweighs_the_method_s_own(method, own_shift_weight, budget):
    """CSI's own loss includes the rotation's cross-entropy on whole views."""
    (phase,) = build_method(make_plan({"method.name": method, "budget": budget}).method).phases
    loss = phase.loss.keywords["settings"]
    assert (loss.objective, loss.contrast_weight, loss.contrast_crops) == ("crops", 1, short_recipe.CROPS)
    added_shift_weight = loss.rotation_weight * (1 + loss.crop_weight) - own_shift_weight
    assert loss.rotation_weight >= own_shift_weight
    assert max(added_shift_weight, loss.crop_weight, loss.instance_weight, loss.negative_weight) <= 1


def test_the_crops_share_the_whole_view_s_flip_and_the_negative_its_label():
    image = np.broadcast_to(np.linspace(0.1, 0.6, 16, dtype=np.float32)[None, :, None], (16, 16, 3))
    negatives = np.stack([np.full((16, 16, 3), level, np.uint8) for level in (20, 200)])
    only_90, counts = np.array([True, True, False, False]), np.array([True, False])

    def draw(key):
        example = Example(image, jax.numpy.asarray(only_90), 0, key, key, *map(jax.numpy.asarray, (negatives, counts)))
        whole = short_recipe.views(example, SETTINGS.augment, ROTATIONS)
        return *whole, short_recipe.crops(example, SETTINGS, ROTATIONS)

    views, labels, crops = jax.device_get(jax.jit(jax.vmap(draw))(jax.random.split(jax.random.key(0), 24)))
    is_flipped = views[:, 0, 0, 0, 0] > views[:, 0, 0, -1, 0]
    assert 0 < is_flipped.sum() < 24 and crops.shape == (24, 16, 8, 8, 3)
    assert ((crops[:, ::4, 0, 0, 0] > crops[:, ::4, 0, -1, 0]) == is_flipped[:, None]).all()
    assert (labels["preserving"][:, 3] == is_flipped).all()
    is_first_negative = views[:, 4].mean(axis=(1, 2, 3)) < 0.4
    assert (is_first_negative == (labels["negative_kind"] == 1)).all()
    assert (is_first_negative == labels["counts_as_negative"]).all()


@pytest.mark.parametrize("name", SETS)
def test_a_mirrored_copy_reads_the_mask_of_any_set_in_the_right_order(rng, name):
    images, transformations = rng.random((1, 8, 8, 3)), SETS[name]
    of_image, of_mirror = (np.stack(list(transformations.each(each))) for each in (images, images[:, :, ::-1]))
    np.testing.assert_array_equal(of_mirror, of_image[transformations.order_after_mirror()][:, :, :, ::-1])


def test_each_negative_is_what_its_name_says_whatever_other_images_there_are():
    images = landscapes(6, side=16) // 2 + 64
    same, recoloured, inverted, warped, tilted = NEGATIVES.each(images)
    assert (np.sort(recoloured) == np.sort(same)).all() and (recoloured != same).any(axis=(1, 2, 3)).all()
    luminance = np.array([0.299, 0.587, 0.114])
    np.testing.assert_allclose(inverted @ luminance, 255 - images @ luminance, atol=1)
    for moved in (warped, tilted):
        assert (moved != images).any(
            axis=(1, 2, 3)
        ).all() and images.min() <= moved.min() <= moved.max() <= images.max()
    np.testing.assert_array_equal(list(NEGATIVES.each(images[4:]))[3], warped[4:])


@pytest.mark.parametrize("network", ["vit", "resnet", "wide_resnet"])
def test_any_encoder_takes_the_crops(network):
    (phase,) = build_method(make_plan({"budget": "cpu", "network.name": network}).method).phases
    images = landscapes(2)
    rows = Examples.of(images)._replace(negatives=images[:, None], counts_as_negative=np.ones((2, 1), bool))

    def loss():
        variables = initial_state(phase, rows, np.uint32(0)).variables
        return batch_metrics(phase, variables, rows, jax.random.split(jax.random.key(0), 4), np.float32(0))[0]["loss"]

    assert jax.eval_shape(loss).shape == ()


@pytest.mark.parametrize("method", ["unicon", "csi"])
def test_images_of_twice_the_side_keep_their_size_and_end_in_the_same_map(method):
    def last_maps(name, side):
        plan = make_plan({"budget": "cpu", "data.name": name, "method.name": method, "method.rotation_aware": True})
        networks = (plan.method.network, plan.estimation.stage_one.network)
        assert not any(network.grid for network in networks)
        key, images = jax.random.key(0), np.zeros((1, side, side, 3), np.float32)
        outputs = (jax.eval_shape(build_encoder(each).init_with_output, key, images)[0] for each in networks)
        return [each["last_map"].shape for each in outputs]

    assert last_maps("cats_vs_dogs", 64) == last_maps("cifar10", 32)


@pytest.mark.parametrize("method", ["groc_ip", "groc_cl", "mgt"])
@pytest.mark.parametrize(("budget", "tilt"), [("cpu", 45), ("fast", 45), ("paper", 0)])
def test_a_short_run_meets_house_numbers_between_the_quarter_turns(method, budget, tilt):
    assert make_plan({"method.name": method, "budget": budget, "data.name": "svhn"}).method.augment.tilt == tilt

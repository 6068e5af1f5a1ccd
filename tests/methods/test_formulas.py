"""Each loss and score against its formula, written with loops."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from scipy.stats import entropy, multivariate_normal

from rotax.config.planning import make_plan
from rotax.methods import (
    csi,
    cutpaste,
    denoising,
    droc,
    dsvdd,
    geom,
    goad,
    groc,
    idecode,
    mgt,
    pnda,
    pretraining,
    rotated_views,
    rotnet,
    simclr,
    simclr_anchor,
    unicon,
    unicon_ha,
    upright,
)
from rotax.methods.losses import paired_contrast
from rotax.methods.method import LossSettings
from rotax.methods.registry import build_method
from rotax.training.phase import Example, Moment
from rotax.transforms.sets import anchors

TAU, ANCHORS = 0.5, anchors(True)
HEADS = (slice(0, 3), slice(3, 6), slice(6, 10))
EMPTY = np.tile([True, False, False, False], (3, 2))
MASK = np.tile([[True, False, True, False], [True, False, False, False], [True, True, True, True]], 2)


@pytest.fixture
def normal(rng):
    return lambda *shape: rng.standard_normal(shape, np.float32)


def close(ours, expected):
    np.testing.assert_allclose(ours, expected, rtol=2e-4, atol=2e-5)


def loss_of(function, outputs, labels=None, progress=0.0, **settings):
    return jax.jit(functools.partial(function, **settings))(outputs, labels, Moment(progress, None))["loss"]


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def log_q(z, a, b):
    others = sum(np.exp(cosine(z[a], z[c]) / TAU) for c in np.ndindex(z.shape[:2]) if c != a)
    return cosine(z[a], z[b]) / TAU - np.log(others)


def contrast(z, is_positive, is_anchor=lambda a: True):
    views = list(np.ndindex(z.shape[:2]))
    return np.mean(
        [-np.mean([log_q(z, a, b) for b in views if b != a and is_positive(a, b)]) for a in views if is_anchor(a)]
    )


def ce(logits, labels):
    return np.mean([-log_softmax(logits[at])[labels[at]] for at in np.ndindex(labels.shape)])


def is_pair(a, b):
    return a[0] == b[0] and a[1] % 4 == b[1] % 4


def triplet(z):
    distance = lambda i, t, s: ((z[i, t] - z[:, s].mean(axis=0)) ** 2).sum()  # noqa: E731
    others = lambda i, t: min(distance(i, t, s) for s in range(z.shape[1]) if s != t)  # noqa: E731
    return np.mean([max(0, distance(i, t, t) + 0.1 - others(i, t)) for i, t in np.ndindex(z.shape[:2])])


def test_simclr(normal):
    z, bank = normal(4, 2, 5), normal(6, 5)
    close(paired_contrast(z, TAU), contrast(z, lambda a, b: a[0] == b[0]))
    scorer = build_method(make_plan({"method.name": "simclr"}).method).scorer
    expected = [max(cosine(query, row) for row in bank) * np.linalg.norm(query) for query in z[:, 0]]
    close(simclr.norm_score(scorer.fit({"projection": bank}), {"projection": z[:, 0]}), expected)


def test_under_an_empty_mask_csi_and_unicon_are_their_baselines(normal):
    outputs, rotations = {"projection": normal(3, 8, 5), "rotation": normal(3, 8, 4)}, np.tile(np.arange(4), (3, 2))
    z = outputs["projection"]
    close(
        loss_of(csi.loss, outputs, {"preserving": EMPTY}, temperature=TAU),
        contrast(z, is_pair) + ce(outputs["rotation"], rotations),
    )
    baseline = contrast(z, lambda a, b: b[1] % 4 == 0 if a[1] % 4 == 0 else is_pair(a, b))
    close(loss_of(unicon.loss, outputs, {"preserving": EMPTY}, temperature=TAU), baseline)


def test_masked_csi_and_unicon(normal):
    outputs, rotations = {"projection": normal(3, 8, 5), "rotation": normal(3, 8, 4)}, np.tile(np.arange(4), (3, 2))
    z, predicted = outputs["projection"], ~MASK | (rotations == 0)
    expected = contrast(z, lambda a, b: is_pair(a, b) or (a[0] == b[0] and MASK[a] and MASK[b]))
    close(
        loss_of(csi.loss, outputs, {"preserving": MASK}, temperature=TAU),
        expected + ce(outputs["rotation"][predicted], rotations[predicted]),
    )
    expected = contrast(z, lambda a, b: MASK[b] if MASK[a] else is_pair(a, b))
    close(loss_of(unicon.loss, outputs, {"preserving": MASK}, temperature=TAU), expected)


def test_a_view_whose_other_copy_is_an_inlier_is_only_a_negative(normal):
    mask = np.array([[1, 1, 0, 0, 1, 0, 0, 1], [1, 0, 0, 0, 1, 0, 0, 0]], bool)
    z, alone = normal(2, 8, 5), [(0, 3), (0, 5)]
    expected = contrast(z, lambda a, b: mask[b] if mask[a] else is_pair(a, b), lambda a: a not in alone) * 14 / 16
    close(loss_of(unicon.loss, {"projection": z}, {"preserving": mask}, temperature=TAU), expected)
    soft_terms = unicon_ha.soft_terms(z, mask, TAU).reshape(2, 8)
    assert [tuple(view) for view in np.argwhere(soft_terms == 0)] == alone
    assert np.isfinite(jax.grad(lambda z: unicon_ha.soft_terms(z, mask, TAU).sum())(z)).all()


def test_the_short_recipes_losses(normal):
    z, logits, rotations = normal(3, 8, 5), normal(3, 8, 4), np.tile(np.arange(4), (3, 2))
    outputs, labels = {"projection": z, "rotation": logits, "logits": logits}, {"preserving": MASK}
    settings = {"settings": LossSettings(temperature=TAU, contrast_weight=0.1, rotation_weight=2.0)}
    predicted = ~MASK | (rotations == 0)
    masked_error = ce(logits[predicted], rotations[predicted])
    close(loss_of(upright.loss, outputs, labels), masked_error)
    inliers_together = contrast(z, lambda a, b: MASK[b] if MASK[a] else is_pair(a, b))
    expected = 0.1 * inliers_together + 2 * ce(logits, rotations)
    close(loss_of(unicon.loss_with_rotation_head, outputs, labels, **settings), expected)
    upright_pairs = contrast(z[:, [0, 4]], lambda a, b: a[0] == b[0])
    close(loss_of(pretraining.loss, outputs, labels, **settings), 0.1 * upright_pairs + 2 * ce(logits, rotations))


@pytest.mark.parametrize("before_rotation", [False, True])
def test_views_flip_before_rotating_and_read_the_mask_accordingly(rng, before_rotation):
    image = rng.random((8, 8, 3), np.float32)
    unchanged = {"augment.min_area": 1, "augment.jitter": 0, "augment.grey": 0}
    plain = make_plan(unchanged, {"augment.before_rotation": before_rotation}).method.augment
    only_90 = jnp.array([True, True, False, False])
    draw = jax.jit(jax.vmap(lambda key: rotated_views.rotated_pairs(Example(image, only_90, 0, key, key), plain)))
    views, labels = jax.device_get(draw(jax.random.split(jax.random.key(0), 40)))
    seen = set()
    for copies, preserving in zip(views.reshape(40, 2, 4, 8, 8, 3), labels["preserving"], strict=True):
        flips = tuple(not np.allclose(copy[0], image) for copy in copies)
        for flipped, copy in zip(flips, copies, strict=True):
            close(copy, [np.rot90(image[:, ::-1] if flipped else image, k) for k in range(4)])
        assert list(preserving) == [status for flipped in flips for status in (True, not flipped, False, flipped)]
        seen.add(flips)
    assert len(seen) == 4


def test_csi_s_score(normal):
    train, test = ({"projection": normal(n, 4, 5), "rotation": normal(n, 4, 4) + 2} for n in (6, 2))

    def term(i, k):
        z, bank = test["projection"][i, k], train["projection"][:, k]
        similarity = max(cosine(z, row) for row in bank) * np.linalg.norm(z) / np.linalg.norm(bank, axis=1).mean()
        return similarity + test["rotation"][i, k, k] / train["rotation"][:, k, k].mean()

    close(csi.score(csi.fit(train), test), [np.mean([term(i, k) for k in range(4)]) for i in range(2)])


def test_an_ensemble_averages_raw_outputs_by_rotation(normal):
    outputs = normal(2, 5 * 4, 3)
    extractor = build_method(make_plan({"method.name": "unicon"}).method).extractor
    expected = np.stack([outputs[:, rotation::4].mean(axis=1) for rotation in range(4)], axis=1)
    close(extractor.features({"features": outputs})["features"], expected)


def test_unicon_ha(normal):
    z = normal(3, 2, 8, 5)
    top, inliers = z[:, 0], [a for a in np.ndindex(3, 8) if MASK[a]]
    closeness = {a: sum(np.exp(cosine(top[a], top[b]) / 0.5) for b in inliers if b != a) for a in inliers}
    w = {a: value / sum(closeness.values()) for a, value in closeness.items()}

    def term(a):
        if not MASK[a]:
            return -log_q(top, a, (a[0], (a[1] + 4) % 8))
        others = [b for b in inliers if b != a]
        return -len(inliers) * w[a] * sum(w[b] * log_q(top, a, b) for b in others) / sum(w[b] for b in others)

    lower = contrast(z[:, 1], lambda a, b: MASK[b] if MASK[a] else is_pair(a, b))
    ours = loss_of(
        unicon_ha.loss, {"projection": z.reshape(3, 16, 5)}, {"preserving": np.stack([MASK] * 2, 1)}, temperature=TAU
    )
    close(ours, (np.mean([term(a) for a in np.ndindex(3, 8)]) + lower) / 4)


def test_mgt_and_groc(normal):
    logits, factors = normal(2, 36, 10), np.stack([ANCHORS.labels] * 2)
    entropies = np.mean([ce(logits[..., head], factors[..., i]) for i, head in enumerate(HEADS)])
    close(loss_of(mgt.loss, {"logits": logits}, {"factors": factors}, transformations=ANCHORS), entropies)
    across, down, rotation = (ce(logits[..., head], factors[..., i]) for i, head in enumerate(HEADS))
    weighted = loss_of(mgt.loss, {"logits": logits}, {"factors": factors}, transformations=ANCHORS, shift_weight=0.3)
    close(weighted, (0.3 * across + 0.3 * down + rotation) / 1.6)
    truths = [
        sum(softmax(row[t, head])[ANCHORS.labels[t, i]] for t in range(36) for i, head in enumerate(HEADS))
        for row in logits
    ]
    close(mgt.score({}, {"logits": logits}, ANCHORS), truths)

    def similarity(view, anchor):
        return sum(view[head][label] for head, label in zip(HEADS, anchor, strict=True))

    best = [sum(max(similarity(view, anchor) for anchor in ANCHORS.labels) for view in row) for row in logits]
    close(groc.conformity(logits, ANCHORS), best)
    unbiased = normal(2, 36, 10)
    own = np.mean([similarity(unbiased[at], factors[at]) / 3 for at in np.ndindex(2, 36)])
    outputs = {"logits": np.stack([unbiased, logits], axis=2)}
    close(
        loss_of(groc.likelihood_loss, outputs, {"factors": factors}, transformations=ANCHORS, nu=0.3),
        entropies - 0.3 * own,
    )


def test_turned_crops_add_the_error_of_each_crop_s_rotation_to_mgt_s_loss(normal):
    chosen = {"method.name": "mgt", "budget": "cpu", "train.shift_weight": 1.0, "train.crop_weight": 0.7}
    (phase,) = build_method(make_plan(chosen).method).phases
    logits, factors = normal(2, 4, 10), np.stack([ANCHORS.labels[:4]] * 2)
    of_whole = np.mean([ce(logits[..., head], factors[..., i]) for i, head in enumerate(HEADS)])
    of_crops = normal(2, 16, 4)
    outputs = {"logits": logits, "crops": {"crop_rotation": of_crops}}
    expected = of_whole + 0.7 * ce(of_crops, np.tile(np.arange(4), (2, 4)))
    close(loss_of(phase.loss, outputs, {"factors": factors}), expected)


def test_groc_s_margin_is_the_mean_of_its_best_three_shifts(normal):
    def margin(view):
        across, down, rotation = (view[head].max() - view[head].mean() for head in HEADS)
        return 0.3 * across + 0.3 * down + rotation

    def by_shift(row):
        shifts = itertools.product(range(3), repeat=2)
        return [np.mean([margin(view) for view in row[(ANCHORS.labels[:, :2] == at).all(axis=1)]]) for at in shifts]

    logits = normal(2, 36, 10)
    expected = [np.mean(sorted(by_shift(row))[-3:]) for row in logits]
    close(groc.best_margin(logits, ANCHORS, 0.3), expected)
    close(groc.best_margin(logits + normal(2, 36, 1), ANCHORS, 0.3), expected)
    unshifted = normal(2, 4, 4)
    close(
        groc.best_margin(unshifted, anchors(False), 0.3), (unshifted.max(axis=2) - unshifted.mean(axis=2)).mean(axis=1)
    )


def test_groc_cl_s_similarity_is_a_gaussian_log_likelihood(normal):
    params, features = {"means": normal(3, 8), "scaled_log_sigma": normal(1, 3), "bias": normal(1, 3)}, normal(2, 8)
    variances = np.exp(params["scaled_log_sigma"][0] * 4 / 8) ** 2
    expected = np.array(
        [multivariate_normal(mean, var).logpdf(features) for mean, var in zip(params["means"], variances, strict=True)]
    ).T
    ours = groc.Gaussians((3,)).apply({"params": params}, features) - 4 * np.log(2 * np.pi)
    close(ours, np.stack([expected, expected + params["bias"]], axis=1))


@pytest.mark.parametrize("budget", ["cpu", "fast"])
def test_a_clear_rotation_leaves_the_likelihoods_of_groc_cl_s_shifts_alone(normal, budget):
    (phase,) = build_method(make_plan({"method.name": "groc_cl", "budget": budget}).method).phases
    gaussians, features = dict(phase.network.heads)["logits"], normal(2, 30)
    params = gaussians.init(jax.random.key(0), features)["params"]
    params["latent"] = {"kernel": np.eye(30, dtype=np.float32) / gaussians.gain, "bias": np.zeros(30, np.float32)}
    upright = np.concatenate([features[:, :20], np.tile(params["means"][6], (2, 1))], axis=1)

    unclear, clear = (gaussians.apply({"params": params}, it)[:, 0] for it in (features, upright))
    spaces = np.repeat(features.reshape(2, 3, 10), ANCHORS.sizes, axis=1)
    close(unclear, -((spaces - params["means"][None]) ** 2).sum(axis=-1) / 2)
    close(clear[:, :6], unclear[:, :6])
    assert np.all(clear[:, 6] > unclear[:, 6:].max(axis=1))


def test_geom_and_gt(normal):
    logits, alpha = normal(2, 6, 6), np.exp(normal(6, 6))
    close(geom.probability_score({}, {"logits": logits}), [sum(softmax(row[t])[t] for t in range(6)) for row in logits])
    expected = [np.mean([(alpha[t] - 1) @ log_softmax(row[t]) for t in range(6)]) for row in logits]
    close(geom.dirichlet_score({"alpha": alpha}, {"logits": logits}), expected)


@pytest.mark.parametrize(("method", "label"), [(geom, "transformation"), (rotnet, "rotation"), (cutpaste, "kind")])
def test_plain_classification(normal, rng, method, label):
    logits, labels = normal(2, 3, 4), rng.integers(4, size=(2, 3))
    close(loss_of(method.loss, {"logits": logits}, {label: labels}), ce(logits, labels))


def test_goad_and_idecode(normal):
    z, logits, labels, centres = normal(3, 4, 5), normal(3, 4, 4), np.tile(np.arange(4), (3, 1)), normal(4, 5)
    expected = ce(logits, labels) + 0.1 * triplet(z) + 10 * (z**2).mean()
    close(loss_of(goad.loss, {"features": z, "logits": logits}, {"transformation": labels}), expected)
    expected = [sum(log_softmax(-((row[t] - centres) ** 2).sum(axis=1))[t] for t in range(4)) for row in z]
    close(goad.score({"centres": centres}, {"features": z}), expected)
    close(
        loss_of(idecode.loss, {"hidden": z, "logits": logits}, {"rotation": labels}),
        ce(logits, labels) + 3 * triplet(z),
    )
    draws = normal(2, 3, 4, 4)
    close(
        idecode.score({}, {"logits": draws.reshape(2, 12, 4)}),
        [-sum(ce(draw, labels[0]) for draw in row) for row in draws],
    )


def test_droc_denoising_and_simclr_anchor(normal):
    z = normal(4, 2, 5)
    table = np.array([[cosine(first, second) / 0.2 for second in z[:, 1]] for first in z[:, 0]])
    close(loss_of(droc.loss, {"projection": z}, temperature=0.2), ce(table, np.arange(4)))
    close(loss_of(denoising.loss, {"rebuilt": z}, {"clean": z + 3}), 9)
    views = normal(2, 5, 3)
    close(
        simclr_anchor.score({}, {"projection": views}),
        [sum(cosine(row[0], other) for other in row[1:]) for row in views],
    )


def test_deep_svdd_measures_the_distance_to_its_centre_whatever_the_contrast(rng, normal):
    network, images = (
        build_method(make_plan({"method.name": "dsvdd", "budget": "smoke"}).method).extractor.network,
        rng.random((2, 8, 8, 3), np.float32),
    )
    variables = jax.jit(network.init)(jax.random.key(0), images) | {"constants": {"centre": (centre := normal(1, 128))}}
    outputs, fainter = (jax.jit(network.apply)(variables, pixels) for pixels in (images, 0.2 + images / 2))
    close(loss_of(dsvdd.loss, outputs), ((outputs["features"] - centre) ** 2).sum(axis=1).mean())
    close(fainter["features"], outputs["features"])


def test_pnda(normal):
    z, agnostic = normal(3, 4, 5), np.array([True, False, False])
    expected = contrast(z, lambda a, b: a[0] == b[0] and (b[1] < 2 or agnostic[a[0]]), lambda a: a[1] < 2)
    close(loss_of(pnda.contrastive_loss, {"projection": z}, {"agnostic": agnostic}, temperature=TAU), expected)

    logits, labels = 3 * normal(5, 4, 4), np.tile(np.arange(4), (5, 1))
    h, rho = entropy(softmax(logits, axis=2), axis=2), np.log(4) / 2
    confident = np.mean(
        [-log_softmax(logits[i, k])[k] * (h[i, k] < rho - 0.2) for i, k in itertools.product(range(5), range(4))]
    )
    sampler = functools.partial(
        loss_of, pnda.sampler_loss, {"logits": logits}, {"factors": labels[..., None]}, plain_share=0.2, weight=0.1
    )
    close(sampler(progress=0.1), ce(logits, labels))
    close(sampler(progress=0.6), confident - 0.1 * 0.5 * np.maximum(abs(h - rho), 0.2).mean())
    assert list(pnda.is_agnostic(np.stack([np.zeros((4, 4)), 9 * np.eye(4)]))) == [True, False]


def test_cutpaste_changes_one_rectangle(rng):
    image = rng.random((32, 32, 3), np.float32)
    changed = (
        np.abs(cutpaste.paste(jax.random.key(0), jnp.array(image), jnp.array([6.0, 10.0]), 0.0, 0.1) - image).max(
            axis=2
        )
        > 0
    )
    assert (changed.any(axis=1).sum(), changed.any(axis=0).sum(), changed.sum()) == (6, 10, 60)

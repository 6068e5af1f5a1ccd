import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp
from sklearn.covariance import LedoitWolf
from sklearn.svm import OneClassSVM

from rotax.config.planning import stored_plan
from rotax.methods.geom import fit_dirichlet
from rotax.scoring import conformal, neighbours, patch_maps
from rotax.scoring.cover import ABSENT, cover, needed_to_cover
from rotax.scoring.detectors import feature_scorer
from rotax.scoring.groups import group_folds, tight_clusters


def unit_vectors(rng, *shape):
    vectors = rng.standard_normal(shape, np.float32) + 0.5
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize("count", [1, 3])
def test_chunked_search_equals_unchunked(rng, monkeypatch, count):
    monkeypatch.setattr(neighbours, "BANK_BLOCK", 8)
    queries, bank, offsets = unit_vectors(rng, 9, 5), unit_vectors(rng, 21, 5), rng.standard_normal(21, np.float32)
    products = queries @ bank.T
    np.testing.assert_allclose(
        neighbours.nearest(queries, bank, count), np.sort(products)[:, -count:].mean(1), atol=1e-6
    )
    np.testing.assert_allclose(
        neighbours.log_sum_exp(queries, bank, offsets), logsumexp(products + offsets, 1), atol=1e-5
    )


def test_search_memory_does_not_grow_with_the_bank():
    def scratch_bytes(rows):
        shapes = (jax.ShapeDtypeStruct((size, 128), np.float32) for size in (64, rows))
        return (
            jax.jit(lambda q, b: neighbours.nearest(q, b, 2))
            .lower(*shapes)
            .compile()
            .memory_analysis()
            .temp_size_in_bytes
        )

    assert scratch_bytes(50_000) < 1.2 * scratch_bytes(5000) < 2**23


def naive_score(name, bank, queries):
    gamma = 10 / (bank.shape[1] * bank.var())
    if name == "knn":
        return np.sort(queries @ bank.T)[:, -2:].mean(axis=1)
    if name == "kde":
        return np.log(np.exp(2 * gamma * queries.astype(float) @ bank.T).sum(axis=1)) / gamma
    if name == "gaussian":
        return -LedoitWolf().fit(bank).mahalanobis(queries)
    return np.log(OneClassSVM(gamma=float(gamma)).fit(bank).score_samples(queries))


@pytest.mark.parametrize("name", ["knn", "kde", "gaussian", "ocsvm"])
def test_detectors_match_their_formulas_with_a_bank_for_each_view(rng, name):
    bank, queries = unit_vectors(rng, 60, 2, 4), unit_vectors(rng, 7, 2, 4)
    scorer = feature_scorer(stored_plan({"score.detector": name, "score.neighbours": 2}).method.score, "knn")
    expected = np.mean([naive_score(name, bank[:, view], queries[:, view]) for view in range(2)], axis=0)
    np.testing.assert_allclose(
        scorer.score(scorer.fit({"features": 2 * bank}), {"features": 3 * queries}), expected, rtol=2e-3, atol=2e-3
    )


def test_the_dirichlet_fit_recovers_alpha(rng):
    alpha = np.array([[5.0, 1.0, 0.3], [0.5, 2.0, 2.0]])
    samples = np.stack([rng.dirichlet(row, 5000) for row in alpha], axis=1)
    np.testing.assert_allclose(fit_dirichlet(np.log(samples)), alpha, rtol=0.06)


@pytest.mark.parametrize(("count", "rate"), [(19, 0.05), (50, 0.05), (99, 0.01), (29, 0.1)])
def test_the_threshold_agrees_with_the_p_values_and_keeps_the_rate(rng, count, rate):
    assert conformal.images_needed(rate) <= count
    rates = []
    for _ in range(500):
        calibration, fresh = np.sort(rng.integers(1000, size=count)), rng.integers(1000, size=200)
        p_values = conformal.p_values(calibration, fresh)
        np.testing.assert_allclose(p_values, (1 + (calibration <= fresh[:, None]).sum(axis=1)) / (count + 1))
        np.testing.assert_array_equal(p_values <= rate, fresh < conformal.threshold(calibration, rate))
        rates.append((p_values <= rate).mean())
    assert 0.6 * rate < np.mean(rates) < 1.1 * rate


def test_five_per_cent_needs_nineteen_images():
    assert conformal.images_needed(0.05) == 19


def test_tight_clusters_have_a_gap_round_them_and_a_continuum_has_none(rng):
    centres = rng.standard_normal((30, 1, 16))
    burst, pair = centres[:1] + 0.01 * rng.standard_normal((9, 1, 16)), centres[1:2] + 0.01
    groups = tight_clusters(np.concatenate([centres, burst, pair]), largest=12)
    assert len(set(groups[:30])) == 30 and list(groups[30:]) == [groups[0]] * 9 + [groups[1]]
    folds = group_folds(groups, 5, 0)
    assert (np.sum(folds, axis=0) == 1).all() and all((fold[30:39] == fold[0]).all() for fold in folds)
    assert tight_clusters(np.arange(50.0).reshape(50, 1, 1), largest=12).max() == 49


def test_the_bank_keeps_a_rare_patch_that_a_random_draw_would_lose(rng):
    patches = np.eye(8)[0] + 0.05 * rng.standard_normal((20, 100, 8))
    patches[7, 42], patches[15, 3] = np.eye(8)[1], np.eye(8)[2]
    patches /= np.linalg.norm(patches, axis=-1, keepdims=True)
    bank, owners, _ = cover(patches, np.full((20, 1), 3), np.empty((0, 8)), np.empty((0, 1)))
    assert len(bank) == 60 and (patches @ bank.T).max(axis=-1).min() > 0.9
    assert all((patches[owner] @ row).max() > 0.999 for row, owner in zip(bank, owners, strict=True))


def test_banks_that_are_grown_together_are_those_that_each_would_be_alone(rng, monkeypatch):
    monkeypatch.setattr("rotax.scoring.cover.BLOCK", 16)
    patches, adds_to = unit_vectors(rng, 12, 30, 6), np.arange(12)[:, None] % 3 != np.arange(3)
    together = cover(patches, 5 * adds_to, np.empty((0, 6)), np.empty((0, 3)))
    for bank in range(3):
        alone = cover(patches[adds_to[:, bank]], np.full((8, 1), 5), np.empty((0, 6)), np.empty((0, 1)))
        np.testing.assert_array_equal(together.vectors[together.ranks[:, bank] != ABSENT], alone.vectors)


def test_a_bank_gains_only_the_patches_that_it_needs(rng):
    bank = np.eye(8, dtype=np.float32)[:4]
    assert needed_to_cover(np.eye(8)[[0, 5, 5, 1, 6]], bank, 0.9).tolist() == [1, 4]


def test_patches_and_their_map_lie_where_they_were_cut(rng):
    images = rng.random((2, 16, 16, 3), np.float32)
    np.testing.assert_array_equal(patch_maps.grid_patches(images, 8, 4)[1, 2, 1], images[1, 8:, 4:12])
    maps = np.zeros((1, 3, 3), np.float32)
    maps[0, 2, 0] = 1
    positions = (np.arange(16) + 0.5) / 16
    pixels = patch_maps.to_pixels(maps, positions, positions, 0.5)[0]
    assert pixels[12, 3] > 0.5 > 0.05 > pixels[3, 12]
    np.testing.assert_allclose(patch_maps.to_pixels(np.ones((1, 3, 3)), positions, positions[:9]), 1, rtol=1e-5)
    assert patch_maps.image_score(jnp.arange(400.0).reshape(1, 20, 20)) == 1.5

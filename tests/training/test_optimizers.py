import jax.numpy as jnp
import numpy as np
import pytest

from rotax.config.planning import make_plan
from rotax.training.optimizers import build_optimizer, learning_rate


def lars_direction(g, w, decay):
    trust = 0.001 * np.linalg.norm(w) / (np.linalg.norm(g) + decay * np.linalg.norm(w) + 1e-8) if w.any() else 1
    return trust * (g + decay * w)


@pytest.mark.parametrize(("name", "direction"), [("lars", lars_direction), ("sgd", lambda g, w, decay: g + decay * w)])
@pytest.mark.parametrize("scale", [0, 1])
def test_updates_match_the_formula(rng, name, direction, scale):
    optimizer = build_optimizer(make_plan({"train.optimizer": name, "train.weight_decay": 0.1}).method.train)
    weights, momentum = scale * rng.standard_normal((3, 2), np.float32), 0
    state = optimizer.init(weights)
    for gradient in rng.standard_normal((3, 3, 2), np.float32):
        momentum = 0.9 * momentum + direction(gradient, weights, 0.1)
        update, state = optimizer.update(gradient, state, weights)
        np.testing.assert_allclose(update, -momentum, rtol=1e-4)
        weights = weights - 0.3 * momentum


def test_normalised_muon_resets_a_kernel_s_norm_and_steps_along_its_orthogonalised_momentum(rng):
    train = make_plan({"method.name": "upright", "budget": "cpu"}).method.train
    optimizer, momentum = build_optimizer(train), 0
    params = {"kernel": 3 * rng.standard_normal((3, 3, 2, 4), np.float32), "bias": np.ones(4, np.float32)}
    params["wider"] = rng.standard_normal((1, 1, 3, 7), np.float32)  # The first kernel is padded to its width.
    state = optimizer.init(params)
    for gradient in rng.standard_normal((2, 3, 3, 2, 4), np.float32):
        momentum = 0.8 * momentum + gradient
        left, values, right = np.linalg.svd((gradient + 0.8 * momentum).reshape(18, 4), full_matrices=False)
        values /= np.linalg.norm(values)
        for _ in range(3):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        normalised = 2 * params["kernel"] / np.linalg.norm(params["kernel"])
        expected = normalised - 0.2 * ((left * values) @ right).reshape(gradient.shape)
        gradients = params | {"kernel": gradient, "bias": np.full(4, 7, np.float32)}
        updates, state = optimizer.update(gradients, state, params)
        params = {name: np.asarray(params[name] + train.learning_rate * updates[name]) for name in params}
        np.testing.assert_allclose(params["kernel"], expected, atol=1e-5)
    np.testing.assert_allclose(params["bias"], 1 - 2 * 0.004, rtol=1e-5)


@pytest.mark.parametrize("epoch", [0, 5, 10, 400, 1000])
def test_csi_s_rate_follows_its_published_schedule(epoch):
    expected = 0.1 + 0.09 * epoch if epoch <= 10 else 0.5 * (1 + np.cos(np.pi * (epoch - 10) / 1000))
    assert learning_rate(make_plan({"method.name": "csi"}).method.train, jnp.float32(epoch / 1000)) == pytest.approx(
        expected, rel=1e-3
    )

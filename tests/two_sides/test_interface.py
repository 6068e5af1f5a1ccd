import jax
import numpy as np
import pytest
from sklearn.base import clone

import rotax
from rotax import two_sides
from rotax.config.planning import make_plan
from rotax.errors import UserError
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import with_heads
from rotax.training import loop
from rotax.transforms.sets import ROTATIONS
from rotax.two_sides.encoders import NetworkEncoder
from tests.manual import examples
from tests.pictures import landscapes, write_folder

TURNS = np.arange(64) % 4 * (np.arange(64) < 8)
IMAGES = np.stack([np.rot90(image, turns) for image, turns in zip(landscapes(64, side=8), TURNS, strict=True)])
SHORT = {"stage2.views": 0, "stage2.min_steps": 200}


def pixels(batch):
    return batch[:, ::2, ::2].reshape(len(batch), -1)


@pytest.fixture(scope="module")
def encoder():
    return two_sides.pretrain(IMAGES, budget="smoke", image_size=8, overrides=SHORT)


def test_the_two_stages_find_the_turned_images_and_an_unreadable_file_keeps_its_row(encoder, tmp_path):
    (write_folder(tmp_path, IMAGES) / "064.png").write_bytes(b"")
    estimate = two_sides.estimate(encoder, tmp_path)
    assert (estimate.probabilities[:64].argmax(axis=1) == -TURNS % 4).mean() > 0.9
    assert (estimate.agnostic[:64] == (TURNS > 0)).mean() > 0.9
    assert np.isnan(estimate.probabilities[64]).all() and list(estimate.preserving[64]) == [True, False, False, False]
    np.testing.assert_allclose(encoder(tmp_path)[:64], encoder(IMAGES), atol=1e-6)


def test_one_equivariant_pass_gives_the_table_of_four():
    plan = make_plan({"task": "transformations", "budget": "cpu"}, {"stage1.network.width": 8})
    network = with_heads(build_encoder(plan.estimation.stage_one.network))
    shapes, rng = jax.eval_shape(network.init, jax.random.key(0), IMAGES[:1]), np.random.default_rng(0)
    variables = jax.tree.map(lambda it: (rng.normal(it.ndim == 1, 0.1, it.shape)).astype(it.dtype), shapes)
    encoder = NetworkEncoder(plan.estimation, 16, None, network, variables, seed=0)
    one_by_one = two_sides.Encoder.table(encoder, ROTATIONS, IMAGES[:6])
    np.testing.assert_allclose(encoder.table(ROTATIONS, IMAGES[:6]), one_by_one, atol=5e-4)
    assert np.ptp(one_by_one, axis=1).max() > 0.05


def test_the_stages_called_from_python_are_those_of_an_experiment(tmp_path, capsys):
    write_folder(tmp_path / "train" / "fields", IMAGES[:32])
    write_folder(tmp_path / "test" / "fields", IMAGES[32:62])
    write_folder(tmp_path / "test" / "other", IMAGES[62:])
    settings = {"data.name": "folder", "data.dir": tmp_path, "data.image_size": 8} | SHORT
    (run,) = rotax.run_experiment("cifar10_transformations:smoke", tmp_path / "work", settings)
    capsys.readouterr()
    stored = two_sides.pretrain(IMAGES[:32], "smoke", image_size=8, workdir=tmp_path / "work", overrides=SHORT)
    assert "steps" not in capsys.readouterr().err
    table = np.genfromtxt(tmp_path / "work" / run["dir"] / "transformations.csv", delimiter=",", skip_header=1)
    np.testing.assert_allclose(two_sides.estimate(stored, IMAGES[:32]).probabilities, table[:32, 3:7], atol=1e-6)


def test_a_given_mask_reaches_training_with_its_own_images_and_no_stage_runs_before(tmp_path, monkeypatch):
    images, trained = landscapes(40, side=8), []
    (write_folder(tmp_path, images) / "005.png").write_bytes(b"")
    mask = (np.random.default_rng(0).random((40, 4)) < 0.5) | (np.arange(4) == 0)
    monkeypatch.setattr(loop, "train", lambda *task, train=loop.train: trained.append(task[:2]) or train(*task))
    rotax.Detector(method="csi", budget="smoke", image_size=8).fit(tmp_path, preserving=mask.astype(int).tolist())
    ((phase, seen),) = trained
    rows = [int((images == image).all(axis=(1, 2, 3)).argmax()) for image in seen.inputs]
    assert phase.name == "csi" and len(rows) == 20 and (seen.preserving == mask[rows]).all()


@pytest.mark.parametrize(
    ("method", "mask", "message"),
    [
        ("csi", np.ones((63, 4), bool), r"shape \(64, 4\)"),
        ("csi", np.ones(64, bool), r"has shape \(64,\)"),
        ("csi", [[True], [True, False]], "differ in length"),
        ("csi", np.full((64, 4), 0.25), "not its .probabilities"),
        ("csi", np.eye(64, 4, dtype=bool), "in row 1 it is not"),
        ("knn", np.ones((64, 4), bool), "knn has no loss that could use preserving"),
    ],
)
def test_a_bad_mask_is_refused(method, mask, message):
    with pytest.raises(UserError, match=message):
        rotax.Detector(method=method).fit(IMAGES, preserving=mask)


def test_the_manual_s_own_encoder_and_transformations():
    upright = landscapes(64, side=16)
    names = {"two_sides": two_sides, "images": np.concatenate([upright[:6, ::-1], upright[6:]])}
    exec(examples("python.md")[1], names)
    assert list(np.flatnonzero(names["estimate"].preserving[:, 1])) == list(range(6))
    assert not names["estimate"].preserving[6:, 2].any()


@pytest.mark.slow
def test_the_transformation_estimator_takes_functions_and_stage_one_s_encoder(encoder):
    turns = [lambda image, quarters=quarters: np.rot90(image, quarters) for quarters in range(4)]
    own, named = (clone(rotax.TransformationEstimator(it, encoder=pixels)).fit(IMAGES) for it in (turns, "rotation"))
    np.testing.assert_array_equal(own.held_out_proba_, named.held_out_proba_)
    assert own.names_ == ["0", "1", "2", "3"] and (own.predict_proba(IMAGES).argmax(axis=1) == -TURNS % 4).all()
    flips = clone(rotax.TransformationEstimator([np.flipud], encoder=encoder)).fit(IMAGES)
    assert flips.names_ == ["identity", "flipud"] and flips.preserved_share_[1] < 0.2


def darken_in_place(image):
    image //= 2
    return image


def test_a_function_cannot_change_the_images_that_the_others_see():
    (changed,), (kept,) = (
        two_sides.estimate(pixels, IMAGES, [darken, np.flipud]).probabilities[None]
        for darken in (darken_in_place, lambda image: image // 2)
    )
    np.testing.assert_array_equal(changed, kept)


@pytest.mark.parametrize(
    ("encoder", "transformations", "message"),
    [
        (pixels, [lambda image: image[:4]], r"transformation 0 returned shape \(4, 8, 3\)"),
        (pixels, [np.flipud, lambda image: image.turn()], "transformation 1 raised AttributeError"),
        (pixels, [lambda image: image / 255], "values from 0 to 1"),
        (pixels, [lambda image: image * np.nan], "NaN"),
        (pixels, [np.flipud, np.copy], "copy changes nothing"),
        (pixels, [np.copy], "only the identity"),
        (pixels, [np.flipud, "hflip"], "not a function"),
        (pixels, np.flipud, "list of functions"),
        (pixels, "spin", "Unknown transformations"),
        (lambda batch: batch, "rotation", r"returned shape \(8, 8, 8, 3\)"),
        (lambda batch: pixels(batch) * np.nan, "rotation", "NaN"),
        (lambda batch: np.tile(pixels(batch), 200), "rotation", "at most 8192"),
        (lambda: None, "rotation", "encoder raised TypeError"),
        (3, "rotation", "not a value of type int"),
    ],
)
def test_a_bad_function_is_refused_with_the_cause_before_any_training(encoder, transformations, message, monkeypatch):
    monkeypatch.setattr(loop, "train", lambda *_, **__: pytest.fail("It trained."))
    with pytest.raises(UserError, match=message):
        two_sides.estimate(encoder, IMAGES, transformations)

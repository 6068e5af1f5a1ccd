"""Masks of any set of transformations, from stage II to what stage III trains on."""

import numpy as np
import pytest

import rotax
from rotax.config.planning import make_plan
from rotax.errors import UserError
from rotax.scoring.partition import is_held_out
from rotax.training import loop
from rotax.two_sides import Estimate, stage_two, stages
from rotax.two_sides.sources import Given, estimate_transformations
from rotax.workdir.identity import of_training
from rotax.workdir.stage_store import StageStore
from tests.pictures import landscapes

IMAGES = landscapes(48, side=8)
SHORT_STAGE_TWO = {"stage2.views": 0, "stage2.min_steps": 200, "system.devices": 1}


class Trained(Exception):
    pass


@pytest.fixture
def examples_of(monkeypatch):
    """What a call would have trained stage III on."""

    def stop(plan, examples, *_):
        raise Trained(examples)

    def run(call, *arguments, **keywords):
        monkeypatch.setattr(stages, "stage_three", stop)
        with pytest.raises(Trained) as raised:
            call(*arguments, **keywords)
        return raised.value.args[0]

    return run


def test_a_copy_that_differs_from_its_image_by_rounding_preserves_it():
    probabilities = np.array([[0.4, np.nextafter(np.float32(0.4), 0), 0.2], [0.4, 0.399, 0.201]], np.float32)
    assert Estimate.by_the_rule(probabilities).preserving.tolist() == [[True, True, False], [True, False, False]]


@pytest.mark.parametrize("name", ["csi", pytest.param("unicon", marks=pytest.mark.slow)])
def test_a_mask_of_another_set_changes_what_is_trained(name):
    settings = {"method.name": name, "method.rotation_aware": True, "budget": "smoke", "system.devices": 1}
    plan, store = make_plan(settings, {"stage2.transformations": "vflip"}), StageStore(make_plan(settings).system, 0)

    def trained(flip_preserves):
        mask = np.tile([True, flip_preserves], (48, 1))
        model, _ = stages.train(plan, IMAGES, store, Given(mask=mask))
        return model.fitted_to(IMAGES)

    baseline, masked = trained(False), trained(True)
    kernels = [model.variables["params"]["encoder"]["stem"]["kernel"] for model in (baseline, masked)]
    assert np.abs(kernels[0] - kernels[1]).max() > 1e-3 and np.isfinite(masked.score(IMAGES).normality).all()
    assert of_training(plan.settings) != of_training(make_plan(settings).settings) and not plan.method.augment.flip


def test_stage_two_decides_which_negatives_count_and_the_held_out_images_stay_unseen(examples_of):
    grey = IMAGES[..., 2:].repeat(3, axis=3)
    settings = {"method.name": "unicon", "method.rotation_aware": True, "budget": "smoke", "train.objective": "crops"}
    plan = make_plan(settings, SHORT_STAGE_TWO)
    masked = examples_of(stages.train, plan, grey, StageStore(plan.system, 0))
    recoloured, inverted, *_ = masked.counts_as_negative.mean(axis=0)
    assert recoloured == 0 and inverted > 0.9
    assert is_held_out(grey).any() and (masked.inputs == grey[~is_held_out(grey)]).all()

    assert np.allclose(masked.probabilities.sum(axis=1), 1) and len(np.unique(masked.probabilities)) > 2
    assert (Estimate.by_the_rule(masked.probabilities).preserving == masked.preserving).all()

    plan = make_plan(settings, SHORT_STAGE_TWO, {"method.mask_negatives": False})
    assert examples_of(stages.train, plan, grey, StageStore(plan.system, 0)).counts_as_negative.all()


def test_a_detector_trains_on_a_named_set_or_on_functions_with_their_mask(examples_of):
    mask = np.column_stack([np.ones(48, bool), IMAGES[:, 0, 0, 0] % 2 == 0])
    fit = rotax.Detector(method="csi", image_size=8, false_alarm_rate=0.1).fit

    named = examples_of(fit, IMAGES, preserving=mask, transformations="vflip", groups="none")
    assert named.preserving.shape[1] == 2 and (named.preserving[:, 1] == (named.inputs[:, 0, 0, 0] % 2 == 0)).all()

    own = examples_of(fit, IMAGES, preserving=mask, transformations=[np.flipud], groups="none")
    assert own.preserving.shape[1] == 4 and (own.negatives[:, -1] == own.inputs[:, ::-1]).all()
    assert (own.counts_as_negative[:, -1] == (own.inputs[:, 0, 0, 0] % 2 == 1)).all()


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("csi", {"preserving": np.ones((48, 4)), "transformations": "vflip"}, r"shape \(48, 2\).*none, vflip"),
        ("csi", {"transformations": [np.flipud]}, "needs its mask"),
        ("upright", {"preserving": np.ones((48, 2)), "transformations": "vflip"}, "only the four rotations"),
        ("upright", {"preserving": np.ones((48, 2)), "transformations": [np.flipud]}, "for csi or unicon"),
    ],
)
def test_a_set_that_cannot_be_trained_on_is_refused(method, arguments, message):
    with pytest.raises(UserError, match=message):
        rotax.Detector(method=method, image_size=8).fit(IMAGES, **arguments)


@pytest.mark.slow
def test_a_small_set_is_judged_by_stages_that_never_saw_its_images(monkeypatch):
    """Noise has no up, so the rule should call three quarters of it agnostic. Stages that saw it call fewer so."""
    noise = np.random.default_rng(0).integers(256, size=(96, 8, 8, 3), dtype=np.uint8)
    settings = SHORT_STAGE_TWO | {"task": "transformations", "budget": "smoke", "stage2.features": "layout"}
    trained_on = []

    def train(phase, examples, *arguments, real=loop.train, **keywords):
        trained_on.append(len(examples.inputs))
        return real(phase, examples, *arguments, **keywords)

    def estimate(cross_fit_below):
        plan = make_plan(settings, {"stage2.cross_fit_below": cross_fit_below})
        return estimate_transformations(plan.estimation, noise, StageStore(plan.system, 0))

    monkeypatch.setattr(loop, "train", train)
    crossed = estimate(100)
    first, second = (len(rows) for rows in stage_two.halves(noise))
    assert trained_on == [first, second, first, second]
    assert crossed.agnostic.mean() == pytest.approx(0.75, abs=0.12) and estimate(0).agnostic.mean() < 0.55
    second_half = stage_two.halves(noise)[1]
    again = crossed.of_others(noise[second_half]).probabilities
    np.testing.assert_allclose(again, crossed.probabilities[second_half], atol=1e-5)


def test_without_whitening_the_layer_reads_the_features_as_they_are(rng):
    table = rng.standard_normal((16, 4, 1, 6)).astype(np.float16) * np.arange(1, 7, dtype=np.float16)

    def constants(whiten):
        settings = make_plan({"task": "transformations", "stage2.whiten": whiten}).estimation.stage_two
        return stage_two._constants(table, settings)

    assert (constants(False)["whitening"] == np.eye(6)).all() and not constants(False)["mean"].any()
    assert constants(True)["whitening"][5, 5] < 0.5 * constants(True)["whitening"][0, 0]

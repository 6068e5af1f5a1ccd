"""Which settings a run reads. Any other has no effect on it, and so must not name it."""

import dataclasses

from rotax.config.catalogue import METHODS
from rotax.config.keys import ESTIMATION_SECTIONS, LAYOUT_SCORES, LEARNING_SECTIONS, Settings, section
from rotax.config.methods.entry import Reads
from rotax.config.methods.stage_one import stage_one_entry
from rotax.networks.encoders import ENCODERS
from rotax.training.settings import Optimisation

_OPTIMISATION = {f"train.{field.name}" for field in dataclasses.fields(Optimisation)}
_SCORING_SECTIONS = ("score.", "patches.", "eval.")


def estimates(settings: Settings) -> bool:
    """Whether a run needs to know which transformations preserve each image."""
    return settings["method.rotation_aware"] or settings["eval.by_rai"] or settings["task"] == "transformations"


def trains_stage_one(settings: Settings) -> bool:
    """PNDA's sampler counts, since it takes stage I's place and its settings."""
    is_given = settings["method.mask_source"] == "truth" or settings["stage1.method"] == "pretrained"
    return estimates(settings) and not is_given


def trains_method(settings: Settings) -> bool:
    return settings["task"] != "transformations" and METHODS[settings["method.name"]].trains


def masks_negatives(settings: Settings) -> bool:
    """Whether the method trains on further negatives, and the run has a stage II that can judge them."""
    has_negatives = trains_method(settings) and settings["train.negative_weight"] > 0
    return has_negatives and settings["method.rotation_aware"] and settings["method.mask_source"] == "estimator"


def _switched_on(own: Reads, settings: Settings) -> set[str]:
    return {key for key, switch in own.items() if not switch or settings[switch]}


def _of_encoder(settings: Settings) -> set[str]:
    fields = set(ENCODERS[settings["network.name"]].reads)
    if "stem" in fields and "strided" not in settings["network.stem"]:
        fields.remove("grid")
    return {f"network.{field}" for field in ("name", *fields)}


def _read_by_method(settings: Settings) -> set[str]:
    entry, detector = METHODS[settings["method.name"]], settings["score.detector"]
    used = _switched_on(entry.reads, settings) | {"score.detector", "score.search", "patches.size"}
    if entry.trains:
        used |= _OPTIMISATION
    if entry.trains or ENCODERS[settings["network.name"]].pretrained:
        used |= _of_encoder(settings)
    if "train.negative_weight" in used and settings["train.negative_weight"]:
        used.add("train.contrast_weight")
    if detector != "own":
        used.add("score.max_fit")
    if detector == "knn":
        used.add("score.neighbours")
    if detector in LAYOUT_SCORES:
        used.add("augment.flip")
    if settings["score.search"] == "any-angle":
        used.add("score.angles")
    if settings["patches.size"]:
        used |= {"patches.count", "patches.stride"}
    return used


def read_by_stages(settings: Settings) -> set[str]:
    """The keys of stages I and II that the run reads, whatever its method."""
    if not estimates(settings):
        return set()
    source, own = settings["method.mask_source"], section(settings, "stage1.")
    used = {"stage2.transformations"}
    if source == "truth":
        return used
    _, stage_one = stage_one_entry(settings)
    in_stage_one = {"method"} | _switched_on(stage_one.reads, own) | _of_encoder(own)
    if trains_stage_one(settings):
        in_stage_one |= _OPTIMISATION
    if source == "estimator":
        used |= {key for key in settings if key.startswith("stage2.")}
        if not settings["stage2.whiten"]:
            used.remove("stage2.shrinkage")
        if own["method"] != "simclr":
            used.remove("stage2.cross_fit_below")
        if settings["stage2.views"]:
            in_stage_one |= {"augment.flip", "augment.jitter", "augment.grey"}
        else:
            used.remove("stage2.crop_area")
    return used | {f"stage1.{key}" for key in in_stage_one}


def unused(settings: Settings) -> dict[str, str]:
    """Each key that has no effect on this run, with the reason."""
    task, method = settings["task"], settings["method.name"]
    by_method = _read_by_method(settings)
    by_estimation = read_by_stages(settings) | {"method.mask_source"}
    if masks_negatives(settings):
        by_estimation.add("method.mask_negatives")

    def reason(key: str) -> str:
        if key == "stage2.transformations" and METHODS[method].takes_any_set:
            return ""
        if key.startswith(ESTIMATION_SECTIONS):
            if not estimates(settings):
                return "this run estimates no mask"
            return "" if key in by_estimation else "this estimate of the mask does not read it"
        if key == "system.precision":
            return "" if trains_method(settings) or trains_stage_one(settings) else "this run trains no network"
        if task != "one_class" and key.startswith(_SCORING_SECTIONS):
            return f"task={task} scores no image"
        if task == "transformations" and (key.startswith(LEARNING_SECTIONS) or key == "method.rotation_aware"):
            return "task=transformations ends after stage II, and stage I's keys start with stage1"
        if key.startswith((*LEARNING_SECTIONS, "score.", "patches.")) and key not in by_method:
            on_network = f" on {settings['network.name']}" if key.startswith("network.") else ""
            return f"{method}{on_network} does not read it with these settings"
        return ""

    return {key: why for key in settings if (why := reason(key))}

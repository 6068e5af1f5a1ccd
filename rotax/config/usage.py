"""Which settings a run reads. Any other has no effect on it, and so must not name it."""

from rotax.config.keys import ESTIMATION_SECTIONS, KEYS, LEARNING_SECTIONS, Settings, keys_of, section
from rotax.methods.pretraining import stage_one_of
from rotax.methods.registry import METHODS, Entry, Reads, always, only_with
from rotax.networks.encoders import ENCODERS
from rotax.scoring.scorer import LAYOUT_SCORES
from rotax.training.settings import Optimisation

# Nothing is known of what a plug-in's code reads, so none of these is ever left out for having no effect.
PLUGIN_READS = always(*(key for key in KEYS if key.startswith((*LEARNING_SECTIONS, "score."))))
# But for keys that only a later objective reads. They would orphan the runs that a plug-in made before them.
_LATER_KEYS = ("train.contrast_crops", "train.mask_head", "train.instance_weight")
PLUGIN_READS |= only_with("train.objective", *_LATER_KEYS, being=("crops",))
OF_OWN_SCORE = ("score.neighbours", "score.views", "score.crop_area")
_OPTIMISATION = {"train.objective", *keys_of("train", Optimisation)}
_SCORING_SECTIONS = ("score.", "patches.", "eval.")


def estimates(settings: Settings) -> bool:
    """Whether a run needs to know which transformations preserve each image."""
    return settings["method.rotation_aware"] or settings["eval.by_rai"] or settings["task"] == "transformations"


def trains_stage_one(settings: Settings) -> bool:
    """PNDA's sampler counts, since it takes stage I's place and its settings."""
    is_given = settings["method.mask_source"] == "truth" or settings["stage1.method"] == "pretrained"
    return estimates(settings) and not is_given


def masks_negatives(settings: Settings) -> bool:
    """Whether the method trains on further negatives, and the run has a stage II that can judge them."""
    has_negatives = settings["task"] != "transformations" and settings["train.objective"] == "crops"
    return has_negatives and settings["method.rotation_aware"] and settings["method.mask_source"] == "estimator"


def _switched_on(own: Reads, settings: Settings) -> set[str]:
    return {key for key, condition in own.items() if not condition or condition.holds(settings)}


def _of_encoder(settings: Settings) -> set[str]:
    fields = set(ENCODERS[settings["network.name"]].reads)
    if "stem" in fields and "strided" not in settings["network.stem"]:
        fields.remove("grid")
    return {f"network.{field}" for field in ("name", *fields)}


def _read_by_method(settings: Settings, method: Entry) -> set[str]:
    detector = settings["score.detector"]
    used = _switched_on(method.reads, settings) | {"score.detector", "score.search", "patches.size"}
    if method.trains:
        used |= _OPTIMISATION
    if method.trains or ENCODERS[settings["network.name"]].pretrained:
        used |= _of_encoder(settings)
    if detector != "own":
        used.add("score.max_fit")
    if detector == "knn":
        used.add("score.neighbours")
    if detector in LAYOUT_SCORES:
        used = (used | {"augment.flip"}).difference(OF_OWN_SCORE)
    if settings["score.search"] == "any-angle" or detector == "robust":
        used.add("score.angles")
    if settings["patches.size"]:
        used |= {"patches.count", "patches.stride"}
    return used


def read_by_stage_one(settings: Settings) -> set[str]:
    """Without the prefix "stage1."."""
    own = section(settings, "stage1.")
    used = _switched_on(stage_one_of(settings)[1].reads, own) | _of_encoder(own)
    return used | _OPTIMISATION if trains_stage_one(settings) else used


def read_by_stages(settings: Settings) -> set[str]:
    """The keys of stages I and II that the run reads, whatever its method."""
    if not estimates(settings):
        return set()
    source, used = settings["method.mask_source"], {"method.mask_source", "stage2.transformations"}
    if source == "truth":
        return used
    in_stage_one = {"method"} | read_by_stage_one(settings)
    if source == "estimator":
        used |= {key for key in KEYS if key.startswith("stage2.")}
        if not settings["stage2.whiten"]:
            used.remove("stage2.shrinkage")
        if settings["stage1.method"] != "simclr":
            used.remove("stage2.cross_fit_below")
        if settings["stage2.views"]:
            in_stage_one |= {"augment.flip", "augment.jitter", "augment.grey"}
        else:
            used.remove("stage2.crop_area")
    return used | {f"stage1.{key}" for key in in_stage_one}


def _needs(key: str, reads: Reads, prefix: str = "") -> str:
    """The setting under which the key would be read, in words; empty if there is none."""
    if not (condition := reads.get(key.removeprefix(prefix))):
        return ""
    return f"it needs {prefix}{condition.key}" + (f"={' or '.join(condition.values)}" if condition.values else "")


def unused(settings: Settings, method: Entry | None = None) -> dict[str, str]:
    """Each key that has no effect on this run, with the reason. `method` stands in for the registered one."""
    task, name = settings["task"], settings["method.name"]
    method = method or METHODS[name]
    by_method, by_estimation = _read_by_method(settings, method), read_by_stages(settings)
    if masks_negatives(settings):
        by_estimation.add("method.mask_negatives")
    stage_one_reads = stage_one_of(settings)[1].reads

    def reason(key: str) -> str:
        if key in by_estimation or (key == "stage2.transformations" and method.takes_any_set):
            return ""
        if key.startswith(ESTIMATION_SECTIONS):
            if not estimates(settings):
                return "this run estimates no mask"
            return _needs(key, stage_one_reads, "stage1.") or "this estimate of the mask does not read it"
        if key == "system.precision":
            trains = (task != "transformations" and method.trains) or trains_stage_one(settings)
            return "" if trains else "this run trains no network"
        if task != "one_class" and key.startswith(_SCORING_SECTIONS):
            return f"task={task} scores no image"
        if task == "transformations" and (key.startswith(LEARNING_SECTIONS) or key == "method.rotation_aware"):
            return "task=transformations ends after stage II, and stage I's keys start with stage1"
        if key == "eval.own_score" and settings["score.detector"] == "own":
            return "this run has no other score"
        if key.startswith((*LEARNING_SECTIONS, "score.", "patches.")) and key not in by_method:
            on_network = f" on {settings['network.name']}" if key.startswith("network.") else ""
            return _needs(key, method.reads) or f"{name}{on_network} does not read it with these settings"
        return ""

    return {key: why for key in settings if (why := reason(key))}

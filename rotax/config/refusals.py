"""Combinations of settings that make no sense, each refused with its reason."""

from collections.abc import Iterator
from pathlib import Path

from rotax.config.keys import Settings, parse_seeds, parse_viewpoints
from rotax.config.usage import estimates, unused
from rotax.errors import UserError
from rotax.methods.pretraining import stage_one_of
from rotax.methods.registry import METHODS
from rotax.methods.supervised import PROBE
from rotax.networks.encoders import PRETRAINED
from rotax.plan import MIN_IMAGES
from rotax.scoring.scorer import ADDED_SCORES, LAYOUT_SCORES, SHORT_RECIPE_SCORES, WITH_SHIFTS
from rotax.system.arguments import split_list


def methods_that(ability: str) -> str:
    return ", ".join(name for name, entry in METHODS.items() if getattr(entry, ability))


def _method_conflicts(settings: Settings) -> Iterator[str]:
    name, network, on_patches = settings["method.name"], settings["network.name"], settings["patches.size"]
    entry = METHODS[name]
    for prefix, trains in (("train", entry.trains), ("stage1.train", stage_one_of(settings)[1].trains)):
        epochs, steps = settings[f"{prefix}.epochs"], settings[f"{prefix}.steps"]
        if epochs and steps:
            yield f"{prefix}.epochs and {prefix}.steps both give the length of training. Set one of them."
        if trains and not (epochs or steps):
            yield f"{prefix}.epochs must be above 0 (or set {prefix}.steps)."
    if settings["method.rotation_aware"] and not entry.takes_mask:
        yield (
            f"{name} has no loss that could use the rotation mask. Set method.rotation_aware=False, or choose one of "
            f"{methods_that('takes_mask')}."
        )
    if settings["train.objective"] not in entry.objectives:
        yield f"{name} has no train.objective={settings['train.objective']}. It has: {', '.join(entry.objectives)}."
    if network not in entry.networks:
        yield f"{name} cannot use the network {network}. Choose from: {', '.join(entry.networks)}."
    if settings["eval.trajectory"] and (on_patches or not entry.names_rotations):
        yield f"eval.trajectory follows rotation accuracy on whole images, for {methods_that('names_rotations')}."
    if settings["network.weights"] and network not in PRETRAINED:
        yield f"Weights are for a pretrained encoder, and {name} trains its own network. Leave them out."
    if on_patches and network in PRETRAINED:
        yield "patches.size is for methods that train. On a pretrained encoder, use method.name=patch."
    for prefix in ("network", "stage1.network"):
        width = settings[f"{prefix}.width"]
        heads = max(width // 64, 1)
        if settings[f"{prefix}.name"] == "vit" and width % heads:
            yield f"A vit's width must divide among its heads. Use a multiple of 64, not {width}."


def _score_conflicts(settings: Settings) -> Iterator[str]:
    name, detector, angles = settings["method.name"], settings["score.detector"], settings["score.angles"]
    entry = METHODS[name]
    if detector in LAYOUT_SCORES and not entry.needs_up:
        those_that_do = methods_that("needs_up")
        yield f"{name} does not learn to tell rotations apart. score.detector={detector} is for {those_that_do}."
    if detector in SHORT_RECIPE_SCORES and not (entry.names_negatives and settings["train.objective"] == "crops"):
        yield (
            f"score.detector={detector} is for {methods_that('names_negatives')}, under train.objective=crops. "
            "Set score.detector=layout or own."
        )
    if detector == "robust" and settings["stage2.transformations"] != "rotation":
        yield "score.detector=robust needs a head that learnt rotations. Set stage2.transformations=rotation."
    if detector in LAYOUT_SCORES and settings["patches.size"] and not settings["score.max_fit"]:
        yield f"The {detector} score of every patch would take many gigabytes. Set score.detector=own or score.max_fit."
    if detector == "margin" and not entry.takes_margin:
        yield f"score.detector=margin is for {methods_that('takes_margin')}, and not {name}."
    if detector in ADDED_SCORES and 0 < settings["score.max_fit"] < MIN_IMAGES:
        yield f"This score holds some images out for its scales. Make score.max_fit at least {MIN_IMAGES}."
    if detector not in ("own", *ADDED_SCORES) and not entry.takes_detector:
        yield f"{name} has a score of its own. score.detector={detector} is for {methods_that('takes_detector')}."
    if settings["eval.by_rai"] and "fixed" not in parse_viewpoints(settings["eval.viewpoints"]):
        yield "eval.by_rai divides the fixed viewpoint's AUROC. Add fixed to eval.viewpoints."
    if settings["score.search"] in WITH_SHIFTS and (name == "patch" or settings["patches.size"]):
        yield (
            "These images are scored by their patches, as those of one part are, and a search over shifts would "
            "miss a defect outside its best window. Choose another invariance (score.search), such as none or "
            "quarter-turns. For photos, choose the method knn."
        )
    if angles % 4:
        yield f"score.angles must be a multiple of 4, so that quarter turns are among them; not {angles}."


def _mask_conflicts(settings: Settings) -> Iterator[str]:
    source, task, labels = settings["method.mask_source"], settings["task"], settings["data.rai_labels"]
    if settings["stage2.transformations"] != "rotation":
        if source != "estimator":
            yield f"method.mask_source={source} is about rotations. For another set, use the estimator."
        if task != "transformations" and not METHODS[settings["method.name"]].takes_any_set:
            yield (
                f"{settings['method.name']} knows only the four rotations. Other stage2.transformations are for "
                f"task=transformations, or for {methods_that('takes_any_set')}."
            )
    if source != "estimator" and not estimates(settings):
        yield f"method.mask_source={source} has no effect without a mask. Set method.rotation_aware=True."
    if source == "truth" and not (settings["data.no_up_class"] or labels):
        yield "method.mask_source=truth needs known labels: set data.rai_labels or data.no_up_class."
    if source == "truth" and task != "one_class":
        yield "method.mask_source=truth is for task=one_class."
    if labels and not estimates(settings):
        yield "data.rai_labels is compared with the estimate, and this run makes none. Set eval.by_rai=True."
    if settings["data.no_up_share"] and not settings["data.no_up_class"]:
        yield "data.no_up_share needs data.no_up_class, the class whose turned images have no up."


def _stage_one_conflicts(settings: Settings) -> Iterator[str]:
    is_pretrained = settings["stage1.method"] == "pretrained"
    if is_pretrained != (settings["stage1.network.name"] in PRETRAINED):
        encoders = ", ".join(PRETRAINED)
        yield f"stage1.method=pretrained goes with, and only with, a stage1.network.name among {encoders}. Set both."
    name, stage_one = stage_one_of(settings)
    if settings["stage1.train.objective"] not in stage_one.objectives:
        yield f"A stage I of {name} has these values of stage1.train.objective: {', '.join(stage_one.objectives)}."
    if settings["stage1.network.weights"] and not is_pretrained:
        yield "stage1.network.weights is for a pretrained stage I. Set stage1.method=pretrained."
    if settings["stage1.network.image_size"] and not is_pretrained and estimates(settings):
        yield "stage1.network.image_size is for a pretrained stage I. For one that trains, set data.image_size."
    if settings["method.mask_source"] == "pnda" and settings["stage1.method"] != "simclr":
        yield "PNDA's sampler trains its own network in place of stage I. Leave stage1.method alone."


def _protocol_conflicts(settings: Settings) -> Iterator[str]:
    normal, outliers = settings["data.normal"], split_list(settings["data.outliers"])
    if normal == "all" and not outliers:
        yield "data.normal=all leaves no class to be the anomaly. Set data.outliers to another set or a folder."
    if normal == "all" and settings["stage1.method"] == "supervised":
        yield "data.normal=all has no labels for stage1.method=supervised. Choose simclr or pretrained."
    if normal == "all-but" and outliers:
        yield "data.normal=all-but takes its anomalies from data.classes. With data.outliers, choose one or all."
    if settings["data.name"] in outliers:
        yield f"{settings['data.name']} is the normal set, so it cannot be in data.outliers. Give another, or a folder."
    if len({Path(item).name for item in outliers}) < len(outliers):
        yield "Each outlier set gets a figure under its name, and two have the same name. Rename one folder."


def _task_conflicts(settings: Settings) -> Iterator[str]:
    of_whole_images = [key for key in ("data.no_up_class", "data.rai_labels", "eval.by_rai") if settings[key]]
    if settings["patches.size"] and of_whole_images:
        yield f"{of_whole_images[0]} is about whole images, so it cannot go with patches.size."
    if settings["patches.size"] and settings["task"] != "one_class":
        yield "Training on patches is for task=one_class."
    if settings["task"] != "multi_class":
        return
    if settings["network.image_size"] and settings["network.name"] not in PRETRAINED:
        yield "network.image_size is for a pretrained encoder. For a network that trains, set data.image_size."
    if settings["method.name"] == "idecode":
        yield "idecode's network takes pairs of images, so it has no features of one image to probe."
    for key in ("data.outliers", "data.contamination", "data.no_up_class", "eval.by_rai", "eval.trajectory"):
        if settings[key]:
            yield f"task=multi_class has no anomalies and no normal class. Leave out {key}."
    if settings["data.normal"] != "one":
        yield "task=multi_class has no normal class. Leave out data.normal."


def _host_conflicts(settings: Settings) -> Iterator[str]:
    """The loop would refuse these too, but only once the stages before had been trained."""
    hosts = settings["system.hosts"]
    if settings["system.detect_cluster"] and settings["system.coordinator"]:
        yield "system.detect_cluster finds the hosts by itself. Leave out either it or system.coordinator."
    if 0 < settings["system.devices"] < hosts:
        yield f"system.devices counts the devices of all {hosts} hosts. Make it at least {hosts}, or 0 for all."
    for key, parts in (("stage1.train.batch_size", 1), ("stage2.pools", 2), ("train.batch_size", 1)):
        if (size := parts * settings[key]) % hosts and key not in unused(settings):
            yield f"{hosts} hosts cannot share a batch of {size}. Make {key} a multiple of {hosts}."
    if settings["task"] == "multi_class" and PROBE.batch_size % hosts:
        yield f"{hosts} hosts cannot share the probe's batch of {PROBE.batch_size}. Use a number that divides it."


def check_consistent(settings: Settings) -> None:
    parse_seeds(settings["seeds"])
    parse_viewpoints(settings["eval.viewpoints"])
    of_training = (_method_conflicts, _score_conflicts, _mask_conflicts, _stage_one_conflicts)
    for conflicts in (*of_training, _task_conflicts, _protocol_conflicts, _host_conflicts):
        for reason in conflicts(settings):
            raise UserError(reason)

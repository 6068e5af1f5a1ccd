"""Combinations of settings that make no sense, each refused with its reason."""

import itertools
from collections.abc import Iterator

from rotax.config import ADDED_SCORES, ENCODERS, Config, parse_seeds, parse_viewpoints
from rotax.errors import UserError
from rotax.estimation.estimator import MIN_IMAGES
from rotax.methods.registry import METHODS, build_method, with_own_score
from rotax.methods.supervised import linear_probe


def estimates(config: Config) -> bool:
    """Whether a run needs to know which transformations preserve each image."""
    return config.method.rotation_aware or config.eval.by_rai or config.task == "transformations"


def _able(ability: str) -> str:
    return ", ".join(name for name, entry in METHODS.items() if getattr(entry, ability))


def _method_conflicts(config: Config) -> Iterator[str]:
    name, entry = config.method.name, METHODS[config.method.name]
    if config.method.rotation_aware and not entry.takes_mask:
        yield (
            f"{name} has no loss that could use the rotation mask. Set method.rotation_aware=False, or choose one of "
            f"{_able('takes_mask')}."
        )
    if config.score.detector == "layout" and not entry.needs_up:
        yield f"{name} does not learn to tell rotations apart. score.detector=layout is for {_able('needs_up')}."
    if config.score.detector == "margin" and not entry.takes_margin:
        yield f"score.detector=margin is for {_able('takes_margin')}, and not {name}."
    if config.score.detector in ADDED_SCORES and 0 < config.score.max_fit < MIN_IMAGES:
        yield f"This score holds some images out for its scales. Make score.max_fit at least {MIN_IMAGES}."
    if config.score.detector not in ("own", *ADDED_SCORES) and not entry.takes_detector:
        yield f"{name} has a score of its own. score.detector={config.score.detector} is for {_able('takes_detector')}."
    if config.network.name not in entry.networks:
        yield f"{name} cannot use the network {config.network.name}. Choose from: {', '.join(entry.networks)}."
    if build_method(config).phases and not (config.train.epochs or config.train.steps):
        yield "train.epochs must be above 0 (or set train.steps)."
    if config.eval.trajectory and (config.patches.size or not build_method(with_own_score(config)).rotation_logits):
        yield "eval.trajectory follows rotation accuracy on whole images. Choose rot, upright, rot_trans, mgt or csi."
    if config.network.weights and config.network.name not in ENCODERS:
        yield f"Weights are for a pretrained encoder, and {name} trains its own network. Leave them out."
    if config.patches.size and config.network.name in ENCODERS:
        yield "patches.size is for methods that train. On a pretrained encoder, use method.name=patch."
    if config.score.angles % 4:
        yield f"score.angles must be a multiple of 4, so that quarter turns are among them; not {config.score.angles}."


def _estimation_conflicts(config: Config) -> Iterator[str]:
    source, stage1 = config.method.mask_source, config.stage1
    if config.stage2.transformations != "rotation" and (config.task != "transformations" or source != "estimator"):
        yield "The mask is about rotations. Other stage2.transformations need task=transformations and the estimator."
    if source != "estimator" and not estimates(config):
        yield f"method.mask_source={source} has no effect without a mask. Set method.rotation_aware=True."
    if source == "truth" and not (config.data.no_up_class or config.data.rai_labels):
        yield "method.mask_source=truth needs known labels: set data.rai_labels or data.no_up_class."
    if source == "truth" and config.task != "one_class":
        yield "method.mask_source=truth is for task=one_class."
    if config.data.rai_labels and not estimates(config):
        yield "data.rai_labels is compared with the estimate, and this run makes none. Set eval.by_rai=True."
    if (stage1.method == "pretrained") != (stage1.network.name in ENCODERS):
        yield f"stage1.method=pretrained goes with, and only with, a stage1.network.name among {', '.join(ENCODERS)}."
    if stage1.network.weights and stage1.method != "pretrained":
        yield "stage1.network.weights is for a pretrained stage I. Set stage1.method=pretrained."
    if stage1.network.image_size and stage1.method != "pretrained" and estimates(config):
        yield "stage1.network.image_size is for a pretrained stage I. For one that trains, set data.image_size."
    if config.network.image_size and config.network.name not in ENCODERS and config.task == "multi_class":
        yield "network.image_size is for a pretrained encoder. For a network that trains, set data.image_size."
    if config.patches.size and config.data.no_up_class:
        yield "data.no_up_class plants whole images, so it cannot go with patches.size."
    if config.task == "multi_class" and config.method.name == "idecode":
        yield "idecode's network takes pairs of images, so it has no features of one image to probe."
    if source == "pnda" and stage1.method != "simclr":
        yield "PNDA's sampler trains its own network in place of stage I. Leave stage1.method alone."
    if stage1.method != "pretrained" and not (stage1.train.epochs or stage1.train.steps):
        yield "stage1.train.epochs must be above 0 (or set stage1.train.steps)."
    if config.data.no_up_share and not config.data.no_up_class:
        yield "data.no_up_share needs data.no_up_class, the class whose turned images have no up."
    if config.patches.size and (
        config.eval.by_rai or source == "truth" or config.data.rai_labels or config.task != "one_class"
    ):
        yield "Training on patches is for task=one_class, without eval.by_rai or labels of whole images."
    if config.task == "multi_class" and (config.data.no_up_class or config.eval.by_rai or config.eval.trajectory):
        yield "task=multi_class has no normal class, so data.no_up_class, eval.by_rai and eval.trajectory do not apply."


def _host_conflicts(config: Config) -> Iterator[str]:
    """The loop would refuse these too, but only once the stages before had been trained."""
    batches = {}
    if estimates(config) and config.method.mask_source != "truth" and config.stage1.method != "pretrained":
        batches["stage1.train.batch_size"] = config.stage1.train.batch_size
    if estimates(config) and config.method.mask_source == "estimator":
        batches["stage2.pools"] = 2 * config.stage2.pools
    if config.task != "transformations" and build_method(config).phases:
        batches["train.batch_size"] = config.train.batch_size
    hosts = config.system.hosts
    if 0 < config.system.devices < hosts:
        yield f"system.devices counts the devices of all {hosts} hosts. Make it at least {hosts}, or 0 for all."
    for key, size in batches.items():
        if size % hosts:
            yield f"{hosts} hosts cannot share a batch of {size}. Make {key} a multiple of {hosts}."
    if config.task == "multi_class" and (size := linear_probe(2).train.batch_size) % hosts:
        yield f"{hosts} hosts cannot share the probe's batch of {size}. Use a number of hosts that divides it."


def check_consistent(config: Config) -> None:
    parse_seeds(config.seeds)
    parse_viewpoints(config.eval.viewpoints)
    for prefix, train in (("train", config.train), ("stage1.train", config.stage1.train)):
        if train.epochs and train.steps:
            raise UserError(f"{prefix}.epochs and {prefix}.steps both give the length of training. Set one of them.")
    conflicts = itertools.chain(_method_conflicts(config), _estimation_conflicts(config), _host_conflicts(config))
    if reason := next(conflicts, None):
        raise UserError(reason)


def check_image_size(config: Config, side: int) -> None:
    """Refuses images too small for the network, the patches or the transformations."""
    if config.patches.size > side:
        raise UserError(f"patches.size is {config.patches.size}, more than the images' {side} pixels. Lower it.")
    side = config.patches.size or side
    for network in (config.network, config.stage1.network) if estimates(config) else (config.network,):
        smallest = {"vit": network.patch, "lenet": 2**network.stages}.get(network.name, 8)
        if network.name not in ENCODERS and side < smallest:
            raise UserError(f"{network.name} needs images of {smallest} pixels, not {side}. Raise the image size.")
        if network.name == "vit" and network.width % max(network.width // 64, 1):
            raise UserError(f"A vit's width must divide among its heads. Use a multiple of 64, not {network.width}.")

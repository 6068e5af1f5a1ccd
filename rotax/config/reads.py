"""Which keys each method's own code reads. Those of its encoder and its optimiser are counted elsewhere."""

# From a key to the key that must be set for it to count, or to "" if it always counts.
Reads = dict[str, str]


def always(*keys: str) -> Reads:
    return dict.fromkeys(keys, "")


def only_with(switch: str, *keys: str) -> Reads:
    return always(switch) | dict.fromkeys(keys, switch)


_CROPS_AND_COLOURS = ("augment.min_area", "augment.jitter", "augment.grey")
_TEST_VIEWS = only_with("score.views", "score.crop_area")
_FITTED_SCORE = always("score.max_fit")

_RANDOM_VIEWS = always("augment.flip", *_CROPS_AND_COLOURS)
_CONTRAST = _RANDOM_VIEWS | always("train.temperature", "network.head_layers")
_ROTATION_HEAD = only_with("train.rotation_weight", "train.contrast_weight")
_NEIGHBOURS = _FITTED_SCORE | always("score.neighbours")

SIMCLR = _CONTRAST | _TEST_VIEWS | _FITTED_SCORE
SIMCLR_ANCHOR = always("augment.shifts", "train.temperature", "network.head_layers")
CSI = SIMCLR | always("augment.before_rotation", "train.contrast_weight")
UNICON_HA = _RANDOM_VIEWS | _TEST_VIEWS | _NEIGHBOURS | always("train.temperature", "augment.before_rotation")
UNICON = UNICON_HA | _CONTRAST | _ROTATION_HEAD

UPRIGHT = always("augment.flip") | only_with("augment.before_rotation", *_CROPS_AND_COLOURS)
ROT = UPRIGHT | always("augment.tilt", "network.head_grid")
MGT = ROT | only_with("augment.shifts", "train.shift_weight")
GROC_CL = MGT | always("network.latent", "train.likelihood_weight")
GT = always("augment.shifts")
GEOM = GT | _FITTED_SCORE
IDECODE = always("augment.flip", "score.views")

DROC = _CONTRAST | _FITTED_SCORE
ROTNET = _RANDOM_VIEWS | _FITTED_SCORE | always("network.head_layers")
DENOISING = _FITTED_SCORE | always("augment.jitter", "augment.grey", "network.width", "network.stages")
CUTPASTE = _FITTED_SCORE | always("augment.jitter", "network.head_layers")
DSVDD: Reads = {}
DSVDD_AUG = always("augment.shifts")
OCSVM = _FITTED_SCORE
KNN = _NEIGHBOURS
PATCH = KNN | always("score.depth")

# What stage I reads, by `stage1.method`, and PNDA's sampler in its place.
STAGE_ONE = {
    "simclr": _CONTRAST | only_with("train.rotation_weight", "train.contrast_weight", "augment.before_rotation"),
    "supervised": always("augment.flip"),
    "pretrained": {},
}
PNDA_SAMPLER = ROT | always("train.separation_weight")

"""The table from a method's name to its definition."""

import functools

from rotax.config import ENCODERS, Config, changed
from rotax.errors import unknown
from rotax.methods import (
    csi,
    cutpaste,
    denoising,
    droc,
    dsvdd,
    frozen,
    geom,
    goad,
    groc,
    idecode,
    mgt,
    ocsvm,
    pnda,
    rotnet,
    simclr,
    simclr_anchor,
    unicon,
    unicon_ha,
    upright,
)
from rotax.methods.layout_scored import with_layout_score
from rotax.methods.method import Entry, Method

METHODS = {
    "simclr": Entry(simclr.build, simclr.RECIPES, takes_detector=True),
    "csi": Entry(csi.build, csi.RECIPES, takes_mask=True, needs_up=True),
    "unicon": Entry(unicon.build, unicon.RECIPES, takes_mask=True, takes_detector=True, needs_up=True),
    "unicon_ha": Entry(
        unicon_ha.build, unicon_ha.RECIPES, takes_mask=True, takes_detector=True, needs_up=True, networks=("resnet",)
    ),
    "simclr_pnda": Entry(pnda.build, pnda.RECIPES, takes_mask=True, takes_detector=True, needs_up=True),
    "mgt": Entry(mgt.build, mgt.RECIPES, needs_up=True),
    "rot": Entry(mgt.build_rotations_only, mgt.RESNET_RECIPES, needs_up=True),
    "rot_trans": Entry(mgt.build, mgt.RESNET_RECIPES, needs_up=True),
    "upright": Entry(upright.build, upright.RECIPES, takes_mask=True, needs_up=True),
    "groc_ip": Entry(groc.build_inner_product, groc.RECIPES, takes_margin=True, needs_up=True),
    "groc_cl": Entry(groc.build_likelihood, groc.LIKELIHOOD_RECIPES, takes_margin=True, needs_up=True),
    "geom": Entry(geom.build, geom.RECIPES, needs_up=True),
    "gt": Entry(geom.build_gt, geom.GT_RECIPES, needs_up=True),
    "goad": Entry(goad.build, goad.RECIPES, needs_up=True),
    "idecode": Entry(idecode.build, idecode.RECIPES, needs_up=True),
    "simclr_anchor": Entry(simclr_anchor.build, simclr_anchor.RECIPES),
    "droc": Entry(droc.build, droc.RECIPES, takes_detector=True, needs_up=True),
    "contrastive": Entry(droc.build_contrastive, droc.CONTRASTIVE_RECIPES, takes_detector=True),
    "rotnet": Entry(rotnet.build, rotnet.RECIPES, takes_detector=True, needs_up=True),
    "denoising": Entry(denoising.build, denoising.RECIPES, takes_detector=True),
    "cutpaste": Entry(cutpaste.build, cutpaste.RECIPES, takes_detector=True),
    "dsvdd": Entry(dsvdd.build, dsvdd.RECIPES, networks=("lenet",)),
    "dsvdd_aug": Entry(dsvdd.build_augmented, dsvdd.RECIPES, networks=("lenet",)),
    "ocsvm": Entry(ocsvm.build, ocsvm.RECIPES),
    "knn": Entry(frozen.build, frozen.RECIPES, takes_detector=True, networks=ENCODERS),
    "patch": Entry(frozen.build_patch, frozen.PATCH_RECIPES, networks=ENCODERS),
}


def entry(name: str) -> Entry:
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name]


@functools.lru_cache(maxsize=16)
def build_method(config: Config) -> Method:
    """Cached, since compiled code is looked up by the method's functions: classes and seeds then share it."""
    if config.score.detector == "layout":
        return with_layout_score(build_method(with_own_score(config)), config)
    return entry(config.method.name).build(config)


def with_own_score(config: Config) -> Config:
    """The same training, scored as the method's paper does."""
    return changed(config, score={"detector": "own"})

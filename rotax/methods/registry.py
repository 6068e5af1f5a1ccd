"""The table from a method's name to the function that builds it."""

import functools
from collections.abc import Callable

from rotax.methods import (
    csi,
    cutpaste,
    denoising,
    droc,
    dsvdd,
    geom,
    goad,
    groc,
    idecode,
    mgt,
    neighbours,
    ocsvm,
    pnda,
    rotnet,
    simclr,
    simclr_anchor,
    unicon,
    unicon_ha,
    upright,
)
from rotax.methods.layout_scored import with_adaptive_score, with_layout_score
from rotax.methods.method import Method
from rotax.methods.settings import MethodSettings

Builder = Callable[[MethodSettings], Method]

BUILDERS: dict[str, Builder] = {
    "simclr": simclr.build,
    "csi": csi.build,
    "unicon": unicon.build,
    "unicon_ha": unicon_ha.build,
    "simclr_pnda": pnda.build,
    "mgt": mgt.build,
    "rot": mgt.build_rotations_only,
    "rot_trans": mgt.build,
    "upright": upright.build,
    "groc_ip": groc.build_inner_product,
    "groc_cl": groc.build_likelihood,
    "geom": geom.build,
    "gt": geom.build_gt,
    "goad": goad.build,
    "idecode": idecode.build,
    "simclr_anchor": simclr_anchor.build,
    "droc": droc.build,
    "contrastive": droc.build_contrastive,
    "rotnet": rotnet.build,
    "denoising": denoising.build,
    "cutpaste": cutpaste.build,
    "dsvdd": dsvdd.build,
    "dsvdd_aug": dsvdd.build_augmented,
    "ocsvm": ocsvm.build,
    "knn": neighbours.build,
    "patch": neighbours.build_patch,
}


@functools.lru_cache(maxsize=16)
def build_method(settings: MethodSettings) -> Method:
    """Cached, since compiled code is looked up by the method's functions: classes and seeds then share it."""
    if settings.score.detector == "layout":
        return with_layout_score(build_method(settings.with_own_score()), settings)
    if settings.score.detector == "adaptive":
        return with_adaptive_score(build_method(settings.with_own_score()), settings)
    return BUILDERS[settings.name](settings)

"""One file for each method, with its loss, its score and its recipes. Importing the file registers the method."""

from rotax.methods import (  # noqa: F401
    auto,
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

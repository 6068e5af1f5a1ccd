"""The table from a method's name to its recipes, and to the settings that make sense with it."""

import dataclasses
import math

from rotax.config import reads, recipes
from rotax.config.budgets import Recipes
from rotax.config.keys import KEYS, Key
from rotax.config.reads import Reads
from rotax.errors import UserError, unknown
from rotax.networks.encoders import GENERAL, PRETRAINED


@dataclasses.dataclass(frozen=True)
class Entry:
    recipes: Recipes
    reads: Reads
    trains: bool = True
    networks: tuple[str, ...] = GENERAL
    takes_mask: bool = False
    takes_detector: bool = False  # It scores feature vectors, so any shallow detector can stand in.
    takes_margin: bool = False
    has_bank: bool = False  # It is a bank of normal features, which can grow and be exported to ONNX.
    needs_up: bool = False  # It learns to tell rotations apart, which fails on images that have no "up".
    names_rotations: bool = False  # It has a rotation head, whose accuracy can be followed.
    options: type | None = None  # A plug-in's dataclass of hyperparameters.
    plugin: str = ""  # The name of the file that a plug-in came from.
    plugin_code: dict[str, str] = dataclasses.field(default_factory=dict)  # The digest of each of its files.

    @property
    def option_keys(self) -> dict[str, Key]:
        fields = dataclasses.fields(self.options) if self.options else ()
        return {f"method.{field.name}": Key(field.default, low=-math.inf) for field in fields}  # type: ignore[arg-type]

    @property
    def keys(self) -> dict[str, Key]:
        """Every key that a config of this method may set."""
        return KEYS | self.option_keys


METHODS = {
    "simclr": Entry(recipes.SIMCLR, reads.SIMCLR, takes_detector=True),
    "csi": Entry(recipes.CSI, reads.CSI, takes_mask=True, needs_up=True, names_rotations=True),
    "unicon": Entry(recipes.UNICON, reads.UNICON, takes_mask=True, takes_detector=True, needs_up=True),
    "unicon_ha": Entry(
        recipes.UNICON_HA, reads.UNICON_HA, networks=("resnet",), takes_mask=True, takes_detector=True, needs_up=True
    ),
    "simclr_pnda": Entry(recipes.SIMCLR_PNDA, reads.SIMCLR, takes_mask=True, takes_detector=True, needs_up=True),
    "mgt": Entry(recipes.MGT, reads.MGT, needs_up=True, names_rotations=True),
    "rot": Entry(recipes.ROT, reads.ROT, needs_up=True, names_rotations=True),
    "rot_trans": Entry(recipes.ROT, reads.MGT, needs_up=True, names_rotations=True),
    "upright": Entry(recipes.UPRIGHT, reads.UPRIGHT, takes_mask=True, needs_up=True, names_rotations=True),
    "groc_ip": Entry(recipes.GROC_IP, reads.MGT, takes_margin=True, needs_up=True),
    "groc_cl": Entry(recipes.GROC_CL, reads.GROC_CL, takes_margin=True, needs_up=True),
    "geom": Entry(recipes.GEOM, reads.GEOM, needs_up=True),
    "gt": Entry(recipes.GT, reads.GT, needs_up=True),
    "goad": Entry(recipes.GOAD, reads.GEOM, needs_up=True),
    "idecode": Entry(recipes.IDECODE, reads.IDECODE, needs_up=True),
    "simclr_anchor": Entry(recipes.SIMCLR_ANCHOR, reads.SIMCLR_ANCHOR),
    "droc": Entry(recipes.DROC, reads.DROC, takes_detector=True, needs_up=True),
    "contrastive": Entry(recipes.CONTRASTIVE, reads.DROC, takes_detector=True),
    "rotnet": Entry(recipes.ROTNET, reads.ROTNET, takes_detector=True, needs_up=True),
    "denoising": Entry(recipes.DENOISING, reads.DENOISING, takes_detector=True),
    "cutpaste": Entry(recipes.CUTPASTE, reads.CUTPASTE, takes_detector=True),
    "dsvdd": Entry(recipes.DSVDD, reads.DSVDD, networks=("lenet",)),
    "dsvdd_aug": Entry(recipes.DSVDD, reads.DSVDD_AUG, networks=("lenet",)),
    "ocsvm": Entry(recipes.OCSVM, reads.OCSVM, trains=False),
    "knn": Entry(recipes.KNN, reads.KNN, trains=False, networks=PRETRAINED, takes_detector=True, has_bank=True),
    "patch": Entry(recipes.PATCH, reads.PATCH, trains=False, networks=PRETRAINED, has_bank=True),
}


def entry(name: str) -> Entry:
    if name not in METHODS:
        raise UserError(f"{unknown('method', name, METHODS)} A method of your own needs its --plugin.")
    return METHODS[name]


def check_plugin_loaded(method: str, plugin: str, subject: object) -> None:
    """Stored work only names the plug-in that it needs. Reading a file must never run code."""
    if plugin and not (method in METHODS and METHODS[method].plugin):
        raise UserError(
            f"{subject} needs the plug-in {plugin}, which defines the method {method}. "
            f"Pass that file as --plugin, or in Python import it first."
        )

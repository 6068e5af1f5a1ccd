"""All that a method of your own is built from. These names are public; docs/adding-a-method.md explains them."""

# ruff: noqa: F401
from rotax.methods.losses import classification, contrastive_terms, cross_entropy, paired_contrast
from rotax.methods.method import Method, MethodSettings
from rotax.methods.rotated_views import rotated_pairs
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, with_heads
from rotax.plugin.registration import built_in, register_method
from rotax.scoring.detectors import feature_scorer
from rotax.scoring.extraction import Extractor
from rotax.scoring.scorer import Scorer
from rotax.training.phase import Example, Moment, Phase
from rotax.transforms.sets import HORIZONTAL_FLIP, ROTATIONS, SETS, VERTICAL_FLIP
from rotax.transforms.views import csi_views, random_flip

__all__ = [name for name in dir() if not name.startswith("_") and name != "registration"]  # All that is imported.

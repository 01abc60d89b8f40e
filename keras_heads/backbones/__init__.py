"""Networks by name, and surgery on any functional or sequential model."""

from keras_heads.backbones.loading import load
from keras_heads.backbones.surgery import copy, depth, freeze, multiscale

__all__ = ["copy", "depth", "freeze", "load", "multiscale"]

"""Layers for any Keras model, on any backend."""

from keras_heads.layers.companion_head import CompanionHead
from keras_heads.layers.head import Head
from keras_heads.layers.lenet import RBFOutput, Subsampling, TableConv2D, scaled_tanh
from keras_heads.layers.maxout import Maxout
from keras_heads.layers.maxout_mlp import MaxoutMLP
from keras_heads.layers.multi_scale_conv2d import MultiScaleConv2D
from keras_heads.layers.normalizations import ContrastNormalization, LocalResponseNormalization
from keras_heads.layers.patch_embedding import PatchEmbedding
from keras_heads.layers.pixel_normalization import PixelNormalization
from keras_heads.layers.pool_features import PoolFeatures
from keras_heads.layers.standardize import Standardize

__all__ = [
    "CompanionHead",
    "ContrastNormalization",
    "Head",
    "LocalResponseNormalization",
    "Maxout",
    "MaxoutMLP",
    "MultiScaleConv2D",
    "PatchEmbedding",
    "PixelNormalization",
    "PoolFeatures",
    "RBFOutput",
    "Standardize",
    "Subsampling",
    "TableConv2D",
    "scaled_tanh",
]

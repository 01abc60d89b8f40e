"""Losses for `Classifier.compile`. Each is a thin class over a pure function of tensors."""

from keras_heads.losses.arcface import ArcFace
from keras_heads.losses.center_loss import CenterLoss
from keras_heads.losses.head_loss import HeadLoss
from keras_heads.losses.noisy_softmax import NoisySoftmax
from keras_heads.losses.radius_margin import RadiusMargin
from keras_heads.losses.rbf_loss import RBFLoss
from keras_heads.losses.squared_hinge import SquaredHinge

__all__ = ["ArcFace", "CenterLoss", "HeadLoss", "NoisySoftmax", "RBFLoss", "RadiusMargin", "SquaredHinge"]

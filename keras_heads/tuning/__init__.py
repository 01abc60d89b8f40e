"""Searching with KerasTuner."""

from keras_heads.tuning.hyper_classifier import HyperClassifier
from keras_heads.tuning.search import search
from keras_heads.tuning.space import Space

__all__ = ["HyperClassifier", "Space", "search"]

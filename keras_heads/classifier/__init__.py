"""The `Classifier` model and the parts of its training step."""

from keras_heads.classifier.classifier import Classifier

__all__ = ["Classifier"]

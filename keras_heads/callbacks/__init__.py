"""Callbacks for `Classifier.fit`."""

from keras_heads.callbacks.alternating_update import AlternatingClassifierUpdate

__all__ = ["AlternatingClassifierUpdate"]

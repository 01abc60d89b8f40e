"""Measurements of any model, as plain data. Each result has a `plot()`, and shows it in a notebook."""

from keras_heads.analysis.features import feature_maps, feature_space, invariance_score
from keras_heads.analysis.predictions import Saturation, error_by_scale, mistakes, top_k_accuracy
from keras_heads.analysis.results import Curves, Gallery, Scatter
from keras_heads.analysis.studies import freeze_depth_study, gradient_variance, sweep, training_size_study

__all__ = [
    "Curves",
    "Gallery",
    "Saturation",
    "Scatter",
    "error_by_scale",
    "feature_maps",
    "feature_space",
    "freeze_depth_study",
    "gradient_variance",
    "invariance_score",
    "mistakes",
    "sweep",
    "top_k_accuracy",
    "training_size_study",
]

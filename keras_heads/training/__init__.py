"""From data and a recipe to a trained classifier, and the comparison of recipes."""

from keras_heads.training.comparison import Comparison, compare
from keras_heads.training.distribution import multi_worker_strategy
from keras_heads.training.recipe import Recipe
from keras_heads.training.trained import Trained
from keras_heads.training.training import train

__all__ = ["Comparison", "Recipe", "Trained", "compare", "multi_worker_strategy", "train"]

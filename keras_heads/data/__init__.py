"""Labelled images from wherever they are, split and ready for `fit`."""

from keras_heads.data.augmentation import Distortion
from keras_heads.data.dataset import Data, Split
from keras_heads.data.images import read_images
from keras_heads.data.loading import load
from keras_heads.data.transforms import deslant, mnist_scale, rescale

__all__ = ["Data", "Distortion", "Split", "deslant", "load", "mnist_scale", "read_images", "rescale"]

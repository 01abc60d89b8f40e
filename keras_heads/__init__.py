from keras_heads import backbones, callbacks, layers, losses
from keras_heads.classifier import Classifier

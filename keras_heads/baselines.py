"""The classifiers that LeCun et al. (1998) set beside LeNet-5, on scikit-learn's interface."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial import distance
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.multiclass import OneVsOneClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures

from keras_heads.types import Array


class RBFFeatures(TransformerMixin, BaseEstimator):
    """Gaussian units, shared equally among the classes and placed by k-means within each."""

    def __init__(self, units: int = 1000, random_state: int = 0) -> None:
        self.units, self.random_state = units, random_state

    def fit(self, x: Array, y: Array) -> RBFFeatures:
        groups = [x[y == label] for label in np.unique(y)]
        counts = [min(max(self.units // len(groups), 1), len(group)) for group in groups]
        means = (KMeans(n, init="random", n_init=1, max_iter=20, random_state=self.random_state) for n in counts)
        self.centres_ = np.concatenate([m.fit(group).cluster_centers_ for m, group in zip(means, groups, strict=True)])
        self.gamma_ = 1 / distance.pdist(self.centres_, "sqeuclidean").mean()
        return self

    def transform(self, x: Array) -> Array:
        return rbf_kernel(x, self.centres_, gamma=self.gamma_).astype("float64")


def _mlp(*widths: int) -> Callable[[int], list[Any]]:
    return lambda seed: [
        MLPClassifier(widths, "tanh", batch_size=256, learning_rate_init=2e-3, max_iter=12, random_state=seed)
    ]


BASELINES: dict[str, Callable[[int], list[Any]]] = {
    "linear": lambda seed: [LogisticRegression(alpha=10, max_iter=100)],
    "pairwise_linear": lambda seed: [OneVsOneClassifier(LogisticRegression(alpha=10, max_iter=100))],
    "nearest_neighbours": lambda seed: [KNeighborsClassifier(3)],
    "pca_quadratic": lambda seed: [PCA(40, random_state=seed), PolynomialFeatures(2), RidgeClassifier()],
    "rbf": lambda seed: [RBFFeatures(1000, seed), RidgeClassifier(1e-3)],
    "mlp_300": _mlp(300),
    "mlp_1000": _mlp(1000),
    "mlp_300_100": _mlp(300, 100),
    "mlp_1000_150": _mlp(1000, 150),
}


def _vectors(images: Array) -> Array:
    return np.asarray(images, "float32").reshape(len(images), -1) / 255


def make(name: str, seed: int = 0) -> Pipeline:
    """Return an unfitted pipeline that takes images in 0..255.

    Args:
        name: linear, pairwise_linear, nearest_neighbours, pca_quadratic, rbf, mlp_300, mlp_1000,
            mlp_300_100 or mlp_1000_150.
        seed: For those that draw at random.
    """
    if name not in BASELINES:
        raise ValueError(f"Unknown baseline {name!r}; choose one of {', '.join(BASELINES)}.")
    return make_pipeline(FunctionTransformer(_vectors), *BASELINES[name](seed))

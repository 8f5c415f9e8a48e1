"""`kmeans` and `Mixture` as estimators. A row of zeros has no direction, and gets the label -1."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin

from dasksphere.groups.kmeans import KMeans, kmeans
from dasksphere.sklearn.conventions import for_rows, seed_of, training_rows


class SphericalKMeans(ClusterMixin, BaseEstimator):
    """`dasksphere.kmeans`. It sets `cluster_centers_`, `labels_`, `inertia_` and `n_iter_`."""

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        n_init: int | None = None,
        tol: float = 1e-6,
        max_iter: int = 1000,
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_init = n_init
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        options = self.get_params()
        seed = seed_of(options.pop("random_state"))
        self.result_ = kmeans(training_rows(self, X), seed=seed, **options)
        self.cluster_centers_ = self.result_.centers.values
        self.inertia_ = float(self.result_.inertia)
        self.n_iter_ = self.result_.n_iter
        self.labels_ = self.predict(X)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return for_rows(self, X, KMeans.predict, -1)

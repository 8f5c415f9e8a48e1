"""Where scikit-learn's conventions differ from dasksphere's."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

FLOATS = (np.float64, np.float32)


def training_rows(estimator: Any, X: Any, space: str = "sphere") -> np.ndarray:
    """The validated samples. On the sphere, rows of zeros have no direction and are left out."""
    X = validate_data(estimator, X, dtype=FLOATS, ensure_min_samples=2, ensure_min_features=2)
    return X if space != "sphere" or (kept := X.any(axis=1)).all() else X[kept]


def for_rows(
    estimator: Any, X: Any, method: Callable[..., Any], blank: Any, space: str = "sphere"
) -> np.ndarray:
    """method(result, X) as a plain array, with `blank` for rows that have no direction."""
    check_is_fitted(estimator)
    X = validate_data(estimator, X, dtype=FLOATS, reset=False)
    zero = ~X.any(axis=1) & (space == "sphere")
    values = np.array(method(estimator.result_, np.where(zero[:, None], 1, X) if zero.any() else X))
    values[zero] = blank
    return values


def seed_of(random_state: Any) -> int:
    """An integer stays as it is, so that an adapter agrees with its function."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))

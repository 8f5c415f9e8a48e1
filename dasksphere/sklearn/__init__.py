"""dasksphere's methods as scikit-learn estimators. Each keeps its full result as `result_`."""

from dasksphere.extras import require

require("sklearn", extra="sklearn")

from dasksphere.sklearn.clusterers import SphericalKMeans, SphericalMixture  # noqa: E402
from dasksphere.sklearn.transformers import ProcrustesAligner, SphericalPCA  # noqa: E402

__all__ = ["ProcrustesAligner", "SphericalKMeans", "SphericalMixture", "SphericalPCA"]

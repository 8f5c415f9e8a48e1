"""Plots of arrays. Each takes `ax=` and returns matplotlib axes; results' methods call these."""

from dasksphere.plot.charts import paths, scores, scree
from dasksphere.plot.features import difference, variation
from dasksphere.plot.nets import region, stereonet
from dasksphere.plot.points import landmarks, residuals

__all__ = [
    "difference",
    "landmarks",
    "paths",
    "region",
    "residuals",
    "scores",
    "scree",
    "stereonet",
    "variation",
]

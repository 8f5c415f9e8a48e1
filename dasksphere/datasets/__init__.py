"""Data to learn and test with: published tables, and a synthetic cortical cohort of any size."""

from dasksphere.datasets.chang import hands, sandstone
from dasksphere.datasets.cortex import cortical, cortical_truth

__all__ = ["cortical", "cortical_truth", "hands", "sandstone"]

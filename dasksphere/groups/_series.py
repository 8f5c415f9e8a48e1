"""Samples that are steps in time, whose autocorrelation passes for an effect."""

import numpy as np

from dasksphere._math.tolerances import EPS
from dasksphere.design import time_order
from dasksphere.design._math.autocorrelation import Autocorrelation, smoothness
from dasksphere.engine.operator import GRAM_SAMPLES
from dasksphere.errors import InputError
from dasksphere.groups._math.findings import Finding
from dasksphere.groups._math.linear_model import Hypothesis
from dasksphere.groups._math.partition import Partition
from dasksphere.groups._math.points import Points, at_unit_scale
from dasksphere.labels.axes import Samples

# How far autocorrelation moves the statistic, in its standard deviations, for a test to reject
# about 8% in place of 5%; and how often independent samples may be taken for correlated.
_SHIFTED, _FALSE_ALARMS = 0.25, 0.01
_SMOOTH = 0.1  # the lag-1 autocorrelation of a term below which that of the noise hardly matters
_REMEDY = (
    "Give their covariance=, such as r ** abs(i - j) between steps i and j for an autocorrelation "
    "of r. If they are independent, pass covariance='independent', or --independent."
)


def time_steps(samples: Samples) -> np.ndarray | None:
    """The positions of the earliest samples, in order, if the samples are steps in time."""
    order = time_order(samples)
    return None if order is None else order[:GRAM_SAMPLES].copy()


def unless_autocorrelated(
    found: Finding, hypothesis: Hypothesis, steps: np.ndarray, points: Points
) -> Finding:
    if _is_autocorrelated(hypothesis.partition(), points, steps):
        raise InputError(
            f"The samples are autocorrelated in time, which would pass for an effect. {_REMEDY}"
        )
    return found


def unless_slow(found: Finding, hypothesis: Hypothesis, steps: np.ndarray) -> Finding:
    """Where no read brings neighbours together, only the term can be judged."""
    if smoothness(hypothesis.model.basis(steps) @ hypothesis.tested) > _SMOOTH:
        raise InputError(
            "The samples are steps in time, and a term varies slowly, so any autocorrelation would "
            f"pass for an effect. It cannot be checked for this test or this many steps. {_REMEDY}"
        )
    return found


def _is_autocorrelated(partition: Partition, points: Points, steps: np.ndarray) -> bool:
    """Whether the residuals and the term both resemble their neighbours in time, enough to matter.

    Lag-1 autocorrelations r and a inflate the term's sum of squares by 2 r a / (1 - r a).
    """
    basis = np.hstack([partition.null_basis, partition.tested])
    found = Autocorrelation.of(at_unit_scale(points.without(basis)).gram(), steps, basis)
    product = found.value * smoothness(partition.tested[steps])
    shift = np.sqrt(2 * partition.tested.shape[1]) * product / max(1 - product, EPS)
    return bool(found.pvalue < _FALSE_ALARMS and shift > _SHIFTED * found.chance)

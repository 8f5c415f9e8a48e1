"""Distributions on real and complex spheres of any dimension, and their inference (Dryden 2005)."""

from dasksphere.distributions.base import Distribution
from dasksphere.distributions.bingham import Bingham, ComplexBingham
from dasksphere.distributions.fisher_bingham import FisherBingham
from dasksphere.distributions.kent import Kent
from dasksphere.distributions.uniform import ComplexUniform, Uniform
from dasksphere.distributions.von_mises_fisher import VonMisesFisher
from dasksphere.distributions.watson import ComplexWatson, Watson

FAMILIES: dict[str, type[Distribution]] = {
    "uniform": Uniform,
    "von-mises-fisher": VonMisesFisher,
    "watson": Watson,
    "bingham": Bingham,
    "fisher-bingham": FisherBingham,
    "kent": Kent,
    "complex-uniform": ComplexUniform,
    "complex-watson": ComplexWatson,
    "complex-bingham": ComplexBingham,
}

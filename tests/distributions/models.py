"""One model of each family, on random axes."""

import numpy as np

import dasksphere as dsp


def random_axes(k, p, dtype=float, seed=0):
    return dsp.wiener.uniform_frames(1, k, p, seed, dtype=dtype).values[0]


def model_of(name, p, strength=1.0):
    """`strength` 1 is near Dryden's diffuse regime; 100 is concentrated."""
    k = min(p - 1, 2)
    real, complex_ = random_axes(k, p), random_axes(k, p, complex)
    a = strength * (p + 10) * np.array([0.4, 0.25])[:k]
    kappa, mu = strength * 3 * p**0.5, random_axes(1, p, seed=1)[0]
    return {
        "uniform": lambda: dsp.Uniform(p),
        "von-mises-fisher": lambda: dsp.VonMisesFisher(mu, kappa * strength),
        "watson": lambda: dsp.Watson(real, a[0]),
        "girdle": lambda: dsp.Watson(real[0], -10 * a[0]),
        "bingham": lambda: dsp.Bingham(real, a),
        "fisher-bingham": lambda: dsp.FisherBingham(dsp.exp_map(real[0], mu / 2), kappa, real, a),
        "kent": lambda: dsp.Kent(random_axes(3, 3), 10 * strength, 3 * strength),
        "complex-uniform": lambda: dsp.ComplexUniform(p),
        "complex-watson": lambda: dsp.ComplexWatson(complex_[0], 2 * a[0]),
        "complex-bingham": lambda: dsp.ComplexBingham(complex_, 2 * a),
    }[name]()


def refit(model, x, **options):
    rank = {"rank": model.rank} if hasattr(model, "rank") else {}
    return type(model).fit(x, **rank, **options)


FAMILIES = list(dsp.distributions.FAMILIES)
WITH_PARAMETERS = [name for name in FAMILIES if "uniform" not in name]

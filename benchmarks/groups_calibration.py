"""Error rates of the group tests and of atypicality, by simulation.

    python -m benchmarks.groups_calibration [cortical] [confounded] [unequal] [power] [atypicality]

`cortical` needs ../shared/data/cortical.npz; the other data are synthetic.
"""

import sys
from pathlib import Path

import numpy as np

import dasksphere as dsp
from benchmarks.harness import print_table

DRAWS = 2000
BOTH_WAYS = ["Default", "Its map", "equal_spread=True", "Its map"]
CORTICAL = Path(__file__).resolve().parents[2] / "shared" / "data" / "cortical.npz"


def rates(pvalues_of):
    """The share of p-values at or below 0.05, for each that `pvalues_of(rng, seed)` returns."""
    pvalues = [pvalues_of(np.random.default_rng([1, seed]), seed) for seed in range(DRAWS)]
    return [f"{rate:.1%}" for rate in (np.array(pvalues, float) <= 0.05).mean(axis=0)]


def cortical():
    data = dict(np.load(CORTICAL))
    x = dsp.Cohort(data["x"]).cache()

    def pvalues(rng, seed):
        groups, options = rng.permutation(data["group"]), {"n_permutations": 199, "seed": seed}
        found = dsp.compare(x, groups, maps=True, **options)
        classic = dsp.compare(x, groups, test="watson-williams", **options)
        return found.pvalue, found.feature_pvalue.min(), classic.pvalue, classic.pvalue_asymptotic

    header = ["Default", "Any feature of the map", "Watson-Williams", "Its F distribution"]
    print_table(header, [rates(pvalues)])


def confounded():
    def simulate(n, p, noise):
        def pvalues(rng, seed):
            groups = np.arange(n) < n // 3
            age = rng.normal(size=n) + groups
            x = 5 + noise(rng, (n, p)) / np.arange(1, p + 1) + np.outer(age, np.cos(range(p))) / 5
            options = {"n_permutations": 199, "seed": seed}
            found = dsp.compare(x, groups, covariates=age, maps=True, **options)
            return (
                found.pvalue,
                found.feature_pvalue.min(),
                dsp.compare(x, groups, **options).pvalue,
            )

        return rates(pvalues)

    cases = {
        "40 x 200, normal": (40, 200, np.random.Generator.standard_normal),
        "15 x 3, normal": (15, 3, np.random.Generator.standard_normal),
        "40 x 200, t with 3 df": (40, 200, lambda rng, shape: rng.standard_t(3, shape)),
    }
    header = ["Errors", "Given age", "Any feature of the map, given age", "Ignoring age"]
    print_table(header, [[name, *simulate(*case)] for name, case in cases.items()])


def both_ways(x, groups, seed):
    options = {"space": "euclidean", "n_permutations": 199, "seed": seed, "maps": True}
    both = [dsp.compare(x, groups, equal_spread=equal, **options) for equal in (False, True)]
    return [p for found in both for p in (found.pvalue, found.feature_pvalue.min())]


def unequal():
    def simulate(small, spread, noise=np.random.Generator.standard_normal):
        groups = np.arange(40) < small
        scales = np.where(groups[:, None], spread, 1)
        return rates(lambda rng, seed: both_ways(noise(rng, (40, 200)) * scales, groups, seed))

    def skewed(rng, shape):
        return rng.exponential(size=shape) - 1

    falling = 1 / np.arange(1, 201)
    cases = {
        "10 and 30, 1.2 times the spread": (10, 1.2),
        "10 and 30, twice the spread": (10, 2),
        "10 and 30, half the spread": (10, 0.5),
        "20 and 20, twice the spread": (20, 2),
        "10 and 30, the same total in a few features": (10, falling / np.mean(falling**2) ** 0.5),
        "10 and 30, 1.5 times the spread, exponential": (10, 1.5, skewed),
    }
    header = ["Sizes, and the first group's errors", *BOTH_WAYS]
    print_table(header, ([name, *simulate(*case)] for name, case in cases.items()))


def power():
    def simulate(small):
        groups = np.arange(40) < small
        shift = np.outer(groups, np.arange(200) < 3) * 4 * np.sqrt(1 / small + 1 / (40 - small))
        return rates(lambda rng, seed: both_ways(rng.normal(size=(40, 200)) + shift, groups, seed))

    rows = ([f"{small} and {40 - small}", *simulate(small)] for small in (20, 10, 4))
    print_table(["Groups", *BOTH_WAYS], rows)


def atypicality():
    def flagged(cohorts, k):
        shares = []
        for old, new in cohorts:
            model = dsp.atypicality(old, k)
            assessed = model.assess(new)
            in_sample = np.quantile(model.assess(old).residual, 0.95)
            shares.append([assessed.atypical.mean(), (assessed.residual > in_sample).mean()])
        return [f"{share:.1%}" for share in np.mean(np.array(shares, float), axis=0)]

    rng = np.random.default_rng(0)

    def splits(x, n, count=300):
        return (np.split(x[rng.permutation(len(x))[: n + 100]], [n]) for _ in range(count))

    spiked = 10 + rng.standard_normal((4000, 2000)) * np.r_[20, 10, 5, np.ones(1997)]
    rows = {
        "39 x 2,000, three spikes, 3 components": flagged(splits(spiked, 39), 3),
        "The same, 10 components": flagged(splits(spiked, 39), 10),
        "199 x 10, 3 components": flagged(splits(spiked[:, :10], 199), 3),
    }
    if CORTICAL.exists():
        x = np.load(CORTICAL)["x"]
        rows["59 x 500 of the cortical data, 5 components"] = flagged(splits(x, 59, 1000), 5)
    header = ["Fitted to", "New subjects flagged", "By the fitted subjects' own 95th percentile"]
    print_table(header, [[name, *row] for name, row in rows.items()])


if __name__ == "__main__":
    parts = {f.__name__: f for f in (cortical, confounded, unequal, power, atypicality)}
    for part in sys.argv[1:] or parts:
        parts[part]()

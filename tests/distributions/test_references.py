"""High-precision constants, and maximum-likelihood fits to public data."""

import json

import numpy as np
import pytest
from scipy.linalg import helmert

import dasksphere as dsp


def first(p, k=1):
    return np.eye(k, p)


BUILDERS = {
    "von_mises_fisher": lambda p, kappa: dsp.VonMisesFisher(first(p)[0], kappa),
    "watson": lambda p, h, kappa: dsp.Watson(first(p, h), kappa),
    "complex_watson": lambda p, kappa: dsp.ComplexWatson(first(p)[0], kappa),
    "bingham": lambda p, concentrations: dsp.Bingham(first(p, len(concentrations)), concentrations),
    "complex_bingham": lambda p, concentrations: dsp.ComplexBingham(np.eye(p), concentrations),
    "fisher_bingham": lambda p, kappa, concentration: dsp.FisherBingham(
        first(p)[0], kappa, first(p), [concentration]
    ),
}


@pytest.mark.parametrize("family", BUILDERS)
def test_log_constants(shared_data, family):
    for case in json.loads((shared_data / "log_constants.json").read_text())[family]:
        expected = case.pop("log_c")
        found = float(BUILDERS[family](**case).log_constant)
        assert found == pytest.approx(expected, rel=1e-9, abs=1e-9)


def samples_with(key, reference, dataset):
    """Each reference under `key`, with the rows that it was fitted to."""
    for name, sections in reference.items():
        for section, values in sections.items() if isinstance(sections, dict) else ():
            if isinstance(values, dict) and key in values:
                data, suffix = dataset(name), section.partition("_")[2]
                if suffix in data:
                    yield data[suffix], values[key]
                else:
                    whole = suffix in ("", "all")
                    yield data["x"] if whole else data["x"][data["group"] == suffix], values[key]


def close(expected):
    return pytest.approx(np.array(expected), rel=1e-7, abs=1e-7)


def assert_same_axes(found, expected):
    found, expected = np.atleast_2d(found, expected)
    assert found * np.sign(np.vecdot(found, expected))[:, None] == close(expected)


def test_von_mises_fisher(reference, dataset):
    cases = list(samples_with("vmf", reference, dataset))
    assert len(cases) == 11
    for x, expected in cases:
        model = dsp.VonMisesFisher.fit(x)
        assert [model.kappa, model.loglik] == close([expected["kappa"], expected["loglik"]])
        if "mu" in expected:
            assert model.mu.values == close(expected["mu"])


def test_watson(reference, dataset):
    cases = list(samples_with("watson", reference, dataset))
    assert len(cases) == 11
    for x, expected in cases:
        for kind in ("bipolar", "girdle", "auto"):
            model = dsp.Watson.fit(x, kind=kind)
            wanted = expected.get(kind, expected[expected["best"]])
            assert [model.kappa, model.loglik] == close([wanted["kappa"], wanted["loglik"]])
            assert_same_axes(model.axes, wanted["axis"])


def test_watson_in_high_dimensions(reference, dataset):
    cases = list(samples_with("watson_bipolar_kappa", reference, dataset))
    assert len(cases) == 3
    for x, kappa in cases:
        assert float(dsp.Watson.fit(x).kappa) == close(kappa)


def test_bingham(reference, dataset):
    cases = list(samples_with("bingham", reference, dataset))
    assert len(cases) == 11
    for x, expected in cases:
        model = dsp.Bingham.fit(x)
        a = np.append(model.concentrations, 0)
        assert a - a[0] == close(expected["concentrations"])
        assert float(model.loglik) == close(expected["loglik"])


def test_kent(reference, dataset):
    cases = list(samples_with("kent", reference, dataset))
    assert len(cases) == 7
    for x, expected in cases:
        model, wanted = dsp.Kent.fit(x), expected["mle"]
        names = ["kappa", "beta", "loglik", "unimodal"]
        assert [float(getattr(model, name)) for name in names] == close([wanted[n] for n in names])
        assert_same_axes(model.axes, wanted["axes"])


@pytest.mark.parametrize(
    ("name", "section", "array"),
    [
        ("apes", "shape", "x"),
        ("digit3", "shape", "x"),
        ("mice", "shape", "x"),
        ("mice", "shape_outlines", "outlines"),
    ],
)
def test_complex_watson(reference, dataset, name, section, array):
    landmarks = dataset(name)[array] @ [1, 1j]
    model = dsp.ComplexWatson.fit(landmarks @ helmert(landmarks.shape[1]).T)
    assert float(model.kappa) == close(reference[name][section]["complex"]["watson_kappa"])

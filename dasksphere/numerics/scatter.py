"""The components of tall data from its p by p scatter matrix S = sum w x x*.

The summary's rows are the features, already scaled and weighted, and its probe is the mean.
"""

import numpy as np

from dasksphere.numerics import spectra
from dasksphere.numerics.spectra import Components, Eigenbasis, Question, Reread
from dasksphere.numerics.sums import Summary


def eigenbasis(scatter: Summary, question: Question) -> Eigenbasis:
    return spectra.eigenbasis(
        matrix(scatter, question.center), float(np.trace(scatter.product).real)
    )


def reread(
    scatter: Summary, basis: Eigenbasis, question: Question, k: int, tol: float
) -> Reread | None:
    """The second read that k eigenvalues need to meet `tol`, if any."""
    need = spectra.shortfall(scatter, 1.0, basis, k, tol)
    if need is None:
        return None
    turn = basis.vectors.conj().T if need == "rotation" else None
    return Reread(turn, scatter.probe if question.center else None)


def components(
    scatter: Summary,
    basis: Eigenbasis,
    request: Reread | None,
    again: Summary | None,
    question: Question,
    k: int,
) -> Components:
    """The leading k components. Their scores need another read."""
    mean = scatter.probe
    if request is not None and again is not None:
        back = np.eye(len(mean)) if request.basis is None else request.basis.conj().T
        mean = back @ again.probe + (0 if request.origin is None else request.origin)
        values, vectors, _ = spectra.root_spectrum(
            spectra.graded_root(matrix(again, question.center), again.product),
            spectra.reread_floor(scatter, basis.magnitude),
        )
        vectors, total, rest = back @ vectors[:, :k], values.sum(), values[1:].sum()
    else:
        values, vectors = basis.values, basis.vectors[:, :k]
        total, rest = basis.trace, basis.trace - values[0]
    reference = spectra.reference_vector(np.arange(len(mean)))
    mean_score = None if question.center else np.vdot(vectors[:, 0], mean)
    turn = spectra.orientation(reference @ vectors, values[:k], mean_score)
    return Components(values[:k], total, rest, np.vstack([(vectors * turn).T, mean]), None)


def matrix(scatter: Summary, center: bool) -> np.ndarray:
    if not center:
        return scatter.product
    return scatter.product - np.outer(scatter.probe, scatter.probe.conj())

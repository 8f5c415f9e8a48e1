"""Lloyd's assignment of one tile of samples, for several restarts at once.

The labels and sums are those that float64 gives, at a fraction of the cost. Samples are scored in
their own precision, and only near ties again in float64. Bounds on each sample's scores, after
Hamerly (2010), skip those whose centre cannot have changed. Only samples that move are summed.

A sample x scores x . (c - r) for a centre c, where r is one fixed point among the centres. So
float32 keeps the differences between centres, however small. When c moves by d, that score moves by
r . d + (x - r) . d, and the last term is at most |x - r| |d|.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from dasksphere._math.arrays import fits_single, real_view, squared_lengths
from dasksphere._math.sphere import length
from dasksphere._math.tile_sizes import CACHE_TILE, row_tiles

# convert(rows, which) gives rows[which] in double precision and their lengths, or refuses them.
RowConverter = Callable[[NDArray, slice | NDArray], tuple[NDArray, NDArray]]

_LEAST_ROWS = 256  # of a product that BLAS runs at speed
_MANY = 64  # clusters, from which NumPy searches faster along each sample's scores than across
_FEW = 32  # centres, up to which reading the samples costs more than multiplying them
_SAFE_LENGTHS = 1e-15, 1e15  # for products and squares in float32
_WORTH_GATHERING = 0.5  # the share of a tile's rows, above which all are scored
_SLACK = 1e-9  # relative, for the rounding of a bound
_SCORED_TILE = 12 * CACHE_TILE  # values; smaller tiles leave threads waiting for the interpreter
_PROBED = 256  # samples, by which a tile judges how many centres to score exactly
_SAMPLES_PER_KEPT_SUM = 8


class Contrasts(NamedTuple):
    """Centres (restarts, k, p) as they are scored."""

    centers: NDArray
    reference: NDArray  # (p,): r
    rounded: NDArray  # c - r, in the precision of the samples
    rounding: float  # a bound on the error of a score

    @classmethod
    def of(cls, centers: NDArray, reference: NDArray, stored: np.dtype) -> Self:
        precision = np.finfo(np.float32 if fits_single(stored) else float)
        exact = centers - reference
        rounding = 2 * precision.eps * np.sqrt(len(reference)) * length(exact).max()
        return cls(centers, reference, exact.astype(precision.dtype), float(rounding))


class CenterMoves(NamedTuple):
    """From the previous pass to this one."""

    number: int  # of this pass
    restarts: NDArray  # those of the previous pass that go on
    shifts: NDArray  # (restarts, k): r . d
    drifts: NDArray  # (restarts, k): |d|
    spreads: NDArray | None  # of few centres, the largest |d' - d| over the others

    @classmethod
    def of(cls, number: int, restarts: NDArray, steps: NDArray, reference: NDArray) -> Self:
        spreads = None
        if steps.shape[1] < _MANY:
            products = steps @ steps.swapaxes(1, 2)
            squares = products.diagonal(axis1=1, axis2=2) * (1 + _SLACK)
            spreads = np.sqrt((squares[:, None] + squares[..., None] - 2 * products).max(axis=2))
        return cls(number, restarts, steps @ reference, length(steps), spreads)


class Ranking(NamedTuple):
    """For each restart and sample. As centres move, best - second bounds the margin below."""

    labels: NDArray
    best: NDArray  # the score of its centre
    second: NDArray  # the highest other score


@dataclass
class Assignment:
    """A tile's samples after some pass."""

    number: int
    ranking: Ranking
    lengths: NDArray  # (m,)
    radii: NDArray  # (m,): |x - r|
    sums: NDArray | None  # (restarts, k, p): of the weighted unit rows, if worth keeping
    members: NDArray  # (restarts, k): the samples that have weight

    @property
    def nbytes(self) -> int:
        arrays = *self.ranking, self.lengths, self.radii, self.sums
        return sum(array.nbytes for array in arrays if array is not None)


def assign(
    rows: NDArray,
    weights: NDArray,
    convert: RowConverter,
    contrasts: Contrasts,
    moves: CenterMoves,
    earlier: Assignment | None,
) -> tuple[Assignment, NDArray]:
    """The assignment of unscaled rows, and their sums. `earlier` saves work, and is overwritten."""
    k = contrasts.centers.shape[1]
    if earlier is None or earlier.number != moves.number - 1:
        ranking, lengths = _ranked(rows, convert, contrasts)
        sums, radii = _sums_and_radii(rows, weights, convert, ranking.labels, contrasts)
        members = _counted(ranking.labels, weights, k)
    else:
        lengths, radii = earlier.lengths, earlier.radii
        ranking = Ranking(*(_going_on(array, moves) for array in earlier.ranking))
        members = earlier.members[moves.restarts]
        _loosen(ranking, rows, lengths, radii, contrasts, moves)
        moved, before = _refresh(ranking, rows, lengths, convert, contrasts)
        after = ranking.labels[:, moved]
        members += _counted(after, weights[moved], k) - _counted(before, weights[moved], k)
        if earlier.sums is None:
            sums = _sums_and_radii(rows, weights, convert, ranking.labels, contrasts)[0]
        else:
            sums = earlier.sums[moves.restarts]  # a copy
            _transfer(sums, rows, weights, convert, moved, before, after)
    is_worth_keeping = _SAMPLES_PER_KEPT_SUM * members.size <= len(rows)
    kept = sums if is_worth_keeping else None
    return Assignment(moves.number, ranking, lengths, radii, kept, members), sums


def assign_sparse(
    rows: sparse.csr_array, weights: NDArray, convert: RowConverter, centers: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """The labels, sums and members of sparse rows, which are cheap to score exactly every time."""
    (restarts, k, _), (rows, lengths) = centers.shape, convert(rows, slice(None))
    columns = np.ascontiguousarray(centers.view(rows.dtype).reshape(restarts * k, -1).conj().T)
    labels = np.empty((restarts, len(lengths)), np.int16)
    for part in row_tiles(len(lengths), restarts * k, _LEAST_ROWS, size=4 * CACHE_TILE):
        labels[:, part] = (rows[part] @ columns).real.reshape(-1, restarts, k).argmax(axis=2).T
    clusters, m = labels + np.arange(0, restarts * k, k)[:, None], len(lengths)
    entries = (weights / lengths).repeat(restarts), clusters.T.ravel(), np.arange(m + 1) * restarts
    sums = (sparse.csc_array(entries, (restarts * k, m)).tocsr() @ rows).toarray()
    return labels, real_view(sums).reshape(centers.shape), _counted(labels, weights, k)


def nearest_centers(rows: NDArray, convert: RowConverter, centers: NDArray) -> NDArray:
    """(m,): the label of each unscaled row."""
    centers = real_view(centers.astype(np.result_type(rows, centers)))
    contrasts = Contrasts.of(centers[None], centers.mean(axis=0), rows.dtype)
    return _ranked(rows, convert, contrasts)[0].labels[0]


def _going_on(array: NDArray, moves: CenterMoves) -> NDArray:
    return array if len(array) == len(moves.restarts) else array[moves.restarts]


def _ranked(
    rows: NDArray,
    convert: RowConverter,
    contrasts: Contrasts,
    lengths: NDArray | None = None,
    which: NDArray | None = None,
) -> tuple[Ranking, NDArray]:
    """Of all the rows or of those at `which`, and their lengths. These need not be exact."""
    (restarts, k, p), dtype = contrasts.rounded.shape, contrasts.rounded.dtype
    shape = restarts, len(rows if which is None else which)
    found = Ranking(np.empty(shape, np.int16), np.empty(shape, dtype), np.empty(shape, dtype))
    if lengths is None:
        own = np.empty(shape[1], dtype)
    else:
        own = lengths if which is None else lengths[which]
    for part in row_tiles(shape[1], 4 * restarts * k + p, _LEAST_ROWS, _SCORED_TILE):
        values = rows[part] if which is None else rows.take(which[part], axis=0)
        values = real_view(values).astype(dtype, copy=False)
        if lengths is None:
            own[part] = length(values)
        for whole, piece in zip(found, _top_two(values, contrasts.rounded), strict=True):
            whole[:, part] = piece
    least, most = _SAFE_LENGTHS
    own = np.where((least < own) & (own < most), own, np.nan)
    for scores in found[1:]:
        scores /= own
    (unsure,) = np.nonzero(_may_change(found, contrasts))
    for part in row_tiles(len(unsure), restarts * k + p, _LEAST_ROWS):
        places = unsure[part]
        values, exact = convert(rows, places if which is None else which[places])
        again = _top_two(
            real_view(values) / exact[:, None], contrasts.centers - contrasts.reference
        )
        for whole, piece in zip(found, again, strict=True):
            whole[:, places] = piece
    return found, own


def _may_change(ranking: Ranking, contrasts: Contrasts) -> NDArray:
    """(m,), and true for NaN."""
    return ~(ranking.best - ranking.second > 2 * contrasts.rounding).all(axis=0)


def _top_two(rows: NDArray, vectors: NDArray) -> Ranking:
    restarts, k, p = vectors.shape
    if k >= _MANY:
        scores = (rows @ vectors.reshape(-1, p).T).reshape(-1, k)
        labels = scores.argmax(axis=1)
        places = np.arange(0, scores.size, k) + labels
        best = scores.take(places)
        scores.put(places, -np.inf)
        found = labels, best, scores.max(axis=1)
        return Ranking(*(each.reshape(-1, restarts).T for each in found))
    scores = _scores_by_center(rows, vectors.reshape(-1, p)).reshape(restarts, k, -1)
    best = scores.max(axis=1)
    countdown = np.arange(k - 1, -1, -1, dtype=np.uint8)[:, None]
    labels = k - 1 - ((scores == best[:, None]).view(np.uint8) * countdown).max(axis=1)
    first_rows = np.arange(0, restarts * k, k)[:, None]
    scores.put((first_rows + labels) * len(rows) + np.arange(len(rows)), -np.inf)
    return Ranking(labels, best, scores.max(axis=1))


def _scores_by_center(rows: NDArray, vectors: NDArray) -> NDArray:
    """(vectors, rows). For few vectors, the transposed product is quicker, even with a copy."""
    if len(vectors) <= _FEW:
        return np.ascontiguousarray((rows @ vectors.T).T)
    return vectors @ rows.T


def _loosen(
    ranking: Ranking,
    rows: NDArray,
    lengths: NDArray,
    radii: NDArray,
    contrasts: Contrasts,
    moves: CenterMoves,
) -> None:
    """Keep the bounds true as the centres move. Those that move farthest are scored exactly."""
    dtype = ranking.best.dtype
    slip = np.finfo(dtype).eps * (np.abs(moves.shifts).max() + contrasts.rounding)
    if moves.spreads is not None:  # only the margin matters, and this bound on its loss is tighter
        leads = moves.shifts.max(axis=1, keepdims=True) - moves.shifts + slip
        for labels, second, lead, spread in zip(
            ranking.labels.astype(np.intp), ranking.second, leads, moves.spreads, strict=True
        ):
            second += lead.astype(dtype).take(labels) + radii * spread.astype(dtype).take(labels)
        return
    for labels, best, second, vectors, shifts, drifts in zip(
        *ranking,
        contrasts.rounded,
        moves.shifts.astype(dtype),
        moves.drifts.astype(dtype),
        strict=True,
    ):
        order = np.argsort(-drifts)
        count = _worth_scoring(drifts[order], drifts, labels, best, second, radii)
        fast, slow = order[:count], order[count:]
        best += shifts.take(labels) - radii * drifts.take(labels)
        second += shifts[slow].max() + slip + radii * drifts[slow[0]]
        if count:
            _score_exactly(Ranking(labels, best, second), rows, lengths, vectors, fast)


def _worth_scoring(
    falling: NDArray,
    drifts: NDArray,
    labels: NDArray,
    best: NDArray,
    second: NDArray,
    radii: NDArray,
) -> int:
    """How many centres to score exactly, so that the fewest products are needed in all."""
    k = len(drifts)
    some = slice(None, None, max(1, len(labels) // _PROBED))
    counts = np.arange(0, 2 * k // 3, 8)
    bounds = falling[counts, None]
    losses = radii[some] * (
        bounds + np.where(drifts[labels[some]] > bounds, 0, drifts[labels[some]])
    )
    stale = np.mean(best[some] - second[some] <= losses, axis=1)
    return int(counts[np.argmin(np.where(counts > 0, counts + 24, 0) + 1.5 * k * stale)])


def _score_exactly(
    ranking: Ranking, rows: NDArray, lengths: NDArray, vectors: NDArray, chosen: NDArray
) -> None:
    """Take the `chosen` centres into the bounds of one restart."""
    labels, best, second = ranking
    places, vectors = np.full(len(vectors), -1), vectors[chosen]
    places[chosen] = np.arange(len(chosen))
    for part in row_tiles(len(rows), len(chosen) + _FEW, _LEAST_ROWS, size=2 * CACHE_TILE):
        scores = _scores_by_center(real_view(rows[part]).astype(vectors.dtype, copy=False), vectors)
        place = places[labels[part]]
        (inside,) = np.nonzero(place >= 0)
        own = place[inside], inside
        best[part][inside] = scores[own] / lengths[part][inside]
        scores[own] = -np.inf
        np.maximum(second[part], scores.max(axis=0) / lengths[part], out=second[part])


def _refresh(
    ranking: Ranking, rows: NDArray, lengths: NDArray, convert: RowConverter, contrasts: Contrasts
) -> tuple[NDArray, NDArray]:
    """Score the samples whose bounds overlap. Returns those that moved, and their old labels."""
    (stale,) = np.nonzero(_may_change(ranking, contrasts))
    which = stale if len(stale) < _WORTH_GATHERING * len(rows) else None
    fresh = _ranked(rows, convert, contrasts, lengths, which)[0]
    old = ranking.labels if which is None else ranking.labels.take(which, axis=1)
    (changed,) = np.nonzero((fresh.labels != old).any(axis=0))
    moved = changed if which is None else which[changed]
    before, places = old.take(changed, axis=1), slice(None) if which is None else which
    for whole, piece in zip(ranking, fresh, strict=True):
        for own, values in zip(whole, piece, strict=True):  # a row at a time is far quicker
            own[places] = values
    return moved, before


def _counted(labels: NDArray, weights: NDArray, k: int) -> NDArray:
    return np.array([np.bincount(own, weights > 0, k) for own in labels])


def _add_rows(sums: NDArray, labels: NDArray, factors: NDArray, rows: NDArray) -> None:
    """Add each row times factors[j] to its cluster labels[j, r] in each restart r."""
    (restarts, k, p), m = sums.shape, len(rows)
    flat, clusters = sums.reshape(-1, p), labels + np.arange(0, restarts * k, k)[:, None]
    if k < _FEW:
        membership = np.zeros((restarts * k, m))
        for places, factor in zip(clusters * m + np.arange(m), factors, strict=True):
            membership.ravel()[places] += factor
        flat += membership @ rows
        return
    is_touched = np.bincount(clusters.ravel(), minlength=len(flat)) > 0
    places = (is_touched.cumsum() - 1)[clusters.reshape(-1, m).T].ravel()
    entries = factors.T.repeat(restarts), places, np.arange(m + 1) * (len(factors) * restarts)
    flat[is_touched] += sparse.csc_array(entries, (is_touched.sum(), m)) @ rows


def _sums_and_radii(
    rows: NDArray, weights: NDArray, convert: RowConverter, labels: NDArray, contrasts: Contrasts
) -> tuple[NDArray, NDArray]:
    (restarts, k, p), reference = contrasts.centers.shape, contrasts.reference
    sums, cosines = np.zeros((restarts, k, p)), np.empty(len(rows))
    for part in _summed_tiles(len(rows), sums):
        values, lengths = convert(rows, part)
        cosines[part] = real_view(values) @ reference / lengths
        _add_rows(sums, labels[None, :, part], (weights[part] / lengths)[None], real_view(values))
    squares = np.abs(1 - 2 * cosines + squared_lengths(reference)) + 1e-15
    return sums, np.sqrt(squares).astype(contrasts.rounded.dtype)


def _transfer(
    sums: NDArray,
    rows: NDArray,
    weights: NDArray,
    convert: RowConverter,
    moved: NDArray,
    before: NDArray,
    after: NDArray,
) -> None:
    labels = np.stack([after, before])
    for part in _summed_tiles(len(moved), sums):
        values, lengths = convert(rows, moved[part])
        factors = np.outer([1, -1], weights[moved[part]] / lengths)
        _add_rows(sums, labels[..., part], factors, real_view(values))


def _summed_tiles(count: int, sums: NDArray) -> Iterator[slice]:
    restarts, k, p = sums.shape
    return row_tiles(count, p + restarts * min(k, _FEW), restarts * k, 2 * CACHE_TILE)

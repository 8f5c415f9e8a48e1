"""The state of a long iteration, kept between runs and tied to its data and settings."""

import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from dask.base import tokenize

from dasksphere.engine.lazy import evaluate
from dasksphere.engine.locations import Location, PathLike
from dasksphere.engine.operator import Operator
from dasksphere.errors import StoreError
from dasksphere.numerics.spectra import reference_vector

_FORMAT = "dasksphere checkpoint 1"
_SAME_DATA = 1e-11  # of a sample's length; other chunkings differ by rounding alone


class Checkpoint:
    """One .npz file, replaced whole at each save. With no `path` it keeps nothing.

    Making one reads the data once: a store's name says nothing of what it holds now.
    """

    def __init__(self, path: PathLike | None, op: Operator, **settings: Any) -> None:
        self._location = None if path is None else Location.of(path)
        self.restored: dict[str, np.ndarray] | None = None
        if self._location is None:
            return
        weights = None if op.weights is None else tokenize(op.weights.tolist())
        self._settings = {"shape": [op.n, op.p], "unit": op.unit, "weights": weights, **settings}
        saved = self._read(self._location)
        self._fingerprint = _fingerprint(op)
        if saved is not None:
            self._require_same_data(saved.pop("_fingerprint"), self._location.name)
        self.restored = saved

    def save(self, state: Mapping[str, Any]) -> None:
        if self._location is None:
            return
        fs, draft = self._location.fs, self._location.beside(".partial").path
        fs.makedirs(fs._parent(draft), exist_ok=True)
        header = json.dumps({"format": _FORMAT, "settings": self._settings})
        with fs.open(draft, "wb") as file:
            np.savez(
                file, allow_pickle=False, _header=header, _fingerprint=self._fingerprint, **state
            )
        fs.mv(draft, self._location.path)

    def _read(self, location: Location) -> dict[str, np.ndarray] | None:
        if not location.fs.exists(location.path):
            return None
        try:
            with location.fs.open(location.path, "rb") as file, np.load(file) as archive:
                saved = dict(archive)
            header = json.loads(str(saved.pop("_header")))
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
            header = {}
        if header.get("format") != _FORMAT:
            raise StoreError(f"{location.name} is damaged or is no checkpoint; give another path.")
        differing = [
            name for name, value in self._settings.items() if header["settings"].get(name) != value
        ]
        if differing:
            raise StoreError(
                f"The checkpoint {location.name} is from a run with other settings or data "
                f"({', '.join(differing)}). Delete it, or give another path."
            )
        return saved

    def _require_same_data(self, saved: np.ndarray, name: str) -> None:
        tolerance = _SAME_DATA * np.abs(self._fingerprint).max(axis=1, keepdims=True)
        if not np.all(np.abs(saved - self._fingerprint) <= tolerance):
            raise StoreError(
                f"The checkpoint {name} is from other data. Delete it, or give another path."
            )


def _fingerprint(op: Operator) -> np.ndarray:
    """Each unscaled sample against three fixed vectors, with NaN counted as a number."""
    probes = reference_vector(np.arange(3 * op.p)).reshape(3, op.p) - 1
    layout = op.matrix.layout
    if layout.reads(layout.rows) > 1:
        return evaluate(Operator(op.matrix, unit=False).inner(probes))[0]
    return evaluate(op.map_rows(_probed, probes, raw=True, shape=(3,), dtype=op.dtype))[0]


def _probed(rows: np.ndarray, probes: np.ndarray) -> np.ndarray:
    return np.nan_to_num(rows, nan=np.pi) @ probes.T

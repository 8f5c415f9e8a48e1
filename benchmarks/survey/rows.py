"""Measuring one row of the survey, and judging it."""

import time
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from benchmarks.survey.inputs import OWN, PLAIN
from benchmarks.survey.interfaces import LONG_SECONDS, best, clear, decoding_seconds, stored_bytes

VERDICTS = ["floor", "peer", "fixed cost", "scheduling", "explained", "MISSED"]
FLOOR_TARGET, PEER_TARGET = 1.5, 2.0
_SCHEDULING_SHARE = 1 / 3  # of the profile: so much alone takes a row from its floor to the target
_SLOW_PEER = 2.0  # seconds, beyond which a peer is not given ten times the input


@dataclass(frozen=True)
class Row:
    area: str
    function: str
    input: str
    size: str
    variant: str
    interface: str
    ms: float
    peak_mb: float
    passes: float | None
    floor_ms: float
    peer: str
    peer_ms: float | None
    inexact_peers: str
    verdict: str  # one of VERDICTS
    profile: str


class Surveyor:
    """Remembers floors and peers, which interfaces share, and each case's time on small input."""

    def __init__(self):
        self._baselines, self._fixed, self._reading, self._slow_peers = {}, {}, {}, set()
        self._start = cache(lambda interface: interface.start_seconds())

    def row(self, case, trial, data, interface):
        settle, run = partial(interface.settle, data), partial(interface.run, trial, data)
        if data.size == "small":  # loads the modules
            settle()
            run()
        settle()
        start = time.perf_counter()
        seen = interface.watched(trial, data)
        seconds, result = time.perf_counter() - start, None
        if seconds < LONG_SECONDS:
            again, result = best(run, settle, least=1)
            seconds = min(seconds, again)
        floor, peer, peer_seconds, inexact = self._baseline(case, trial, data, result)
        stored = interface.name != "numpy" and data.kind is not OWN
        floor_reading, peer_reading = trial.reads * self._reads(data) if stored else (0, 0)
        floor += floor_reading + self._start(interface)
        peer_seconds += peer_reading + self._start(interface) * (interface.name == "command")
        if data.size == "small":
            self._fixed[case, interface.name] = seconds
        fixed = self._fixed.get((case, interface.name))
        verdict = _verdict(seconds, floor, peer_seconds, fixed) or _excuse(case, seen.profile)
        return Row(
            case.area, case.name, data.kind.name, data.size, data.variant * (data.variant != PLAIN),
            interface.name, _ms(seconds), round(seen.peak / 1e6),
            round(seen.read / stored_bytes(data), 1) if stored and data.size != "small" else None,
            _ms(floor), peer, _ms(peer_seconds) if peer else None, ", ".join(inexact), verdict,
            "" if verdict in ("floor", "peer") else _leaders(seen.profile),
        )  # fmt: skip

    def _baseline(self, case, trial, data, ours):
        """The floor's seconds, the fastest peer's name and seconds, and the inexact peers."""
        key = case, data.size, data.variant
        if key not in self._baselines:
            times, inexact = {}, []
            for name, peer in trial.peers.items():
                if data.size == "ten times" and (case, name) in self._slow_peers:
                    continue
                seconds, theirs = best(peer, partial(clear, data))
                if seconds > _SLOW_PEER and data.variant == PLAIN:
                    self._slow_peers.add((case, name))
                if trial.agrees is None or ours is None or trial.agrees(ours, theirs):
                    times[name] = seconds
                else:
                    inexact.append(name)
            fastest = min(times, key=times.get, default="")
            floor = best(trial.floor, partial(clear, data))[0]
            self._baselines[key] = floor, fastest, times.get(fastest, np.nan), inexact
        return self._baselines[key]

    def _reads(self, data):
        """Seconds to read the input by zstd alone, and by xarray."""
        if data.store not in self._reading:
            self._reading[data.store] = np.array([decoding_seconds(data), best(data.read)[0]])
        return self._reading[data.store]


def _verdict(seconds, floor, peer_seconds, fixed):
    if seconds <= FLOOR_TARGET * floor:
        return "floor"
    if PEER_TARGET * seconds <= peer_seconds:
        return "peer"
    if fixed and seconds <= FLOOR_TARGET * (floor + fixed):
        return "fixed cost"
    return None


def _excuse(case, profile):
    if profile["distributed"] + profile["dask"] > _SCHEDULING_SHARE * profile.total():
        return "scheduling"
    return "explained" if case.why else "MISSED"


def _ms(seconds):
    return float(f"{1e3 * seconds:.3g}")


def _leaders(profile):
    total = profile.total() or 1
    return ", ".join(f"{name} {count / total:.0%}" for name, count in profile.most_common(3))

"""The errors that dasksphere raises."""

from collections.abc import Collection
from numbers import Real
from typing import Any


class InputError(ValueError):
    """Data or an argument cannot be used. The message names it and the remedy."""


class StoreError(InputError):
    """A file or store is missing, damaged, or not safe to write."""


class ConvergenceError(RuntimeError):
    """An iteration stopped short of its tolerance; `last_iterate` is where it stood."""

    def __init__(self, message: str, last_iterate: Any = None) -> None:
        super().__init__(message)
        self.last_iterate = last_iterate


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse an option that is not one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(
            f"{name}={value!r} is not known; use one of {', '.join(map(repr, choices))}."
        )


def require_count(name: str, value: Any, least: int = 1) -> int:
    """Return `value` as an int, refusing anything but a whole number of at least `least`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def require_fraction(name: str, value: Any) -> float:
    """Return `value` as a float, refusing anything but a number strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} must be a number between 0 and 1, not {value!r}.")
    return float(value)

"""Values that are computed at once from NumPy input, and later from dask input."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, TypeAlias, TypeVar, overload

import dask
import dask.array as da
import numpy as np
from dask.base import is_dask_collection
from dask.utils import funcname
from numpy.typing import ArrayLike, DTypeLike

from dasksphere.engine import _driver
from dasksphere.engine._costs import Cost, Costed
from dasksphere.engine._graphs import Layer as Layer
from dasksphere.engine._graphs import Lazy as Lazy
from dasksphere.engine._graphs import is_lazy as is_lazy
from dasksphere.engine._graphs import reading as reading
from dasksphere.engine._passes.heap import hand_back
from dasksphere.engine._passes.layout import SLACK
from dasksphere.engine._progress import progress

T = TypeVar("T")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
E = TypeVar("E")
F = TypeVar("F")
G = TypeVar("G")

Array = np.ndarray | da.Array
Scalar = float | np.ndarray  # a number as a deferred function gets it: perhaps with no dimensions
Deferred: TypeAlias = T | Lazy[T]
_In: TypeAlias = T | Lazy[T] | da.Array  # what may be given for a parameter of type T


@overload
def defer(function: Callable[[A], T], a: _In[A], /) -> Deferred[T]: ...
@overload
def defer(function: Callable[[A, B], T], a: _In[A], b: _In[B], /) -> Deferred[T]: ...
@overload
def defer(function: Callable[[A, B, C], T], a: _In[A], b: _In[B], c: _In[C], /) -> Deferred[T]: ...
@overload
def defer(
    function: Callable[[A, B, C, D], T], a: _In[A], b: _In[B], c: _In[C], d: _In[D], /
) -> Deferred[T]: ...
@overload
def defer(
    function: Callable[[A, B, C, D, E], T], a: _In[A], b: _In[B], c: _In[C], d: _In[D], e: _In[E], /
) -> Deferred[T]: ...
@overload
def defer(
    function: Callable[[A, B, C, D, E, F], T],
    a: _In[A],
    b: _In[B],
    c: _In[C],
    d: _In[D],
    e: _In[E],
    f: _In[F],
    /,
) -> Deferred[T]: ...
@overload
def defer(
    function: Callable[[A, B, C, D, E, F, G], T],
    a: _In[A],
    b: _In[B],
    c: _In[C],
    d: _In[D],
    e: _In[E],
    f: _In[F],
    g: _In[G],
    /,
) -> Deferred[T]: ...
def defer(function: Callable[..., Any], *args: Any) -> Any:
    """function(*args): now if no argument is lazy, and otherwise as a `Lazy`.

    The function sees each lazy argument computed, and a dask array whole. It must not change them.
    """
    if not is_lazy(*args):
        return function(*args)
    layer = Layer(funcname(function).strip("_<>"), function, *args)
    return layer.values([layer.task((), function, *map(layer.argument, args))])[0]


def needing(memory: int, function: Callable[..., T]) -> Callable[..., T]:
    """A function to `defer`, which `plan` will know to take so many bytes."""
    if memory > SLACK:
        function = partial(_after_handing_back, function)
    return Costed(function, partial(Cost, held=memory))


def _after_handing_back(function: Callable[..., T], *args: Any) -> T:
    hand_back()
    return function(*args)


def constant(value: T, *identity: object) -> Lazy[T]:
    """A value that is already known, as a lazy one. `identity` names it, to spare hashing it."""
    layer = Layer("constant", *identity)
    return layer.values([layer.data(value)])[0]


def as_array(
    value: Deferred[T],
    shape: tuple[int, ...] = (),
    dtype: DTypeLike = float,
    field: Callable[[T], ArrayLike] | str | None = None,
) -> Array:
    """A deferred value, or a `field` of it, as a NumPy or dask array of known shape.

    `field` is a function of the value, which a type checker can follow, or an attribute's name.
    """
    pick = attrgetter(field) if isinstance(field, str) else field
    if not is_lazy(value):
        return _picked(value, pick, dtype)
    layer = Layer("array", value, pick, shape, dtype)
    layer.task((0,) * len(shape), _picked, layer.argument(value), pick, dtype)
    return layer.array(tuple((size,) for size in shape), dtype)


def _picked(value: Any, pick: Callable[[Any], ArrayLike] | None, dtype: DTypeLike) -> np.ndarray:
    return np.asarray(value if pick is None else pick(value), dtype)


def value_of(value: Deferred[T]) -> T:
    """Compute one deferred value now."""
    return evaluate(value)[0]


def array_of(array: Array) -> np.ndarray:
    """Compute one array now."""
    return evaluate(array)[0]


def evaluate(*values: Any, keep: bool = False, **options: Any) -> tuple[Any, ...]:
    """Compute any mix of lazy and plain values now, in one graph. With `keep`, persist them."""
    if not any(map(is_dask_collection, values)):
        return values
    if driver := _driver.current.get():
        return driver.evaluate(values, keep)
    with progress():
        return (dask.persist if keep else dask.compute)(*values, traverse=False, **options)

"""Keeping names and attributes from meaning something to zarr or xarray in a saved result."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

# A slash starts a subgroup, and xarray lists an array's coordinates with spaces between them.
_UNSAFE = re.compile(r"[\s/\\]|^\.|^$")
PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
_DECODED = (*PACKING, "dtype", "calendar", "coordinates")


def stored_names(names: Iterable[Hashable], reserved: Iterable[str]) -> dict[Hashable, str]:
    """A name for each array that is safe, and distinct even where file names ignore case."""
    safe = {name: _UNSAFE.sub("_", str(name)) for name in names}
    taken, stored = {name.casefold() for name in reserved}, {}
    for name in sorted(safe, key=lambda name: safe[name] != name):
        stored[name] = safe[name]
        while stored[name].casefold() in taken:
            stored[name] += "_"
        taken.add(stored[name].casefold())
    return stored


def decoding_attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """The attributes by which xarray would change an array's values as it reads them."""
    return {
        key: value
        for key, value in attrs.items()
        if key in _DECODED or (key == "units" and "since" in str(value))
    }

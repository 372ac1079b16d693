"""Conversion of Python type annotations to Numba types."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, get_args, get_origin, get_type_hints

from numba import types

from ..array_types import Array, Indices, Vector

_NUMBA_TYPES_BY_HINT = {
    type(None): types.none,
    float: types.float64,
    int: types.int64,
    bool: types.boolean,
    str: types.unicode_type,
    Array: types.float64[:, ::1],
    Vector: types.float64[::1],
    Indices: types.int64[::1],
}


def to_numba_type(hint: Any) -> Any:
    """Convert a scalar, array, list, tuple, IntEnum, `Struct` or NamedTuple annotation."""
    if hint in _NUMBA_TYPES_BY_HINT:
        return _NUMBA_TYPES_BY_HINT[hint]
    if get_origin(hint) is list:
        return types.List(to_numba_type(*get_args(hint)))
    if get_origin(hint) is tuple:
        return types.Tuple([to_numba_type(element_hint) for element_hint in get_args(hint)])
    if issubclass(hint, IntEnum):
        return types.IntEnumMember(hint, types.int64)
    if hasattr(hint, "_numba_type_"):
        return hint._numba_type_
    return types.BaseTuple.from_types(list(get_annotated_types(hint).values()), hint)


def get_annotated_types(owner: type | Callable[..., Any]) -> dict[str, Any]:
    """Return the Numba type of each annotated field or parameter of `owner`, by name."""
    hints = get_type_hints(owner, include_extras=True)
    return {name: to_numba_type(hint) for name, hint in hints.items()}

"""Calls from compiled code to Python objects: user barriers and third-party QP solvers."""

from collections.abc import Callable
from weakref import WeakValueDictionary

import numpy as np
from numba import objmode

from ..array_types import Array, Vector
from .stages import internal_stage

Callback = Callable[[Array, Vector, Vector], Vector]

_CALLBACKS: WeakValueDictionary[int, Callback] = WeakValueDictionary()


def register_callback(callback: Callback) -> int:
    """Return a nonzero handle, valid for as long as the caller keeps `callback` alive."""
    _CALLBACKS[id(callback)] = callback
    return id(callback)


def _call_python(handle: int, table: Array, first_vector: Vector, second_vector: Vector) -> Vector:
    return np.array(_CALLBACKS[handle](table, first_vector, second_vector), np.float64)


@internal_stage
def invoke_callback(
    handle: int, table: Array, first_vector: Vector, second_vector: Vector
) -> Vector:
    with objmode(result="float64[::1]"):
        result = _call_python(handle, table, first_vector, second_vector)
    return result  # noqa: RET504

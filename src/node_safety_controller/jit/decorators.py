"""Decorators that compile a function with Numba.

| Decorator           | Called from Python | Called from compiled code                     |
| `kernel`            | Compiled, cached   | Its code is linked into the caller            |
| `subroutine`        | Not compiled       | Compiled as part of the caller                |
| `inline_subroutine` | Not compiled       | The same, and always inlined                  |
| `stages.stage`      | Compiled, cached   | Through a pointer; the caller has no copy     |

`stages.internal_stage` is a stage that Python cannot call. `cached_njit` is a `kernel` with Numba's
default options.
"""

from collections.abc import Callable
from typing import Any

from numba import config, njit
from numba.extending import register_jitable

from .cache import KernelCache
from .link_only import LinkOnlyCompiler

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
SUBROUTINE_OPTIONS = _OPTIONS | {"pipeline_class": LinkOnlyCompiler}


def cached_njit[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Apply Numba's `njit`, with the project's disk cache."""
    dispatcher = njit(**options)(function)
    if not config.DISABLE_JIT:
        dispatcher._cache = KernelCache(function)
    return dispatcher


def kernel[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Compile `function` for calls from Python and from compiled code, and cache it on disk."""
    return cached_njit(function, **(_OPTIONS | options))


def subroutine[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` only within its callers, which is faster. Python calls it uncompiled."""
    return register_jitable(**SUBROUTINE_OPTIONS)(function)


def inline_subroutine[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` as a `subroutine` that is always inlined, for loop bodies.

    Reference counting is disabled, so it must not allocate or return an array.
    """
    return register_jitable(**SUBROUTINE_OPTIONS, forceinline=True, _nrt=False)(function)

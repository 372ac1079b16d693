"""Notification that Numba is about to compile, as opposed to loading from the cache."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from numba.core import event
from numba.core.dispatcher import Dispatcher

COMPILATION_MESSAGE = "nsc: compiling the safety filter; the first start takes about a minute"


class _CompileListener(event.Listener):
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback

    def on_start(self, compile_event: Any) -> None:
        # Ignore `objmode` blocks, which have no cache.
        if isinstance(compile_event.data["dispatcher"], Dispatcher):
            self._callback()

    def on_end(self, _: Any) -> None:
        pass


def install_compile_listener(callback: Callable[[], None]) -> AbstractContextManager[None]:
    """Call `callback` before each compilation, and so never if every kernel is cached."""
    return event.install_listener("numba:compile", _CompileListener(callback))


@cache
def log_compilation() -> None:
    logging.getLogger(__name__).warning(COMPILATION_MESSAGE)

"""Construction of safety filters in a background thread, while their nodes publish zeros.

Importing this module does not import Numba, which takes seconds on a robot's computer.
"""

from collections.abc import Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TYPE_CHECKING

from ..config.parameters import Config

if TYPE_CHECKING:
    from ..filter import SafetyFilter
    from ..model.barriers import Barrier

LOADING_REASON = "loading the safety filter"
COMPILING_REASON = (
    "compiling the safety filter, which takes about a minute; `nsc precompile` does it in advance"
)


class FilterLoader:
    """A background task that constructs `filter_count` filters with `config` and `barriers`."""

    def __init__(
        self, config: Config, filter_count: int, barriers: Mapping[str, "Barrier"]
    ) -> None:
        self.reason = LOADING_REASON  # why the filters are not ready
        self._cancelled = False
        executor = ThreadPoolExecutor(1, thread_name_prefix="filter_loader")
        self._future = executor.submit(self._create_filters, config, filter_count, barriers)
        executor.shutdown(wait=False)

    def poll_filters(self) -> list["SafetyFilter"] | None:
        """Return the filters, or None until they are ready. Re-raises construction errors."""
        return self._future.result() if self._future.done() else None

    def cancel(self) -> None:
        """End the thread before it compiles another function. Python joins it at exit."""
        self._cancelled = True

    def _create_filters(
        self, config: Config, filter_count: int, barriers: Mapping[str, "Barrier"]
    ) -> list["SafetyFilter"]:
        from ..filter import SafetyFilter
        from ..jit.compile_events import install_compile_listener

        with install_compile_listener(self._on_compilation):
            filters = [SafetyFilter(config) for _ in range(filter_count)]
            for safety_filter in filters:
                for name, barrier in barriers.items():
                    safety_filter.add_barrier(name, barrier)
        return filters

    def _on_compilation(self) -> None:
        if self._cancelled:
            raise CancelledError
        self.reason = COMPILING_REASON

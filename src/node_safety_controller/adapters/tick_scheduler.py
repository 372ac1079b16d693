"""When the safety filter ticks, and on which nominal command. The node and replay both use it."""

import math
from collections.abc import Callable
from typing import Any

from ..array_types import Triple
from ..config.parameters import Config
from .messages import parse_command

TIMER_SKIP_PERIODS = 1.05  # over 1, so that commands at `rate` with jitter cause no timer ticks


class LatestCommand:
    """The latest command of a topic. `twist` is None before the first, and once it has expired."""

    def __init__(self, timeout: float) -> None:
        self.twist: Triple | None = None
        self.steer: float | None = None
        self._timeout = timeout
        self._receive_time = self._expiry_time = self._latest_time = -math.inf

    def handle_message(self, t: float, message: Any, age: float = 0.0) -> None:
        """Store a command message of any type, received at `t` and sent `age` seconds earlier."""
        self.twist, self.steer = parse_command(message)
        self._receive_time = self._latest_time = t
        self._expiry_time = t - age + self._timeout

    def get_age(self, t: float) -> float:
        """Return the time in s since the last message, or inf if the clock has jumped back."""
        return t - self._receive_time if t >= self._receive_time else math.inf

    def expire(self, t: float) -> None:
        """Discard the command if it has timed out at `t`, or if the clock has jumped back."""
        if not self._latest_time <= t <= self._expiry_time:
            self.twist = None
        self._latest_time = t


class TickScheduler:
    """Calls `run_tick(t)` once for each nominal command, and at `config.rate` when none arrives."""

    def __init__(self, config: Config, run_tick: Callable[[float], None]) -> None:
        self.nominal_command = LatestCommand(config.command_timeout)
        self._run_tick = run_tick
        self._timer_skip_duration = TIMER_SKIP_PERIODS * (1.0 / config.rate)
        self._has_pending_tick = False

    def handle_command(self, t: float, message: Any, age: float = 0.0) -> None:
        """Store the nominal command `message`, received at `t` and sent `age` seconds earlier.

        Call `run_pending_tick` as soon as the readings that arrived with it have been processed.
        """
        self.run_pending_tick(t)
        self.nominal_command.handle_message(t, message, age)
        self._has_pending_tick = True

    def run_pending_tick(self, t: float) -> None:
        """Answer the latest nominal command, unless it has been answered."""
        if self._has_pending_tick:
            self._has_pending_tick = False
            self.nominal_command.expire(t)
            self._run_tick(t)

    def handle_timer(self, t: float) -> None:
        """Tick, unless a nominal command caused a tick in this period. Call at `config.rate`."""
        self.nominal_command.expire(t)
        if self.nominal_command.get_age(t) >= self._timer_skip_duration:
            self._run_tick(t)

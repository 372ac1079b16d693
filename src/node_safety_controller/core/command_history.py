"""The history of sent commands, including those still in flight."""

import math

from ..array_types import ZERO, Array, Triple
from ..jit.struct import Struct
from ..model.time_series import TimeSeries

SAME_TICK_TOLERANCE = 0.0009  # s; a command within this interval of the last one replaces it
HISTORY_TIMEOUT = 1.0  # s without a tick, after which the base's last command is unknown


class CommandHistory(Struct):
    series: TimeSeries  # rows (time, controls)
    time: float  # of the latest tick

    def __init__(self, span: float) -> None:
        self.series, self.time = TimeSeries(4, span), -math.inf

    def begin_tick(self, t: float, discard_history: bool) -> tuple[Triple, float]:
        """Start the tick at `t`. Return the previous command and its age in s, or an age of zero.

        Set `discard_history` if the base does not execute the commands, so that its state comes
        from odometry alone.
        """
        series = self.series
        if not discard_history and 0.0 <= t - self.time < SAME_TICK_TOLERANCE:
            series.count = max(series.count - 1, 0)
        else:
            if discard_history or not 0.0 < t - self.time < HISTORY_TIMEOUT:
                series.count = 0
            self.time = t
        if not series.count:
            return ZERO, 0.0
        return series.get_triple(series.count - 1, 1), self.time - series.get_time(series.count - 1)

    def record_command(self, command: Triple) -> None:
        """End the tick by appending `command`."""
        self.series.append_row((self.time, *command))

    def replace_last_command(self, command: Triple) -> None:
        """Replace the last tick's command, if there is one."""
        if self.series.count:
            self.series.count -= 1
            self.record_command(command)

    def get_sent_commands(self) -> Array:
        return self.series.table[: self.series.count]

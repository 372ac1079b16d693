"""The check, while running, that the base responds to its commands as the config declares.

Two errors are summed with exponential decay. The excess is motion from which the base would need
longer to stop than the slowest declared base can still need. The shortfall is commanded motion that
odometry does not report.
"""

import math
from enum import IntEnum

from ..array_types import ZERO, Array, Triple
from ..jit.decorators import inline_subroutine
from ..jit.struct import Struct
from ..model.angles import norm
from ..model.kinematics import Limits, Response, controls_to_twist, predict_state

DECAY_TIME = 1.0  # s
SPEED_TOLERANCE, YAW_RATE_TOLERANCE = 0.05, 0.2  # m/s and rad/s, for noise
SPEED_SCALE = 1.1  # for an error in the wheel radius
STALL_FRACTION = 0.25  # of the least commanded speed; a skid-steered base may turn at half of it
MAX_EXCESS = (0.1, 0.5)  # m, rad
MAX_SHORTFALL = (0.15, 0.6)  # m, rad
FAULT_DURATION = 1.0  # s, after which the base is tried again
RETRY_SPEED = 0.2  # m/s; the speed limit from a stall until odometry reports motion


class ResponseFault(IntEnum):
    NONE = 0
    EXCESS = 1  # the base moves faster or for longer than commanded
    STALL = 2  # odometry does not report the commanded motion


@inline_subroutine
def _compute_shortfall(measured: float, least_command: float) -> float:
    """Return the magnitude of `least_command` if `measured` does not follow it, else zero."""
    return abs(least_command) * (measured * least_command < STALL_FRACTION * least_command**2)


@inline_subroutine
def _select_nearest_zero(first: float, second: float) -> float:
    """Return the value between `first` and `second` that is nearest to zero."""
    return min(max(min(first, second), 0.0), max(first, second))


@inline_subroutine
def _compute_stop_time(twist: Triple, limits: Limits) -> float:
    """Return the time in s in which a base that shares its wheels' limits stops from `twist`."""
    return norm(twist[0], twist[1]) / limits.decel + abs(twist[2]) / limits.yaw_accel


class ResponseMonitor(Struct):
    limits: Limits
    delay: float
    stamp: float  # of the last odometry sample that was compared
    slowest_controls: Triple  # of the slowest declared base, at `stamp`
    stop_time: float  # s, the longest that a declared base needs to stop from `stamp`
    excess: tuple[float, float]  # m, rad
    shortfall: tuple[float, float]  # m, rad
    fault: ResponseFault
    fault_time: float
    speed_limit: float  # m/s

    def __init__(self, limits: Limits, delay: float) -> None:
        self.limits, self.delay, self.speed_limit = limits, delay, math.inf
        self.restart(-math.inf, ZERO)

    def restart(self, stamp: float, controls: Triple) -> None:
        """Begin at measured `controls`, since the commands before `stamp` are unknown."""
        self.stamp, self.slowest_controls, self.fault = stamp, controls, ResponseFault.NONE
        self.stop_time = _compute_stop_time(controls_to_twist(controls, self.limits), self.limits)
        self.excess = self.shortfall = (0.0, 0.0)

    def update(self, stamp: float, twist: Triple, controls: Triple, sent_commands: Array) -> None:
        """Compare the `twist` measured at `stamp`, which is `controls`, with `sent_commands`."""
        dt, limits, start = stamp - self.stamp, self.limits, stamp - self.delay
        if not (len(sent_commands) and sent_commands[0, 0] <= start and 0.0 <= dt < DECAY_TIME):
            self.restart(stamp, controls)
        elif dt:
            response = Response.DECLARED if limits.wheelbase else Response.SHARED
            _, self.slowest_controls = predict_state(
                ZERO, self.slowest_controls, start - dt, start, sent_commands, limits, response
            )
            self.stamp = stamp
            self._compare_twist(dt, twist, sent_commands)

    def _summarize_commands(self, sent_commands: Array) -> tuple[Triple, float]:
        """Return the least twist and the longest stop time of those that may be in effect."""
        least, stop_time = controls_to_twist(self.slowest_controls, self.limits), 0.0
        for row in range(len(sent_commands) - 1, -1, -1):
            controls = sent_commands[row, 1], sent_commands[row, 2], sent_commands[row, 3]
            twist = controls_to_twist(controls, self.limits)
            least = (
                _select_nearest_zero(least[0], twist[0]),
                _select_nearest_zero(least[1], twist[1]),
                _select_nearest_zero(least[2], twist[2]),
            )
            stop_time = max(stop_time, _compute_stop_time(twist, self.limits))
            if sent_commands[row, 0] <= self.stamp - self.delay:
                break
        return least, stop_time

    def _compare_twist(self, dt: float, twist: Triple, sent_commands: Array) -> None:
        limits, (least, stop_time) = self.limits, self._summarize_commands(sent_commands)
        self.stop_time = max(self.stop_time - dt, stop_time)
        max_speed = SPEED_SCALE * limits.decel * self.stop_time + SPEED_TOLERANCE
        max_yaw_rate = SPEED_SCALE * limits.yaw_accel * self.stop_time + YAW_RATE_TOLERANCE
        shortfall = norm(
            _compute_shortfall(twist[0], least[0]), _compute_shortfall(twist[1], least[1])
        )
        decay = math.exp(-dt / DECAY_TIME)
        self.excess = (
            decay * self.excess[0] + dt * max(norm(twist[0], twist[1]) - max_speed, 0.0),
            decay * self.excess[1] + dt * max(abs(twist[2]) - max_yaw_rate, 0.0),
        )
        self.shortfall = (
            decay * self.shortfall[0] + dt * shortfall,
            decay * self.shortfall[1] + dt * _compute_shortfall(twist[2], least[2]),
        )
        if not shortfall and norm(least[0], least[1]) > SPEED_TOLERANCE:
            self.speed_limit = math.inf
        if self.shortfall[0] > MAX_SHORTFALL[0] or self.shortfall[1] > MAX_SHORTFALL[1]:
            self.speed_limit = max(RETRY_SPEED, self.limits.min_speed)
            self._report_fault(ResponseFault.STALL)
        elif self.excess[0] > MAX_EXCESS[0] or self.excess[1] > MAX_EXCESS[1]:
            self._report_fault(ResponseFault.EXCESS)
        elif self.stamp - self.fault_time > FAULT_DURATION:
            self.fault = ResponseFault.NONE

    def _report_fault(self, fault: ResponseFault) -> None:
        self.fault, self.fault_time = fault, self.stamp
        self.excess = self.shortfall = (0.0, 0.0)

"""The result of one tick of the filter."""

import math
from enum import Enum
from typing import NamedTuple


class Status(Enum):
    """The reason for a command, in increasing order of severity."""

    NO_WISH = "no_wish"
    PASSED = "passed"  # the nominal command, unchanged
    LIMITED = "limited"  # the nominal command, clamped to the robot's limits
    STEERED = "steered"  # the nearest command that satisfies every CBF constraint
    INFEASIBLE = "infeasible"  # no command satisfies them all; this one violates them least
    BRAKING = "braking"  # the braking check rejected the QP's command
    STUCK = "stuck"  # as STEERED, but with no recent progress and no known detour
    STALE_INPUT = "stale_input"  # a required input has timed out or has not yet arrived
    BAD_INPUT = "bad_input"  # an input is not finite, is malformed or has no transform
    ESTOP = "estop"

    @property
    def is_fault(self) -> bool:
        return self in (Status.STALE_INPUT, Status.BAD_INPUT)

    @property
    def is_stop(self) -> bool:
        return self.is_fault or self is Status.ESTOP

    @property
    def is_intervention(self) -> bool:
        return self in (Status.STEERED, Status.INFEASIBLE, Status.BRAKING, Status.STUCK)


SEVERITY = {status: rank for rank, status in enumerate(Status)}


class Limiter(NamedTuple):
    """The source or barrier that caused an intervention."""

    name: str  # of the source or the barrier
    point: tuple[float, float] | None = None  # in odom; a barrier has none


class Result(NamedTuple):
    command: tuple[float, float, float]  # vx, vy, wz in the body frame
    status: Status
    reason: str = ""  # human-readable; names the input that caused a stop
    clearance: float = math.nan  # m to the nearest obstacle once this command takes effect
    limiter: Limiter | None = None
    steer: float = 0.0  # rad; Ackermann steering angle, which a twist loses at a standstill


class TickRecord(NamedTuple):
    t: float
    nominal_command: tuple[float, float, float] | None
    result: Result
    duration: float  # computation time of the tick

    def select_more_severe(self, earlier: "TickRecord | None") -> "TickRecord":
        """Return the record with the more severe status; `self` on a tie."""
        if earlier is None or SEVERITY[self.result.status] >= SEVERITY[earlier.result.status]:
            return self
        return earlier

"""Types that the stages of a tick exchange."""

from enum import IntEnum
from typing import NamedTuple

from ..array_types import Array, Triple
from .kinematics import Response


class StatusCode(IntEnum):
    """`result.Status` for compiled code, in the same order of rising severity."""

    NO_WISH = 0
    PASSED = 1
    LIMITED = 2
    STEERED = 3
    INFEASIBLE = 4
    BRAKING = 5
    STUCK = 6
    STALE_INPUT = 7
    BAD_INPUT = 8
    ESTOP = 9


class ConstraintType(IntEnum):
    """What changed or stopped a command, and what `ActiveConstraint.instance_index` selects."""

    NONE = 0
    DISC = 1  # a row of `PredictedState.discs`
    DYNAMIC_OBSTACLE = 2  # a row of the dynamic obstacles
    INPUT = 3  # one of the filter's inputs; odometry is 0
    BARRIER = 4  # a zone or a user's barrier
    GUIDANCE = 5
    BLIND_CORNER = 6
    INVALID_NOMINAL_COMMAND = 7
    BARRIER_FAILURE = 8
    UNOBSERVED_FLOOR = 9
    BASE_RESPONSE = 10  # a ResponseFault


class ActiveConstraint(NamedTuple):
    """The constraint that limited a command."""

    constraint_type: ConstraintType
    instance_index: int  # zero for a type that has only one instance


NO_CONSTRAINT = ActiveConstraint(ConstraintType.NONE, 0)


class Decision(NamedTuple):
    """A command, and why it differs from its goal."""

    controls: Triple
    status: StatusCode
    constraint: ActiveConstraint


class BaseState(NamedTuple):
    """One possible base, at the time when this tick's command takes effect on it."""

    pose: Triple  # in the frame of the predicted pose
    controls: Triple
    response: Response
    lead_time: float  # s by which its delay is shorter than `delay`
    extra_hold_time: float  # s by which its next command's delay is longer than that


class PredictedState(NamedTuple):
    """The robot and its obstacles at the time when this tick's command takes effect."""

    pose: Triple  # in odom
    controls: Triple  # in effect at that time
    discs: Array  # in the frame of `pose`, with the column KIND
    last_command: Triple  # the previous command
    dt: float  # s since `last_command`
    hold_time: float  # s for which this tick's command may stay in effect
    bases: list[BaseState]  # the extremes of the declared set
    nominal_twist: Triple

"""Verification of a proposal: it is sent only if the robot can stop clear after it.

The checks are `braking_check` for discs and peers' half-planes, `barrier_check` for zones and user
barriers, and `occlusion` for space that the sensors have not observed.
"""

import math

import numpy as np

from ..array_types import Array, Triple
from ..jit.arrays import select_rows
from ..jit.stages import internal_stage
from ..jit.struct import Struct
from ..model.angles import norm
from ..model.barriers import BarrierSet
from ..model.disc_columns import HALF_PLANE, KIND
from ..model.geometry import Shape
from ..model.kinematics import Limits, apply_braking, apply_rate_limits, is_finite
from ..model.state import (
    NO_CONSTRAINT,
    ActiveConstraint,
    ConstraintType,
    Decision,
    PredictedState,
    StatusCode,
)
from .barrier_check import find_violated_barrier
from .braking_check import NO_VIOLATION, Margins, find_violated_disc
from .occlusion import OcclusionCheck
from .passing_margin import MIN_MARGIN_FRACTION, PassingRule
from .stopping_bounds import bound_stopping_set, is_any_disc_near
from .stopping_paths import POSE_FIELDS, PoseSamples, sample_stopping_set

SPEED_TOLERANCE = 1e-9  # m/s


class CommandVerifier(Struct):
    barriers: BarrierSet
    occlusion: OcclusionCheck
    passing: PassingRule
    body: Shape
    bounding_disc: Shape  # of the body
    margin: float
    max_unobserved_speed: float
    limits: Limits
    holonomic: bool

    def __init__(
        self,
        body: Shape,
        margin: float,
        max_unobserved_speed: float,
        limits: Limits,
        holonomic: bool,
    ) -> None:
        self.body, self.margin, self.limits, self.holonomic = body, margin, limits, holonomic
        self.max_unobserved_speed = max_unobserved_speed
        self.barriers = BarrierSet(Shape(body.outline, body.padding + margin, body.extent))
        self.occlusion, self.passing = OcclusionCheck(body), PassingRule(body, margin, holonomic)
        self.bounding_disc = Shape(np.zeros((1, 2)), body.extent + body.padding, 0.0)

    def compute_speed_limit(self, state: PredictedState, command: Triple) -> float:
        """Return the speed in m/s that `command` may have, for the floor that it enters.

        Only motion that the nominal command asks for may enter unobserved floor.
        """
        nominal = state.nominal_twist
        is_requested = command[0] * nominal[0] + command[1] * nominal[1] > 0.0
        limit = self.max_unobserved_speed if is_requested else 0.0
        exceeds_limit = norm(command[0], command[1]) > limit + SPEED_TOLERANCE
        if exceeds_limit and self.occlusion.is_stop_unobserved(
            state.pose, command, state.hold_time, self.limits
        ):
            return limit
        return math.inf

    def find_first_violation(
        self, state: PredictedState, command: Triple, brake_command: Triple
    ) -> ActiveConstraint:
        """Return the constraint for which `command` is rejected, or NO_CONSTRAINT."""
        bounds = bound_stopping_set(
            state.bases, command, state.hold_time, self.holonomic, self.limits
        )
        reach = self.bounding_disc.padding + self.margin
        if self.barriers.barrier_count or is_any_disc_near(state.discs, bounds, reach):
            samples = self._sample_stops(state, command)
            margins = self.compute_margins(state, command, self.margin)
            violation = self._find_violation(state, samples, np.empty((POSE_FIELDS, 0)), margins)
            if violation != NO_CONSTRAINT:
                braking_poses = self._sample_stops(state, brake_command).table
                violation = self._find_violation(state, samples, braking_poses, margins)
            if violation != NO_CONSTRAINT:
                return violation
        if self.occlusion.is_stop_occluded(state.pose, command, state.hold_time, self.limits):
            return ActiveConstraint(ConstraintType.BLIND_CORNER, 0)
        is_braking = norm(command[0], command[1]) <= (
            norm(brake_command[0], brake_command[1]) + SPEED_TOLERANCE
        )
        if not is_braking and self.compute_speed_limit(state, command) < math.inf:
            return ActiveConstraint(ConstraintType.UNOBSERVED_FLOOR, 0)
        return NO_CONSTRAINT

    def compute_margins(self, state: PredictedState, command: Triple, margin: float) -> Margins:
        scans = self.occlusion.scans
        passing_margin = self.passing.compute_margin(state.discs, scans, command[0], margin)
        return Margins(margin, passing_margin, MIN_MARGIN_FRACTION * self.margin)

    def _find_violation(
        self, state: PredictedState, samples: PoseSamples, braking_poses: Array, margins: Margins
    ) -> ActiveConstraint:
        """Return the disc or barrier that `samples` violate, as `find_violated_disc` defines it."""
        index = self.find_violated_obstacle(state.discs, samples, braking_poses, margins)
        if index != NO_VIOLATION:
            return ActiveConstraint(ConstraintType.DISC, index)
        if self.barriers.barrier_count:
            index = find_violated_barrier(self.barriers, state.pose, samples.table, braking_poses)
            if index != NO_VIOLATION:
                return ActiveConstraint(ConstraintType.BARRIER, index)
        return NO_CONSTRAINT

    def find_violated_obstacle(
        self, discs: Array, samples: PoseSamples, braking_poses: Array, margins: Margins
    ) -> int:
        """Return the index of a disc that `samples` violate, or NO_VIOLATION.

        Peers model a polygon as its bounding disc, so that disc is tested against the half-planes.
        """
        index = find_violated_disc(samples, braking_poses, self.body, margins, discs)
        if index != NO_VIOLATION or not self.body.extent:
            return index
        half_plane_indices, count = np.empty(len(discs), np.int64), 0
        for i in range(len(discs)):
            if discs[i, KIND] == HALF_PLANE:
                half_plane_indices[count], count = i, count + 1
        if not count:
            return NO_VIOLATION
        half_planes = select_rows(discs, half_plane_indices[:count])
        index = find_violated_disc(samples, braking_poses, self.bounding_disc, margins, half_planes)
        return NO_VIOLATION if index == NO_VIOLATION else half_plane_indices[index]

    def _sample_stops(self, state: PredictedState, command: Triple) -> PoseSamples:
        return sample_stopping_set(
            state.bases, command, state.hold_time, self.body.extent, self.holonomic, self.limits
        )


@internal_stage
def verify_command(
    verifier: CommandVerifier, state: PredictedState, proposal: Decision
) -> Decision:
    """Return `proposal` if it passes every check, and otherwise a braking command."""
    limits = verifier.limits
    brake_command = apply_braking(state.last_command, state.dt, limits)
    if not is_finite(proposal.controls):  # the solver failed
        return Decision(brake_command, StatusCode.INFEASIBLE, proposal.constraint)
    verifier.passing.record_motion(state.discs, state.last_command[0])
    violation = verifier.find_first_violation(state, proposal.controls, brake_command)
    if violation == NO_CONSTRAINT:
        return proposal
    # Brake, but keep turning if that is safe: a nonholonomic base must turn to escape.
    turning_goal = (brake_command[0], brake_command[1], proposal.controls[2])
    turning_command = apply_rate_limits(state.last_command, turning_goal, state.dt, limits)
    if (
        turning_command != brake_command
        and verifier.find_first_violation(state, turning_command, brake_command) == NO_CONSTRAINT
    ):
        brake_command = turning_command
    status = proposal.status if proposal.status == StatusCode.INFEASIBLE else StatusCode.BRAKING
    return Decision(brake_command, status, violation)

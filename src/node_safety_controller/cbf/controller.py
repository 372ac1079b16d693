"""The CBF QP controller for each kinematic type. The braking check verifies its proposals.

Each QP finds the body twist u = (v, wz) nearest a goal, with a slack s only if s = 0 is infeasible:

    minimize    |v - v_goal|^2 + lever_arm^2 (wz - wz_goal)^2 + s^2
    subject to  A_cbf u <= b_cbf + SLACK_SCALE s,   A_hard u <= b_hard

A holonomic base solves one QP, over the twists reachable in this tick.

A differential base solves two. The look-ahead QP models a point ahead of the axle that can move
laterally at once. It has no acceleration limits: with them, a stationary base facing an obstacle
would gain nothing by turning. The second QP applies the CBF constraints to the true kinematics,
over the reachable twists.

An Ackermann base solves the look-ahead QP over its feasible curvatures, in the nominal command's
direction of travel. Then only its speed remains free.
"""

import math

import numpy as np

from ..array_types import NAN_TRIPLE, ZERO, Array, Triple
from ..jit.arrays import concatenate_rows, set_row
from ..jit.stages import internal_stage
from ..jit.struct import Struct
from ..model.kinematics import (
    Limits,
    apply_rate_limits,
    approach_goal,
    compute_ramp_time,
    compute_steering_angle,
    compute_turning_radius,
    controls_to_twist,
    is_finite,
)
from ..model.state import (
    NO_CONSTRAINT,
    ActiveConstraint,
    ConstraintType,
    Decision,
    PredictedState,
    StatusCode,
)
from ..safety.braking_check import NO_VIOLATION
from ..safety.stopping_paths import POSE_FIELDS, sample_declared_stop
from ..safety.verifier import CommandVerifier
from .constraints import (
    build_cbf_constraints,
    build_moving_obstacle_constraints,
    find_most_violated_constraint,
    limit_speed_on_arc,
)
from .contacts import CLEARANCE_BUFFER, DISC_INDEX, find_contacts, is_approaching
from .qp_assembly import assemble_qp, build_actuator_constraints, select_reachable_constraints
from .solvers import solve_qp
from .zone_contacts import compute_barrier_contacts, compute_min_barrier_value

# lateral_velocity_gain = LOOKAHEAD_TIME * nominal speed, so a turn in place is not altered.
LOOKAHEAD_TIME = 0.3  # s
MIN_LEVER_ARM = 0.05  # m, the minimum weight of wz in the cost
SLACK_SCALE = 0.03  # CBF violation costs 1 / SLACK_SCALE^2 times as much as goal deviation
SLACK_TOLERANCE = 0.1  # m/s; smaller CBF violations are not reported as infeasible
MIN_STEERING_SPEED = 0.05  # m/s; below this, a twist does not determine a steering angle
STEERING_FRACTIONS = (0.06, 0.12, 0.25, 0.5, 0.75, 1.0)  # of the angle to full lock, in trial order
STEERING_DEADBAND = 0.02  # rad; a smaller steering correction favors neither side, as at a wall

Proposal = tuple[Triple, StatusCode]  # controls (NaN if the solver failed) and status


class CbfController(Struct):
    solver: int  # a handle, as in `solve_qp`
    verifier: CommandVerifier  # whose check the controller also uses to look ahead
    lever_arm: float
    limits: Limits
    qp_limits: Limits  # with the reduced deceleration that the QP assumes
    holonomic: bool
    guidance_enabled: bool  # whether guidance selects the side on which to pass peers

    def __init__(
        self, solver: int, verifier: CommandVerifier, qp_limits: Limits, guidance_enabled: bool
    ) -> None:
        self.limits, self.qp_limits = verifier.limits, qp_limits
        self.solver, self.verifier = solver, verifier
        self.lever_arm = max(verifier.body.extent, MIN_LEVER_ARM)
        self.holonomic, self.guidance_enabled = verifier.holonomic, guidance_enabled

    def twist_to_controls(self, twist: Triple, steer: float) -> Triple:
        """Convert `twist` to this base's controls. A stationary Ackermann base keeps `steer`."""
        if not self.limits.wheelbase:
            return twist if self.holonomic else (twist[0], 0.0, twist[2])
        if abs(twist[0]) >= MIN_STEERING_SPEED:
            steer = compute_steering_angle(twist[0], twist[2], self.limits.wheelbase)
        return twist[0], 0.0, steer

    def compute_steering_lead_time(self, goal: Triple) -> float:
        """Return how much earlier, in s, the base must start to steer than to brake."""
        return (
            compute_turning_radius(self.limits) / abs(goal[0])
            if abs(goal[0]) >= MIN_STEERING_SPEED
            else 0.0
        )

    def build_kinematic_cbf_constraints(self, contacts: Array, reaction_time: float) -> Array:
        clearance_buffer = CLEARANCE_BUFFER if self.holonomic else CLEARANCE_BUFFER / 2
        return build_cbf_constraints(
            contacts, 0.0, clearance_buffer, self.holonomic, reaction_time, self.limits
        )

    def find_blocking_contact(
        self,
        contacts: Array,
        constraints: Array,
        rate_limited: Triple,
        goal: Triple,
        reaction_time: float,
    ) -> int:
        """Return the index of the contact that most opposes `goal`, or -1 if none does.

        `rate_limited` is the first step toward `goal`.
        """
        index = find_most_violated_constraint(
            constraints, controls_to_twist(rate_limited, self.limits)
        )
        if index >= 0 or self.holonomic:
            return index
        return find_most_violated_constraint(
            self._build_lookahead_constraints(contacts, goal, reaction_time),
            controls_to_twist(goal, self.limits),
        )

    def has_clearance(self, state: PredictedState, lookahead_time: float, goal: Triple) -> bool:
        """Return whether reaching `goal`, then braking at `qp_limits`, keeps CLEARANCE_BUFFER."""
        verifier, limits = self.verifier, self.qp_limits
        hold_time = lookahead_time + compute_ramp_time(state.controls, goal, limits)
        path = sample_declared_stop(state.controls, goal, hold_time, verifier.body.extent, limits)
        margins = verifier.compute_margins(state, goal, verifier.margin + CLEARANCE_BUFFER)
        no_poses = np.empty((POSE_FIELDS, 0))
        if verifier.find_violated_obstacle(state.discs, path, no_poses, margins) != NO_VIOLATION:
            return False
        if not verifier.barriers.barrier_count:
            return True
        min_value = compute_min_barrier_value(verifier.barriers, state.pose, path.table)
        return min_value >= CLEARANCE_BUFFER

    def solve_for_command(
        self, contacts: Array, constraints: Array, state: PredictedState, goal: Triple
    ) -> Proposal:
        """Return the command nearest `goal` that satisfies the kinematic CBF `constraints`."""
        limits = self.limits
        lookahead_twist, status, moving_constraints = goal, StatusCode.STEERED, constraints[:0]
        if self.holonomic:
            moving_constraints = build_moving_obstacle_constraints(
                contacts, state.last_command, state.dt, state.hold_time, limits
            )
        else:
            lookahead_twist, status = self._solve_lookahead_qp(contacts, goal, state.hold_time)
            if not is_finite(lookahead_twist):
                return lookahead_twist, status
            if limits.wheelbase:
                command = self._select_ackermann_command(constraints, lookahead_twist, state, goal)
                return command, status
            rate_limited = apply_rate_limits(state.last_command, lookahead_twist, state.dt, limits)
            if find_most_violated_constraint(constraints, rate_limited) < 0:
                return rate_limited, status
        command, qp_status = self._solve_reachable_qp(
            constraints, moving_constraints, state, lookahead_twist
        )
        return command, status if status > qp_status else qp_status

    def _build_lookahead_constraints(
        self, contacts: Array, goal: Triple, reaction_time: float
    ) -> Array:
        reaction_time += self.compute_steering_lead_time(goal)
        return build_cbf_constraints(
            contacts, LOOKAHEAD_TIME * goal[0], CLEARANCE_BUFFER, True, reaction_time, self.limits
        )

    def _solve_lookahead_qp(self, contacts: Array, goal: Triple, reaction_time: float) -> Proposal:
        limits, lever_arm = self.limits, max(LOOKAHEAD_TIME * abs(goal[0]), self.lever_arm)
        hard_constraints = build_actuator_constraints(ZERO, goal, math.inf, False, limits)
        if limits.wheelbase:
            max_curvature = math.copysign(1.0 / compute_turning_radius(limits), goal[0])
            curvature_constraints = np.empty((2, 4))
            set_row(curvature_constraints, 0, (-max_curvature, 0.0, 1.0, 0.0))
            set_row(curvature_constraints, 1, (-max_curvature, 0.0, -1.0, 0.0))
            hard_constraints = concatenate_rows(hard_constraints, curvature_constraints)
        constraints = self._build_lookahead_constraints(contacts, goal, reaction_time)
        return self._solve_with_slack(
            constraints, hard_constraints, controls_to_twist(goal, limits), lever_arm
        )

    def _select_ackermann_command(
        self,
        constraints: Array,
        lookahead_twist: Triple,
        state: PredictedState,
        goal: Triple,
    ) -> Triple:
        """Select the smallest steering change with clearance, then limit the speed on that arc.

        `lookahead_twist` determines which side is tried first.
        """
        limits, (speed, _, nominal_steer) = self.limits, goal
        steer = self.twist_to_controls(lookahead_twist, nominal_steer)[2]
        lookahead_time = state.hold_time + self.compute_steering_lead_time(goal)
        full_lock = math.copysign(limits.steer, steer - nominal_steer)
        fraction_count = len(STEERING_FRACTIONS)
        for k in range(2 * fraction_count if abs(steer - nominal_steer) > STEERING_DEADBAND else 0):
            angle = nominal_steer + STEERING_FRACTIONS[k % fraction_count] * (
                (full_lock if k < fraction_count else -full_lock) - nominal_steer
            )
            if self.has_clearance(state, lookahead_time, (speed, 0.0, angle)):
                steer = angle
                break
        next_steer = apply_rate_limits(state.last_command, (speed, 0.0, steer), state.dt, limits)[2]
        speed = limit_speed_on_arc(constraints, speed, math.tan(next_steer) / limits.wheelbase)
        return apply_rate_limits(state.last_command, (speed, 0.0, steer), state.dt, limits)

    def _solve_reachable_qp(
        self, constraints: Array, moving_constraints: Array, state: PredictedState, goal: Triple
    ) -> Proposal:
        """Solve the QP over the reachable twists. `moving_constraints` are never relaxed."""
        last_command, dt, limits = state.last_command, state.dt, self.limits
        hard_constraints = concatenate_rows(
            build_actuator_constraints(last_command, goal, dt, self.holonomic, limits),
            moving_constraints,
        )
        (vx, vy, wz), status = self._solve_with_slack(
            select_reachable_constraints(constraints, last_command, dt, limits),
            hard_constraints,
            goal,
            self.lever_arm,
        )
        if math.isnan(vx):
            return NAN_TRIPLE, status
        # Round the solver's 1e-16 to exactly zero: some bases jerk at any nonzero speed.
        vx, vy = vx if abs(vx) > 1e-12 else 0.0, vy if abs(vy) > 1e-12 else 0.0
        return apply_rate_limits(
            last_command, (vx, vy, wz if abs(wz) > 1e-12 else 0.0), dt, limits
        ), status

    def _solve_with_slack(
        self, cbf_constraints: Array, hard_constraints: Array, goal: Triple, lever_arm: float
    ) -> Proposal:
        """Solve the QP; if infeasible, relax all `cbf_constraints` by one slack variable."""
        for slack_scale in (0.0, SLACK_SCALE):
            target, normals, bounds = assemble_qp(
                cbf_constraints, hard_constraints, goal, lever_arm, self.holonomic, slack_scale
            )
            z = solve_qp(self.solver, target, normals, bounds)
            if len(z):
                twist = (
                    (z[0], z[1], z[2] / lever_arm)
                    if self.holonomic
                    else (z[0], 0.0, z[1] / lever_arm)
                )
                is_violated = z[-1] * slack_scale > SLACK_TOLERANCE
                return twist, StatusCode.INFEASIBLE if is_violated else StatusCode.STEERED
        return NAN_TRIPLE, StatusCode.INFEASIBLE


@internal_stage
def propose_command(controller: CbfController, state: PredictedState, goal: Triple) -> Decision:
    """Return the first step toward `goal` if no CBF constraint opposes it, else the QP's."""
    limits, barriers = controller.limits, controller.verifier.barriers
    rate_limited = approach_goal(state.last_command, goal, state.dt, limits)
    unconstrained = Decision(rate_limited, StatusCode.PASSED, NO_CONSTRAINT)
    lookahead_time = state.hold_time + controller.compute_steering_lead_time(goal)
    contacts = find_contacts(
        state.discs, controller.guidance_enabled, barriers.padded_body, lookahead_time, limits
    )
    disc_contact_count = len(contacts)
    if barriers.barrier_count:
        contacts = concatenate_rows(contacts, compute_barrier_contacts(barriers, state.pose))
    if not len(contacts):
        return unconstrained
    constraints = controller.build_kinematic_cbf_constraints(contacts, state.hold_time)
    index = controller.find_blocking_contact(
        contacts, constraints, rate_limited, goal, state.hold_time
    )
    if index < 0:
        return unconstrained
    # CBF constraints bound the closing speed, so they also oppose a safe, close pass of a static
    # obstacle. Accept the command in that case.
    if not is_approaching(contacts, index) and controller.has_clearance(
        state, lookahead_time, goal
    ):
        return unconstrained
    command, status = controller.solve_for_command(contacts, constraints, state, goal)
    if command == rate_limited and status == StatusCode.STEERED:
        return unconstrained
    if index < disc_contact_count:
        constraint = ActiveConstraint(ConstraintType.DISC, int(contacts[index, DISC_INDEX]))
    else:
        constraint = ActiveConstraint(ConstraintType.BARRIER, index - disc_contact_count)
    return Decision(command, status, constraint)

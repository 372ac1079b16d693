"""One robot's tick, as one compiled call. `SafetyFilter` runs it once, and `Fleet` for each robot.

1. Integrate pending scans, and check the inputs and the base   perception/, safety/
2. Predict the states at which the command takes effect   safety/base_set
3. Select a goal that passes others and escapes blockage guidance/
4. Propose the nearest command that keeps the CBF constraints   cbf/
5. Verify that the robot can stop clear, or brake      safety/
6. Record the command
"""

import math

from ..array_types import ZERO, Array, Triple
from ..cbf.controller import propose_command
from ..guidance.behavior_selector import select_goal
from ..jit.decorators import subroutine
from ..jit.stages import stage
from ..model.angles import norm
from ..model.kinematics import (
    apply_braking,
    approach_goal,
    clamp_velocity,
    controls_to_twist,
    is_finite,
    scale_speed,
)
from ..model.state import (
    NO_CONSTRAINT,
    ActiveConstraint,
    ConstraintType,
    Decision,
    PredictedState,
    StatusCode,
)
from ..perception.scan import integrate_pending_scan
from ..safety.base_set import predict_base_states
from ..safety.response_monitor import ResponseFault
from ..safety.verifier import verify_command
from .obstacle_collection import PredictionContext, collect_obstacles, locate_constraint
from .state import FilterState, TickOutput


@subroutine
def _check_inputs(
    state: FilterState, t: float, has_nominal_command: bool, nominal_command: Triple
) -> tuple[StatusCode, ActiveConstraint]:
    """Return the status that stops the robot and its cause, or PASSED."""
    if state.estop:
        return StatusCode.ESTOP, NO_CONSTRAINT
    for index in range(len(state.inputs)):
        status = state.inputs[index].get_status(t)
        if status != StatusCode.PASSED:
            return status, ActiveConstraint(ConstraintType.INPUT, index)
    if not has_nominal_command:
        return StatusCode.NO_WISH, NO_CONSTRAINT
    if not is_finite(nominal_command):
        return StatusCode.BAD_INPUT, ActiveConstraint(ConstraintType.INVALID_NOMINAL_COMMAND, 0)
    fault = state.response_monitor.fault
    if fault != ResponseFault.NONE and nominal_command != ZERO:  # a parked robot may be pushed
        return StatusCode.BAD_INPUT, ActiveConstraint(ConstraintType.BASE_RESPONSE, fault.value)
    return StatusCode.PASSED, NO_CONSTRAINT


@subroutine
def _predict_state(
    state: FilterState, t: float, last_command: Triple, age: float, nominal_twist: Triple
) -> tuple[PredictedState, Array, float]:
    """Predict the state at t + delay. Return it, the dynamic obstacles and the clearance in m."""
    settings, limits, verifier = state.settings, state.limits, state.verifier
    stamp, pose, twist = state.odometry.get_latest_sample()
    controls = state.controller.twist_to_controls(twist, state.steer)
    sent_twist, dt = state.sent_twist, age
    if not age:  # there is no command history, so use the measured twist as `last_command`
        last_command, sent_twist, dt = clamp_velocity(controls, limits), twist, settings.period
    # This tick, plus one period in case the next tick is late.
    hold_time = max(dt, settings.period) + settings.period
    sent_commands, delay_bounds = (
        state.history.get_sent_commands(),
        (settings.min_delay, settings.delay),
    )
    pose, bases = predict_base_states(pose, controls, stamp, t, sent_commands, delay_bounds, limits)
    context = PredictionContext(
        t=t,
        pose=pose,
        twist=twist,
        command=sent_twist,
        stopping_limits=state.get_stopping_limits(settings.delay + hold_time),
        delay=settings.delay,
        margin=verifier.margin,
        sensing_radius=settings.sensing_radius,
    )
    discs, dynamic_obstacles, clearance = collect_obstacles(
        state.snapshots, state.odometry, verifier.body, context
    )
    predicted = PredictedState(
        pose, bases[0].controls, discs, last_command, dt, hold_time, bases, nominal_twist
    )
    return predicted, dynamic_obstacles, clearance


@subroutine
def _limit_goal_speed(
    state: FilterState, predicted: PredictedState, goal: Triple
) -> tuple[Triple, ActiveConstraint]:
    """Slow `goal` for unobserved floor, or after a stall. Return it, and the cause."""
    limits, speed = state.limits, norm(goal[0], goal[1])
    step = approach_goal(predicted.last_command, goal, predicted.dt, limits)
    floor_limit = state.verifier.compute_speed_limit(predicted, step)
    speed_limit, cause = state.response_monitor.speed_limit, ConstraintType.BASE_RESPONSE
    if floor_limit <= speed_limit:
        speed_limit, cause = floor_limit, ConstraintType.UNOBSERVED_FLOOR
    if speed <= speed_limit:
        return goal, NO_CONSTRAINT
    goal = scale_speed(goal, speed_limit / speed, limits) if speed_limit else (0.0, 0.0, goal[2])
    return clamp_velocity(goal, limits), ActiveConstraint(cause, 0)


@subroutine
def _select_command(
    state: FilterState,
    t: float,
    predicted: PredictedState,
    dynamic_obstacles: Array,
    nominal_command: Triple,
    steer: float,
) -> Decision:
    """Guide, propose and verify."""
    nominal_controls = state.convert_to_controls(nominal_command, steer)
    goal = clamp_velocity(nominal_controls, state.limits)
    state.nominal_speed = norm(goal[0], goal[1])
    guidance_cause = speed_cause = NO_CONSTRAINT
    if nominal_command == ZERO and not state.settings.allow_evasion:
        state.guidance.reset()
        step = approach_goal(predicted.last_command, goal, predicted.dt, state.limits)
        proposal = Decision(step, StatusCode.PASSED, NO_CONSTRAINT)
    else:
        goal, guidance_cause = select_goal(state.guidance, t, predicted, goal, dynamic_obstacles)
        goal, speed_cause = _limit_goal_speed(state, predicted, goal)
        proposal = propose_command(state.controller, predicted, goal)
    controls, status, constraint = verify_command(state.verifier, predicted, proposal)

    if guidance_cause != NO_CONSTRAINT and status == StatusCode.PASSED:
        status = StatusCode.STEERED
    if state.guidance.is_stuck(status):
        status = StatusCode.STUCK
    vx, vy, wz = controls_to_twist(controls, state.limits)
    deviation = norm(
        norm(vx - nominal_command[0], vy - nominal_command[1]), wz - nominal_command[2]
    )
    is_unchanged = controls == nominal_controls and (deviation < 1e-9 or not math.isnan(steer))
    if status == StatusCode.PASSED and not is_unchanged:
        status = StatusCode.LIMITED
    if constraint == NO_CONSTRAINT:
        constraint = speed_cause if guidance_cause == NO_CONSTRAINT else guidance_cause
    return Decision(controls, status, constraint)


@stage
def run_tick(
    state: FilterState, t: float, has_nominal_command: bool, nominal_command: Triple, steer: float
) -> TickOutput:
    """Run the tick at `t`. `steer` is the nominal steering angle in rad, or NaN for none."""
    for scan in state.scans:
        integrate_pending_scan(scan, state.odometry)
    last_command, age = state.history.begin_tick(t, state.settings.shadow)
    barriers = state.verifier.barriers
    state.nominal_speed, barriers.failed = 0.0, False
    stamp, _, twist = state.odometry.get_latest_sample()
    measured_controls = state.controller.twist_to_controls(twist, state.steer)
    state.response_monitor.update(
        stamp, twist, measured_controls, state.history.get_sent_commands()
    )
    status, constraint = _check_inputs(state, t, has_nominal_command, nominal_command)
    # The defaults, if `status` is not PASSED: brake along the last arc, or send zero.
    controls, clearance, point = (0.0, 0.0, state.steer), math.nan, (math.nan, math.nan)
    if age and not state.estop:
        controls = apply_braking(last_command, age, state.limits)
    if status == StatusCode.PASSED:
        predicted, dynamic_obstacles, min_clearance = _predict_state(
            state, t, last_command, age, nominal_command
        )
        decision = _select_command(state, t, predicted, dynamic_obstacles, nominal_command, steer)
        if barriers.failed:
            status = StatusCode.BAD_INPUT
            constraint = ActiveConstraint(ConstraintType.BARRIER_FAILURE, 0)
        else:
            controls, status, clearance = decision.controls, decision.status, min_clearance
            constraint, point = locate_constraint(
                decision.constraint, state.snapshots, predicted, dynamic_obstacles
            )
    state.history.record_command(controls)
    state.store_sent_controls(controls)
    state.output = TickOutput(
        state.sent_twist,
        state.steer,
        status.value,
        clearance,
        constraint.constraint_type.value,
        constraint.instance_index,
        point,
    )
    return state.output

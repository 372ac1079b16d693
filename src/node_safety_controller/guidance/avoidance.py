"""Selection of the minimum-cost velocity past all dynamic obstacles, before a CBF activates."""

import math
from typing import NamedTuple

import numpy as np

from ..array_types import Array, Triple
from ..cbf.contacts import CLEARANCE_BUFFER
from ..jit.decorators import inline_subroutine, subroutine
from ..model.angles import compute_bearing, norm
from ..model.disc_columns import X, Y
from ..perception.discs import NON_COOPERATIVE, ROLE, TRACKED
from .collision_risk import OBSTACLE_INDEX, compute_collision_cost, find_threats
from .rollout import (
    PARKED_SPEED_FRACTION,
    ROLLOUT_TIMES,
    YIELD_SPEED_FRACTION,
    RobotModel,
    Velocity,
    compute_yield_speed,
    roll_out_path,
)
from .static_obstacles import SECTOR_COUNT, compute_sector_speed_limits, select_static_obstacles

_OFFSET_DEGREES = (6, 14, 25, 40, 60, 85, 115, 150)
HEADING_OFFSETS = np.radians(
    [0, *(side * angle for angle in _OFFSET_DEGREES for side in (-1, 1)), 180]
)
_COS, _SIN = np.cos(HEADING_OFFSETS), np.sin(HEADING_OFFSETS)
SPEED_FRACTIONS = (1.0, 0.6, 0.25)
# Cost weights for deviating from the intended velocity, in addition to the squared difference:
PROGRESS_WEIGHT = 0.4  # for lost progress
SMOOTHNESS_WEIGHT = 0.08  # for a change from the previous velocity
LEFT_DEVIATION_WEIGHT = 0.1  # so that two robots that meet head-on both pass on the right
TURN_WEIGHT, REVERSE_WEIGHT = 0.05, 0.2  # for a nonholonomic base
MIN_COST_REDUCTION = 0.02  # required to deviate from the intended velocity
MIN_TURN_SPEED_FRACTION = 0.3  # of the nominal speed; below it, slow down without turning
# Time headways in s: to static discs, and to parked dynamic obstacles, which
# `compute_collision_cost` also penalizes.
TIME_HEADWAYS = (1.2, 0.4)
COOPERATIVE_ACCEL_SCALE = 2.0  # a peer performs part of the avoidance


class AvoidanceContext(NamedTuple):
    intent: Velocity
    backward: bool  # whether the nominal command is in reverse
    previous_velocity: Velocity
    current_twist: Triple
    blocked_fraction: float  # from 0 to 1; reduces the clearance kept from peers


class Candidate(NamedTuple):
    cost: float
    velocity: Velocity
    backward: bool


class _SearchParameters(NamedTuple):
    context: AvoidanceContext
    robot: RobotModel
    accel_scale: float
    may_reverse: bool  # only from a non-cooperative obstacle: there may be no rear sensor


@inline_subroutine
def _select_better_candidate(
    best: Candidate,
    velocity: Velocity,
    search: _SearchParameters,
    threats: Array,
    sector_speed_limits: Array,
    path: Array,
) -> Candidate:
    """Return the cheaper of `best` and `velocity`, after limiting it for static obstacles."""
    (x, y), context, robot = velocity, search.context, search.robot
    (ux, uy), speed, backward = context.intent, math.sqrt(x * x + y * y), context.backward
    if len(sector_speed_limits):
        speed_limit = sector_speed_limits[
            round(compute_bearing(x, y) * SECTOR_COUNT / math.tau) % SECTOR_COUNT
        ]
        if speed > speed_limit:
            x, y = x * speed_limit / speed, y * speed_limit / speed
    cost = (x - ux) ** 2 + (y - uy) ** 2 + PROGRESS_WEIGHT * max(ux * (ux - x) + uy * (uy - y), 0.0)
    cost += SMOOTHNESS_WEIGHT * (
        (x - context.previous_velocity[0]) ** 2 + (y - context.previous_velocity[1]) ** 2
    )
    cost += LEFT_DEVIATION_WEIGHT * max(ux * y - uy * x, 0.0)
    cost /= max(ux * ux + uy * uy, (YIELD_SPEED_FRACTION * robot.limits.speed) ** 2)
    direction = -1.0 if backward else 1.0
    if robot.limits.wheelbase and (x or y) and 1.5 * direction * x < abs(y):
        return best  # an Ackermann base cannot turn that sharply, and keeps its direction
    if not robot.holonomic:
        cost += TURN_WEIGHT * abs(y) / max(speed, 0.3 * robot.limits.speed)
        if search.may_reverse and direction * x < -abs(y) and direction * ux >= 0.0:
            backward, cost = not backward, cost + REVERSE_WEIGHT * abs(x) / robot.limits.speed
    if cost < best.cost:
        roll_out_path(path, (x, y), backward, context.current_twist, search.accel_scale, robot)
        cost += compute_collision_cost(path, threats, best.cost - cost)[0]
    return Candidate(cost, (x, y), backward) if cost < best.cost else best


@subroutine
def select_avoidance_velocity(
    dynamic_obstacles: Array, discs: Array, context: AvoidanceContext, robot: RobotModel
) -> tuple[Velocity, bool, int]:
    """Return the velocity, whether to drive it in reverse, and the avoided obstacle's index.

    The index is -1 if the intended velocity, `context.intent`, is acceptable.
    """
    intent, limits, path = context.intent, robot.limits, np.empty((len(ROLLOUT_TIMES), 2))
    nominal_speed, heading = norm(intent[0], intent[1]), math.atan2(intent[1], intent[0])
    accel_scale = COOPERATIVE_ACCEL_SCALE
    for i in range(len(dynamic_obstacles)):
        accel_scale = 1.0 if dynamic_obstacles[i, ROLE] <= NON_COOPERATIVE else accel_scale
    is_parked = nominal_speed < PARKED_SPEED_FRACTION * limits.speed
    roll_out_path(path, intent, context.backward, context.current_twist, accel_scale, robot)
    speed_bound = max(
        limits.speed, nominal_speed, norm(context.current_twist[0], context.current_twist[1])
    )
    threats = find_threats(
        dynamic_obstacles, context.blocked_fraction, is_parked, speed_bound, robot
    )
    nominal_risk, threat_index = compute_collision_cost(path, threats, math.inf)
    if nominal_risk < MIN_COST_REDUCTION:
        return intent, context.backward, -1

    obstacle_index = int(threats[threat_index, OBSTACLE_INDEX])
    role = dynamic_obstacles[obstacle_index, ROLE]
    if is_parked:
        heading = math.atan2(
            -dynamic_obstacles[obstacle_index, Y], -dynamic_obstacles[obstacle_index, X]
        )
    # A track may be false, so it never makes the robot exceed the nominal speed or reverse.
    may_evade = role == NON_COOPERATIVE and not limits.wheelbase
    cruise_speed = (
        nominal_speed
        if limits.wheelbase or role == TRACKED
        else compute_yield_speed(nominal_speed, limits)
    )
    max_speed = limits.speed if may_evade else cruise_speed
    half_width = robot.half_width + CLEARANCE_BUFFER
    static_obstacles = select_static_obstacles(
        discs,
        dynamic_obstacles,
        PARKED_SPEED_FRACTION * limits.speed,
        half_width + max_speed * TIME_HEADWAYS[0],
    )
    search = _SearchParameters(context, robot, accel_scale, may_evade)
    arguments = (
        search,
        threats,
        compute_sector_speed_limits(static_obstacles, half_width, TIME_HEADWAYS),
        path,
    )
    best = nominal_candidate = _select_better_candidate(
        Candidate(math.inf, intent, context.backward), intent, *arguments
    )
    if norm(context.previous_velocity[0], context.previous_velocity[1]) <= max_speed + 1e-9:
        best = _select_better_candidate(best, context.previous_velocity, *arguments)
    best = _select_better_candidate(best, (0.0, 0.0), *arguments)
    heading_cos, heading_sin = math.cos(heading), math.sin(heading)
    for k in range(len(HEADING_OFFSETS)):
        cos = heading_cos * _COS[k] - heading_sin * _SIN[k]
        sin = heading_sin * _COS[k] + heading_cos * _SIN[k]
        for speed_fraction in SPEED_FRACTIONS:
            best = _select_better_candidate(
                best,
                (speed_fraction * cruise_speed * cos, speed_fraction * cruise_speed * sin),
                *arguments,
            )
        if max_speed > 1.2 * cruise_speed:
            best = _select_better_candidate(best, (max_speed * cos, max_speed * sin), *arguments)
    for step in (0.12 * cruise_speed, 0.04 * cruise_speed):
        for dx, dy in ((step, 0.0), (-step, 0.0), (0.0, step), (0.0, -step)):
            x, y = best.velocity[0] + dx, best.velocity[1] + dy
            scale = min(max_speed / max(norm(x, y), 1e-9), 1.0)
            best = _select_better_candidate(best, (scale * x, scale * y), *arguments)
    if best.cost > nominal_candidate.cost - MIN_COST_REDUCTION:
        return intent, context.backward, -1
    speed_fraction = norm(best.velocity[0], best.velocity[1]) / max(nominal_speed, 1e-9)
    if speed_fraction < MIN_TURN_SPEED_FRACTION and not (
        robot.holonomic or role <= NON_COOPERATIVE
    ):
        return (
            (speed_fraction * intent[0], speed_fraction * intent[1]),
            context.backward,
            obstacle_index,
        )
    return best.velocity, best.backward, obstacle_index

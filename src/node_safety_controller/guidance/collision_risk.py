"""The cost of passing close to dynamic obstacles that keep a constant velocity.

The weights here and in `avoidance` were tuned by a search, on seeds that no reported figure uses.
"""

import math
from typing import NamedTuple

import numpy as np

from ..array_types import Array
from ..jit.arrays import set_row, swap_rows
from ..jit.decorators import inline_subroutine, subroutine
from ..model.angles import norm
from ..model.disc_columns import RADIUS, VX, VY, X, Y
from ..perception.discs import HAS_PRIORITY, NON_COOPERATIVE, ROLE, TRACKED
from .rollout import PARKED_SPEED_FRACTION, ROLLOUT_TIMES, RobotModel


class CostParameters(NamedTuple):
    """Parameters of the cost weight * d * (1 + steepness * d) / (t + time_offset).

    d is the depth of a clearance violation, and t the time until it begins.
    """

    weight: float
    steepness: float
    time_offset: float  # s
    horizon: float  # s, at which the cost reaches zero
    clearance: float  # m beyond the margin


PEER_COST = CostParameters(1.7, 0.9, 0.18, 2.0, 0.08)
NON_COOPERATIVE_COST = CostParameters(4.0, 2.0, 0.6, 3.5, 0.2)
PARKED_PEER_HORIZON = 1.7  # s; a parked peer may be beyond this robot's goal
PARKED_ROBOT_HORIZON = 1.0  # s, while this robot is parked: peers usually avoid it
# Extra clearance in m per m/s of a peer's velocity across the relative motion, as its stopping
# extent requires.
CROSSING_TIME = 0.1
DRIFT_SPEED, DRIFT_TIME = 0.3, 1.5  # m/s and s of a pedestrian's drift from a straight line
FRONT_HEADWAY = 0.1  # s; extra clearance ahead of a non-cooperative obstacle, which may accelerate
# The fraction of the clearance that a blocked robot keeps: by default, and from a moving peer that
# has priority.
BLOCKED_CLEARANCE_FRACTION, YIELDING_CLEARANCE_FRACTION = 0.2, 0.5
MAX_CLEARANCE = 1.0  # m beyond contact, above which a pass has no cost
SUMMED_COST_WEIGHT = 0.2  # of all near misses with one obstacle, added to the cost of the worst

# Threat columns after x, y, vx and vy: the center distance at contact; the role; the horizon; the
# index among the dynamic obstacles; the fraction of the peer clearance that is kept; the maximum
# desired distance; and the speed.
(
    CONTACT_DISTANCE,
    _,
    HORIZON,
    OBSTACLE_INDEX,
    CLEARANCE_FRACTION,
    MAX_DESIRED_DISTANCE,
    SPEED,
    THREAT_COLUMNS,
) = range(4, 12)


@subroutine
def find_threats(
    dynamic_obstacles: Array,
    blocked_fraction: float,
    is_robot_parked: bool,
    max_speed: float,
    robot: RobotModel,
) -> Array:
    """Return the dynamic obstacles that some velocity up to `max_speed` may pass too closely."""
    threats, count = np.empty((len(dynamic_obstacles), THREAT_COLUMNS)), 0
    for i in range(len(dynamic_obstacles)):
        x = dynamic_obstacles[i, X]
        y = dynamic_obstacles[i, Y]
        vx = dynamic_obstacles[i, VX]
        vy = dynamic_obstacles[i, VY]
        role = dynamic_obstacles[i, ROLE]
        speed, is_non_cooperative = norm(vx, vy), role <= NON_COOPERATIVE
        is_parked = speed < PARKED_SPEED_FRACTION * robot.limits.speed
        if is_robot_parked and (role == TRACKED or (is_parked and not is_non_cooperative)):
            continue
        if is_non_cooperative:
            contact_distance = dynamic_obstacles[i, RADIUS] + robot.half_width
            horizon = NON_COOPERATIVE_COST.horizon
            clearance_fraction = 1.0
            clearance = min(
                NON_COOPERATIVE_COST.clearance + DRIFT_SPEED * DRIFT_TIME + FRONT_HEADWAY * speed,
                MAX_CLEARANCE,
            )
        else:
            # peers model this robot as a disc
            contact_distance = dynamic_obstacles[i, RADIUS] + robot.radius
            horizon = (
                PARKED_ROBOT_HORIZON
                if is_robot_parked
                else PARKED_PEER_HORIZON
                if is_parked
                else PEER_COST.horizon
            )
            min_fraction = (
                YIELDING_CLEARANCE_FRACTION
                if role == HAS_PRIORITY and not is_parked
                else BLOCKED_CLEARANCE_FRACTION
            )
            clearance_fraction = 1.0 - (1.0 - min_fraction) * blocked_fraction
            clearance = min(
                clearance_fraction * (PEER_COST.clearance + CROSSING_TIME * speed), MAX_CLEARANCE
            )
        if _can_approach(x, y, vx, vy, contact_distance + clearance, max_speed, horizon):
            set_row(
                threats,
                count,
                (
                    x,
                    y,
                    vx,
                    vy,
                    contact_distance,
                    role,
                    horizon,
                    float(i),
                    clearance_fraction,
                    contact_distance + clearance,
                    speed,
                ),
            )
            count += 1
    return threats[:count]


@inline_subroutine
def _can_approach(
    x: float, y: float, vx: float, vy: float, distance: float, max_speed: float, horizon: float
) -> bool:
    """Return whether |p + v t| < distance + max_speed * t for some t in [0, horizon]."""
    a = vx * vx + vy * vy - max_speed**2
    b = x * vx + y * vy - distance * max_speed
    c = x * x + y * y - distance**2
    t = min(max(-b / a, 0.0), horizon) if a > 0.0 else horizon
    return c < 0.0 or c + t * (2.0 * b + a * t) < 0.0


@inline_subroutine
def compute_collision_cost(path: Array, threats: Array, cost_limit: float) -> tuple[float, int]:
    """Return the cost of a `path` from `roll_out_path`, and the index of the costliest threat.

    Summation stops once the cost reaches `cost_limit`.
    """
    total_cost, max_cost, worst_index, end_time = 0.0, 0.0, -1, ROLLOUT_TIMES[-1]
    # The path stays within `max_deviation` of x0 + u t, the line of its last segment.
    ux = (path[-1, 0] - path[-2, 0]) / (end_time - ROLLOUT_TIMES[-2])
    uy = (path[-1, 1] - path[-2, 1]) / (end_time - ROLLOUT_TIMES[-2])
    x0, y0, max_deviation = path[-1, 0] - ux * end_time, path[-1, 1] - uy * end_time, 0.0
    for k in range(len(ROLLOUT_TIMES) - 2):
        x, y = x0 + ux * ROLLOUT_TIMES[k] - path[k, 0], y0 + uy * ROLLOUT_TIMES[k] - path[k, 1]
        max_deviation = max(max_deviation, x * x + y * y)
    max_deviation = math.sqrt(max_deviation)
    for i in range(len(threats)):
        vx = threats[i, VX]
        vy = threats[i, VY]
        contact_distance = threats[i, CONTACT_DISTANCE]
        horizon = threats[i, HORIZON]
        x, y, dx, dy = threats[i, X] - x0, threats[i, Y] - y0, vx - ux, vy - uy
        closest_time = min(
            max(-(x * dx + y * dy) / (dx * dx + dy * dy + 1e-12), ROLLOUT_TIMES[0]), horizon
        )
        if (x + dx * closest_time) ** 2 + (y + dy * closest_time) ** 2 > (
            threats[i, MAX_DESIRED_DISTANCE] + max_deviation
        ) ** 2:
            continue
        is_non_cooperative = threats[i, ROLE] <= NON_COOPERATIVE
        weight, steepness, time_offset, _, base_clearance = (
            NON_COOPERATIVE_COST if is_non_cooperative else PEER_COST
        )
        peak_cost = summed_cost = 0.0
        for k in range(len(ROLLOUT_TIMES) - 1):
            start_time, duration = ROLLOUT_TIMES[k], ROLLOUT_TIMES[k + 1] - ROLLOUT_TIMES[k]
            x = threats[i, X] + vx * start_time - path[k, 0]
            y = threats[i, Y] + vy * start_time - path[k, 1]
            dx = vx - (path[k + 1, 0] - path[k, 0]) * (1.0 / duration)
            dy = vy - (path[k + 1, 1] - path[k, 1]) * (1.0 / duration)
            relative_speed_sq = dx * dx + dy * dy + 1e-12
            closest_time = min(
                max(-(x * dx + y * dy) / relative_speed_sq, 0.0),
                duration,
                max(horizon - start_time, 0.0),
            )
            x, y = x + dx * closest_time, y + dy * closest_time
            if x * x + y * y > threats[i, MAX_DESIRED_DISTANCE] ** 2:
                continue
            miss_distance = norm(x, y)
            if is_non_cooperative:
                clearance = base_clearance + DRIFT_SPEED * min(
                    start_time + closest_time, DRIFT_TIME
                ) * min(threats[i, SPEED] + 0.5, 1.0)
                clearance += FRONT_HEADWAY * max(-(x * vx + y * vy) / (miss_distance + 1e-9), 0.0)
            else:
                clearance = base_clearance + CROSSING_TIME * abs(vx * dy - vy * dx) / math.sqrt(
                    relative_speed_sq + 0.01
                )
            desired_distance = contact_distance + clearance * threats[i, CLEARANCE_FRACTION]
            if miss_distance < desired_distance:
                entry_time = start_time + max(
                    closest_time
                    - math.sqrt((desired_distance**2 - miss_distance**2) / relative_speed_sq),
                    0.0,
                )
                urgency = max(1.0 / (entry_time + time_offset) - 1.0 / (horizon + time_offset), 0.0)
                depth = (desired_distance - miss_distance) / contact_distance
                cost = urgency * depth * (1.0 + steepness * depth)
                peak_cost, summed_cost = max(peak_cost, cost), summed_cost + cost
        cost = weight * (peak_cost + SUMMED_COST_WEIGHT * summed_cost)
        total_cost += cost
        if cost > max_cost:
            max_cost, worst_index = cost, i
        if total_cost >= cost_limit:
            if i:  # this threat is likely to reject the next velocity too, so test it first
                swap_rows(threats, 0, worst_index)
            break
    return total_cost, worst_index

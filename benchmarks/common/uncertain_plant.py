"""A batch of bases, each with its own delay, lag, strength and wheels, in its own static world.

It shares no code with the filter's model of a base, nor with the simulator.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from node_safety_controller.array_types import Array, Triple
from node_safety_controller.config.parameters import Robot

SUBSTEP = 0.005  # s
QUEUE_LENGTH = 64  # commands in flight
MAX_GAIN = 20.0  # on each declared acceleration
NORM_LIMITS, AXIS_LIMITS, WHEEL_LIMITS = range(3)
CONSTANT_DELAY, JITTERED_DELAY, ALTERNATING_DELAY = range(3)
BASE_DTYPE = np.dtype(
    [
        *((name, float) for name in ("min_dead_time", "max_dead_time", "delay_period", "lag")),
        *((name, float) for name in ("accel", "decel", "angular_rate", "half_track", "wheelbase")),
        *((name, int) for name in ("limit_type", "delay_type", "first_command", "command_count")),
        ("holonomic", bool),
        ("pose", float, 3),
        ("controls", float, 3),  # (vx, vy, wz), or a car's (speed, 0, steering angle)
        ("queue", float, (QUEUE_LENGTH, 4)),  # rows (effective time, controls)
        ("distance", float),
        ("min_clearance", float),
    ]
)

Base = Any  # a record of BASE_DTYPE


class Worlds(NamedTuple):
    posts: Array  # (robots, posts, 3): x, y, radius
    walls: Array  # (robots, walls, 4): both ends


def _sample_with_extremes(rng: np.random.Generator, count: int) -> Array:
    """Return fractions in [0, 1], of which a quarter are 0 and a quarter are 1."""
    return np.clip(rng.uniform(-0.5, 1.5, count), 0.0, 1.0)


def sample_bases(robot: Robot, count: int, rng: np.random.Generator) -> Array:
    """Draw `count` bases from the set that `robot` declares, with extra weight on its boundary."""
    bases, spread = np.zeros(count, BASE_DTYPE), robot.delay - robot.min_delay
    lag = bases["lag"] = robot.delay * _sample_with_extremes(rng, count) * (rng.random(count) < 0.3)
    delay_type = bases["delay_type"] = rng.integers(3, size=count)
    constant = robot.min_delay + spread * _sample_with_extremes(rng, count)
    for name, bound in (("min_dead_time", robot.min_delay), ("max_dead_time", robot.delay)):
        bases[name] = np.maximum(np.where(delay_type == CONSTANT_DELAY, constant, bound) - lag, 0.0)
    bases["delay_period"] = rng.uniform(0.1, 1.0, count)
    declared = robot.max_accel, robot.deceleration, robot.max_steer_rate or robot.max_yaw_accel
    for name, limit in zip(("accel", "decel", "angular_rate"), declared, strict=True):
        bases[name] = limit * MAX_GAIN ** np.maximum(rng.uniform(-1.0, 1.0, count), 0.0)
    bases["wheelbase"], bases["holonomic"] = robot.wheelbase or 0.0, robot.kinematics == "holonomic"
    bases["limit_type"] = NORM_LIMITS if robot.wheelbase else rng.integers(3, size=count)
    # On the widest track, the wheels reach the yaw acceleration and no more.
    widest = np.minimum(bases["accel"], bases["decel"]) / bases["angular_rate"]
    bases["half_track"] = widest * (0.3 + 0.7 * _sample_with_extremes(rng, count))
    bases["min_clearance"] = np.inf
    return bases


@njit(cache=True)
def _limit_change(change: float, value: float, base: Base, dt: float) -> float:
    """Limit the `change` of one speed. It brakes down to zero, and accelerates from there."""
    limit = base.accel * dt
    if change * value < 0.0:
        braking_time = min(abs(value) / base.decel, dt)
        limit = base.decel * braking_time + base.accel * (dt - braking_time)
    return min(max(change, -limit), limit)


@njit(cache=True)
def _limit_wheels(dx: float, dy: float, dw: float, base: Base, dt: float) -> Triple:
    """Return the change of twist when each wheel approaches its own speed."""
    (vx, vy, wz), half_track = base.controls, base.half_track
    lateral_gain = 1.0 if base.holonomic else 0.0
    scale = math.sqrt(0.5) if base.holonomic else 1.0  # mecanum wheels act along the diagonals
    sum_x = sum_y = sum_w = 0.0
    for lateral_sign in (-lateral_gain, lateral_gain):
        for side in (-1.0, 1.0):
            change = _limit_change(
                scale * (dx + lateral_sign * dy) + side * half_track * dw,
                scale * (vx + lateral_sign * vy) + side * half_track * wz,
                base,
                dt,
            )
            sum_x, sum_y = sum_x + change, sum_y + lateral_sign * change
            sum_w += side * change
    return 0.25 * sum_x / scale, 0.25 * sum_y / scale, 0.25 * sum_w / half_track


@njit(cache=True)
def _track_command(base: Base, command: Array, dt: float) -> None:
    controls = base.controls
    fraction = 1.0 - math.exp(-dt / base.lag) if base.lag else 1.0
    dx, dy = (command[0] - controls[0]) * fraction, (command[1] - controls[1]) * fraction
    dw = (command[2] - controls[2]) * fraction
    if base.limit_type == WHEEL_LIMITS:
        dx, dy, dw = _limit_wheels(dx, dy, dw, base, dt)
    else:
        dw = min(max(dw, -base.angular_rate * dt), base.angular_rate * dt)
        if base.limit_type == AXIS_LIMITS:
            dx = _limit_change(dx, controls[0], base, dt)
            dy = _limit_change(dy, controls[1], base, dt)
        elif dx or dy:
            size = math.hypot(dx, dy)
            along = (dx * controls[0] + dy * controls[1]) / size
            scale = _limit_change(size, along, base, dt) / size
            dx, dy = dx * scale, dy * scale
    controls[0], controls[1], controls[2] = controls[0] + dx, controls[1] + dy, controls[2] + dw


@njit(cache=True)
def _get_twist(base: Base) -> Triple:
    vx, vy, angular = base.controls
    return vx, vy, vx * math.tan(angular) / base.wheelbase if base.wheelbase else angular


@njit(cache=True)
def _compute_segment_distance(
    x: float, y: float, ax: float, ay: float, bx: float, by: float
) -> float:
    ex, ey = bx - ax, by - ay
    along = min(max(((x - ax) * ex + (y - ay) * ey) / (ex * ex + ey * ey + 1e-18), 0.0), 1.0)
    return math.sqrt((x - ax - along * ex) ** 2 + (y - ay - along * ey) ** 2)


@njit(cache=True)
def compute_clearance(pose: Array, outline: Array, posts: Array, walls: Array) -> float:
    """Return the distance in m from the polygon or point `outline` at `pose` to the obstacles."""
    cos, sin, clearance = math.cos(pose[2]), math.sin(pose[2]), math.inf
    for i in range(len(outline)):
        ax = pose[0] + cos * outline[i - 1, 0] - sin * outline[i - 1, 1]
        ay = pose[1] + sin * outline[i - 1, 0] + cos * outline[i - 1, 1]
        bx = pose[0] + cos * outline[i, 0] - sin * outline[i, 1]
        by = pose[1] + sin * outline[i, 0] + cos * outline[i, 1]
        for k in range(len(posts)):
            distance = _compute_segment_distance(posts[k, 0], posts[k, 1], ax, ay, bx, by)
            clearance = min(clearance, distance - posts[k, 2])
        for k in range(len(walls)):
            px, py, qx, qy = walls[k, 0], walls[k, 1], walls[k, 2], walls[k, 3]
            splits_wall = ((bx - ax) * (py - ay) - (by - ay) * (px - ax)) * (
                (bx - ax) * (qy - ay) - (by - ay) * (qx - ax)
            )
            splits_edge = ((qx - px) * (ay - py) - (qy - py) * (ax - px)) * (
                (qx - px) * (by - py) - (qy - py) * (bx - px)
            )
            clearance = min(
                clearance,
                0.0 if splits_wall < 0.0 and splits_edge < 0.0 else math.inf,
                _compute_segment_distance(ax, ay, px, py, qx, qy),
                _compute_segment_distance(px, py, ax, ay, bx, by),
                _compute_segment_distance(qx, qy, ax, ay, bx, by),
            )
    return clearance


@njit(cache=True)
def _enqueue_command(base: Base, t: float, command: Array, jitter: float) -> None:
    """Queue `command`. Commands take effect in order, so one may wait for its predecessor."""
    fraction = jitter
    if base.delay_type == ALTERNATING_DELAY:
        fraction = 1.0 if t % base.delay_period < 0.5 * base.delay_period else 0.0
    effective_time = t + base.min_dead_time + fraction * (base.max_dead_time - base.min_dead_time)
    base.command_count += 1
    row = base.queue[base.command_count % QUEUE_LENGTH]
    row[0] = max(effective_time, base.queue[(base.command_count - 1) % QUEUE_LENGTH, 0])
    row[1], row[2], row[3] = command[0], command[1], command[2]


@njit(cache=True)
def advance_bases(
    bases: Array,
    t: float,
    period: float,
    commands: Array,
    jitters: Array,
    outline: Array,
    padding: float,
    worlds: Worlds,
) -> Array:
    """Send `commands` at `t`, simulate `period` s, and return each base's twist."""
    twists = np.empty((len(bases), 3))
    extent = np.sqrt((outline**2).sum(1).max())
    for i in range(len(bases)):
        base, time, slack = bases[i], t, 0.0
        _enqueue_command(base, t, commands[i], jitters[i])
        while time < t + period - 1e-9:
            end_time = min(time + SUBSTEP, t + period)
            while base.first_command < base.command_count:
                next_time = base.queue[(base.first_command + 1) % QUEUE_LENGTH, 0]
                if next_time > time + 1e-9:
                    end_time = min(end_time, next_time)
                    break
                base.first_command += 1
            dt, time, start = end_time - time, end_time, _get_twist(base)
            _track_command(base, base.queue[base.first_command % QUEUE_LENGTH, 1:], dt)
            end, pose = _get_twist(base), base.pose
            dx, dy = 0.5 * dt * (start[0] + end[0]), 0.5 * dt * (start[1] + end[1])
            rotation = 0.5 * dt * (start[2] + end[2])
            cos, sin = math.cos(pose[2] + 0.5 * rotation), math.sin(pose[2] + 0.5 * rotation)
            pose[0], pose[1] = pose[0] + cos * dx - sin * dy, pose[1] + sin * dx + cos * dy
            pose[2] += rotation
            base.distance += math.hypot(dx, dy)
            slack -= math.hypot(dx, dy) + extent * abs(rotation)  # m until a new minimum can occur
            if slack < 0.0:
                gap = compute_clearance(pose, outline, worlds.posts[i], worlds.walls[i]) - padding
                base.min_clearance = min(base.min_clearance, gap)
                slack = gap - base.min_clearance
        twists[i] = _get_twist(base)
    return twists


@njit(cache=True)
def cast_scans(
    bases: Array, robots: Array, mount: Triple, beam_count: int, worlds: Worlds
) -> Array:
    """Return the ranges of a 360-degree lidar at `mount` on each of `robots`, from -pi."""
    ranges, increment = np.full((len(robots), beam_count), np.inf), math.tau / beam_count
    for row in range(len(robots)):
        i, beams = robots[row], ranges[row]
        base_x, base_y, yaw = bases[i].pose
        x = base_x + math.cos(yaw) * mount[0] - math.sin(yaw) * mount[1]
        y = base_y + math.sin(yaw) * mount[0] + math.cos(yaw) * mount[1]
        first_angle = yaw + mount[2] - math.pi
        angles = first_angle + increment * np.arange(beam_count)
        cos, sin = np.cos(angles), np.sin(angles)
        for post in worlds.posts[i]:
            dx, dy, radius = post[0] - x, post[1] - y, post[2]
            center = (math.atan2(dy, dx) - first_angle) / increment
            half_width = math.asin(min(radius / math.hypot(dx, dy), 1.0)) / increment
            for beam in range(math.ceil(center - half_width), math.floor(center + half_width) + 1):
                k = beam % beam_count
                along = dx * cos[k] + dy * sin[k]
                half_chord = math.sqrt(max(along**2 - dx * dx - dy * dy + radius**2, 0.0))
                beams[k] = min(beams[k], along - half_chord)
        for wall in worlds.walls[i]:
            dx, dy, ex, ey = wall[0] - x, wall[1] - y, wall[2] - wall[0], wall[3] - wall[1]
            for k in range(beam_count):
                inverse = 1.0 / (cos[k] * ey - sin[k] * ex + 1e-300)
                distance = (dx * ey - dy * ex) * inverse
                along = (dx * sin[k] - dy * cos[k]) * inverse
                is_hit = (distance > 0.0) & (along >= 0.0) & (along <= 1.0) & (distance < beams[k])
                beams[k] = distance if is_hit else beams[k]
    return ranges

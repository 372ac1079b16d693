"""The braking check alone. `make test` also runs this file uncompiled, for full branch coverage."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from node_safety_controller.model.geometry import Shape
from node_safety_controller.model.kinematics import Limits, apply_braking
from node_safety_controller.safety.braking_check import NO_VIOLATION, Margins, find_violated_disc
from node_safety_controller.safety.stopping_paths import sample_declared_stop

LIMITS = Limits(speed=2.0, yaw_rate=2.0, accel=2.0, yaw_accel=4.0, decel=2.0, reverse_speed=2.0)
ACKERMANN_LIMITS = LIMITS._replace(
    yaw_rate=9.0, yaw_accel=99.0, wheelbase=0.33, steer=0.4, steer_rate=3.0
)
DISC = Shape.from_vertices(None, 0.2)
BOX = Shape.from_vertices([(0.4, 0.15), (-0.1, 0.15), (-0.1, -0.15), (0.4, -0.15)])
ZERO, FORWARD, HOLD_TIME, MARGIN = (0.0, 0.0, 0.0), (1.0, 0.0, 0.0), 0.04, 0.05


def passes_check(
    controls, command, *discs, body=DISC, allow_recovery=True, limits=LIMITS, passing_margin=MARGIN
):
    samples, braking_samples = (
        sample_declared_stop(controls, goal, HOLD_TIME, body.extent, limits)
        for goal in (command, apply_braking(controls, 0.02, limits))
    )
    braking_poses = braking_samples.table if allow_recovery else np.empty((6, 0))
    margins, disc_table = Margins(MARGIN, passing_margin, 0.025), np.array(discs, float)
    return find_violated_disc(samples, braking_poses, body, margins, disc_table) == NO_VIOLATION


@pytest.mark.parametrize("allow_recovery", [True, False])
@pytest.mark.parametrize(("distance", "expected"), [(9, True), (0.545, True), (0.535, False)])
def test_acceptance_threshold_is_stopping_distance(distance, expected, allow_recovery):
    # 0.04 m during the hold time, 0.25 m of braking, and 0.25 m of radius and margin
    assert (
        passes_check(FORWARD, FORWARD, (distance, 0, 0, 0, 0), allow_recovery=allow_recovery)
        is expected
    )


@pytest.mark.parametrize("distance", [0.23, 0.15], ids=["in_margin", "in_footprint"])
@pytest.mark.parametrize(("speed", "expected"), [(-0.04, True), (0.04, False)])
def test_only_retreat_is_allowed_inside_margin(distance, speed, expected):
    discs = (distance, 0.01, 0, 0, 0), (distance, -0.01, 0, 0, 0)
    assert passes_check(ZERO, (speed, 0.0, 0.0), *discs) is expected
    assert not passes_check(ZERO, (speed, 0.0, 0.0), *discs, allow_recovery=False)


@pytest.mark.parametrize("column", range(5))
def test_disc_with_nan_is_always_violation(column):
    assert not passes_check(ZERO, ZERO, np.where(np.arange(5) == column, np.nan, (9, 9, 0, 0, 0)))


def test_command_is_rejected_when_collision_is_unavoidable():
    assert not passes_check((2.0, 0.0, 0.0), (2.0, 0.0, 0.0), (0.5, 0, 0, 0, 0))


@pytest.mark.parametrize(("speed", "expected"), [(-0.04, True), (0.04, False)])
def test_only_retreat_is_allowed_from_approaching_obstacle(speed, expected):
    assert passes_check(ZERO, (speed, 0.0, 0.0), (0.42, 0, -1, 0, 0.2)) is expected


@pytest.mark.parametrize(("body", "expected"), [(DISC, True), (BOX, False)])
def test_turning_in_place_sweeps_polygon_vertices(body, expected):
    spin_twist = (0.0, 0.0, 2.0)
    assert (
        passes_check(spin_twist, spin_twist, (0.3, 0.32, 0, 0, 0), body=body, allow_recovery=False)
        is expected
    )


@pytest.mark.parametrize(
    ("clearance", "slope", "min_margin", "expected"),
    [
        (0.03, 0, 0.025, True),
        (0.03, 0, MARGIN, False),
        (0.02, 0, 0.025, False),
        (0.04, 0.05, 0.025, False),
    ],
)
def test_sliding_along_wall_is_allowed_down_to_min_margin(clearance, slope, min_margin, expected):
    wall = [
        (x, 0.15 + clearance - slope * max(x - 0.4, 0), 0, 0, 0) for x in np.arange(-1, 2, 0.01)
    ]
    twist, passing_margin = (0.5, 0.0, 0.0), max(clearance, min_margin)
    assert passes_check(twist, twist, *wall, body=BOX, passing_margin=passing_margin) is expected


def simulate_true_clearances(controls, command, points, limits):
    """Return the box's minimum distance to each point, from an independent 1 ms simulation."""
    (x, y, yaw), controls, min_clearances = ZERO, np.array(controls), np.inf
    angular_rate_limit = limits.steer_rate or limits.yaw_accel
    for t in np.arange(0, 1.3, 0.001):
        change = apply_braking(command, max(t - HOLD_TIME, 0.0), limits) - controls
        change[:2] *= min(1, limits.accel * 0.001 / (np.hypot(*change[:2]) + 1e-12))
        change[2] = min(max(change[2], -angular_rate_limit * 0.001), angular_rate_limit * 0.001)
        controls += change
        cos, sin = np.cos(yaw), np.sin(yaw)
        x += (cos * controls[0] - sin * controls[1]) * 0.001
        y += (sin * controls[0] + cos * controls[1]) * 0.001
        yaw += 0.001 * (
            controls[0] * np.tan(controls[2]) / 0.33 if limits.wheelbase else controls[2]
        )
        dx, dy = points[:, 0] - x, points[:, 1] - y
        x_distance = abs(cos * dx + sin * dy - 0.15) - 0.25
        y_distance = abs(cos * dy - sin * dx) - 0.15
        min_clearances = np.minimum(
            min_clearances, np.hypot(np.maximum(x_distance, 0), np.maximum(y_distance, 0))
        )
    return min_clearances


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.sampled_from([LIMITS, ACKERMANN_LIMITS]))
def test_check_agrees_with_fine_step_simulation(seed, limits):
    rng = np.random.default_rng(seed)
    scale = (1.4, 0, 0.4) if limits.wheelbase else (1.4, 1.4, 2)
    controls = tuple((rng.uniform(-1, 1, 3) * scale).tolist())
    command = tuple((controls + rng.uniform(-0.03, 0.03, 3) * scale).tolist())
    points = rng.uniform(-1, 1, (150, 2))
    for point, clearance in zip(
        points, simulate_true_clearances(controls, command, points, limits), strict=True
    ):
        if passes_check(
            controls, command, (*point, 0, 0, 0), body=BOX, allow_recovery=False, limits=limits
        ):
            assert clearance > MARGIN - 0.003
        else:
            assert clearance < MARGIN + 0.012

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from node_safety_controller import Status

ZERO = (0.0, 0.0, 0.0)


def run_tick(safety_filter, t, nominal_command, twist=ZERO, **options):
    safety_filter.update_odometry(t, ZERO, twist)
    return safety_filter.step(t, nominal_command, **options)


@given(
    st.lists(st.tuples(st.floats(-3, 3), st.floats(-9, 9)), min_size=1, max_size=6), st.booleans()
)
def test_commands_respect_every_limit(make_filter, nominal_commands, has_min_speed):
    min_speed = 0.3 * has_min_speed
    safety_filter = make_filter(
        kinematics="ackermann", sources=[], max_yaw_rate=0.8, min_speed=min_speed
    )
    previous = run_tick(safety_filter, 0.0, ZERO)
    for k in range(1, 200):
        speed, yaw_rate = nominal_commands[k // 25 % len(nominal_commands)]
        result = run_tick(
            safety_filter, k / 50, (speed, 0.5, yaw_rate) if k < 170 else None, previous.command
        )
        (v, vy, w), (v0, _, w0) = result.command, previous.command
        assert (vy, w) == (0, pytest.approx(v * math.tan(result.steer) / 0.33))
        assert v == 0 or min_speed <= abs(v) <= 1
        assert abs(w) <= 0.8 + 1e-9
        assert abs(result.steer) <= 0.4 + 1e-9
        assert abs(result.steer - previous.steer) <= 3.0 / 50 + 1e-9
        if not has_min_speed or (v and v0):  # starts and stops jump across min_speed
            assert abs(v - v0) <= 2.0 / 50 + 1e-9
            assert abs(w - w0) <= 4.0 / 50 + 1e-9
        previous = result


def test_nominal_speed_below_min_speed_is_not_rounded_up(make_filter):
    safety_filter = make_filter(kinematics="ackermann", sources=[], min_speed=0.5)
    assert run_tick(safety_filter, 0.0, (0.2, 0, 0))[:2] == (ZERO, Status.LIMITED)
    assert run_tick(safety_filter, 0.02, (0.7, 0, 0)).command == (0.5, 0, 0)


def test_qp_speed_below_min_speed_is_not_rounded_up(make_filter):
    safety_filter = make_filter(kinematics="ackermann", sources=[], min_speed=0.5)
    safety_filter.update_obstacles(0.0, [[0.5, 0, 0, 0, 0.21]])  # clearance permits 0.2 m/s
    assert run_tick(safety_filter, 0.0, (1, 0, 0))[:2] == (ZERO, Status.STEERED)


def test_steering_angle_is_set_at_standstill_and_held_through_stop(make_filter):
    safety_filter = make_filter(kinematics="ackermann", sources=[])
    for k in range(10):
        result = run_tick(safety_filter, k / 50, ZERO, steer=0.3)
    assert (result.command, result.steer, result.status) == (ZERO, 0.3, Status.PASSED)
    assert run_tick(safety_filter, 0.2, None).steer == 0.3
    assert run_tick(safety_filter, 0.22, ZERO, steer=math.nan).status is Status.BAD_INPUT


def test_a_safe_arc_passes(make_filter):
    arc_twist = (0.8, 0.0, 0.5)
    result = run_tick(make_filter(kinematics="ackermann", sources=[]), 0.0, arc_twist, arc_twist)
    assert result[:2] == (pytest.approx(arc_twist), Status.PASSED)


def test_turn_in_place_has_status_limited(make_filter):
    result = run_tick(make_filter(kinematics="ackermann", sources=[]), 0.0, (0, 0, 1))
    assert result[:2] == (ZERO, Status.LIMITED)

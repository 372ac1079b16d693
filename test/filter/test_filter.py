"""Unit tests of SafetyFilter. The closed-loop tests are in test_guarantee.py."""

import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from node_safety_controller import InputError, Status
from node_safety_controller.perception.obstacle_sources import MAX_ROWS

ZERO, FORWARD = (0.0, 0.0, 0.0), (1.0, 0.0, 0.0)
EMPTY_SCAN = ([math.inf] * 8, -math.pi, math.pi / 4, 0.05, 12.0)
parametrize_kinematics = pytest.mark.parametrize("kinematics", ["holonomic", "differential"])


def run_tick(safety_filter, t, nominal_command=FORWARD, scan=EMPTY_SCAN, twist=FORWARD, pose=ZERO):
    safety_filter.update_odometry(t, pose, twist)
    if scan:
        safety_filter.update_scan(t, *scan)
    return safety_filter.step(t, nominal_command)


def test_imports_no_ros_torch_or_pybullet():
    code = (
        "import sys; from node_safety_controller import SafetyFilter, load_config;"
        "SafetyFilter(load_config('holonomic'));"
        "print(*{'rclpy', 'torch', 'pybullet'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@parametrize_kinematics
def test_safe_nominal_command_passes_unchanged(make_filter, wall_scan, kinematics):
    nominal_command = (0.7, 0.0, 0.3)
    result = run_tick(
        make_filter(kinematics=kinematics),
        0.0,
        nominal_command,
        wall_scan(3.0),
        twist=nominal_command,
    )
    assert result[:2] == (nominal_command, Status.PASSED)


@parametrize_kinematics
def test_steers_away_from_a_slanted_wall(make_filter, wall_scan, kinematics):
    result = run_tick(make_filter(kinematics=kinematics), 0.0, scan=wall_scan(0.53, bearing=0.9))
    assert result.status is Status.STEERED
    assert result.command[1 if kinematics == "holonomic" else 2] < -0.01


@parametrize_kinematics
@given(
    nominal_commands=st.lists(
        st.tuples(*[st.floats() | st.floats(-3, 3)] * 3), min_size=1, max_size=30
    )
)
def test_commands_are_floats_within_the_limits(
    make_filter, wall_scan, kinematics, nominal_commands
):
    safety_filter, last_command = make_filter(kinematics=kinematics, max_speed=0.3), ZERO
    for k, nominal_command in enumerate(nominal_commands * 5):
        command = run_tick(
            safety_filter, k / 50, nominal_command, wall_scan(0.33, 0.5), twist=last_command
        ).command
        assert [type(component) for component in command] == [float] * 3
        assert math.hypot(*command[:2]) <= 0.3 + 1e-12
        assert math.dist(command[:2], last_command[:2]) <= 2.0 / 50 + 1e-9
        assert abs(command[2]) <= 2.0
        assert abs(command[2] - last_command[2]) <= 4.0 / 50 + 1e-9
        assert kinematics == "holonomic" or command[1] == 0
        last_command = command


@pytest.mark.parametrize("nominal_command", [(1, 0, 0), [1, 0, 0], np.array(FORWARD, np.float32)])
def test_int_and_float32_inputs_are_accepted(make_filter, nominal_command):
    result = run_tick(
        make_filter(),
        0,
        nominal_command,
        (np.full(4, 9, np.float32), 0, 1, 0, 10),
        twist=nominal_command,
    )
    assert result[:2] == (FORWARD, Status.PASSED)


@parametrize_kinematics
@pytest.mark.parametrize(("speed", "should_move"), [(-0.5, True), (0.5, False)])
def test_only_retreat_is_allowed_inside_margin(
    make_filter, wall_scan, kinematics, speed, should_move
):
    result = run_tick(make_filter(kinematics=kinematics), 0.0, (speed, 0, 0), wall_scan(0.23), ZERO)
    assert result.command[0] == pytest.approx(-0.04 if should_move else 0.0, abs=1e-7)


def test_waits_for_each_listed_source_and_no_other(make_filter):
    safety_filter = make_filter(sources=["scan", "obstacles"])
    assert safety_filter.step(0.0, FORWARD)[:3] == (
        ZERO,
        Status.STALE_INPUT,
        "odom: nothing received yet",
    )
    assert run_tick(safety_filter, 0.02)[:3] == (
        ZERO,
        Status.STALE_INPUT,
        "obstacles: nothing received yet",
    )
    safety_filter.update_obstacles(0.04, [])
    assert run_tick(safety_filter, 0.04, twist=ZERO).command[0] > 0


def test_unlisted_source_still_constrains_command(make_filter):
    safety_filter = make_filter(sources=[])
    safety_filter.update_obstacles(0.0, [[0.5, 0, 0, 0, 0.25]])
    assert run_tick(safety_filter, 5.0, scan=None, twist=ZERO).command == pytest.approx(
        ZERO, abs=1e-7
    )


def test_scan_timeout_stops_robot_until_scans_resume(make_filter):
    safety_filter = make_filter()
    run_tick(safety_filter, 0.0)
    results, x, twist = [], 0.0, FORWARD
    for k in range(1, 60):
        x += twist[0] / 50
        results.append(run_tick(safety_filter, k / 50, scan=None, twist=twist, pose=(x, 0, 0)))
        twist = results[-1].command
    assert results[23].status is Status.STALE_INPUT
    assert results[23].reason.startswith("scan")
    assert 0 < results[23].command[0] < 1
    assert {result.command for result in results[46:]} == {ZERO}
    assert run_tick(safety_filter, 1.2, twist=ZERO, pose=(x, 0, 0)).command[0] > 0


@pytest.mark.parametrize(
    "send_bad_input",
    [
        lambda safety_filter: safety_filter.update_odometry(0.0, (math.nan, 0, 0), ZERO),
        lambda safety_filter: safety_filter.update_odometry(0.0, (9, 0, 0), (0, 0, 125.0)),
        lambda safety_filter: safety_filter.update_odometry(0.0, (0, 0), ZERO),
        lambda safety_filter: safety_filter.update_odometry(math.nan, ZERO, ZERO),
        lambda safety_filter: safety_filter.update_odometry(0.0, ZERO, ZERO, age=5.0),
        lambda safety_filter: safety_filter.update_scan(0.0, [math.nan] * 8, *EMPTY_SCAN[1:]),
        lambda safety_filter: safety_filter.update_scan(0.0, [0.0] * 8, *EMPTY_SCAN[1:]),
        lambda safety_filter: safety_filter.update_scan(0.0, [], *EMPTY_SCAN[1:]),
        lambda safety_filter: safety_filter.update_scan(0.0, [5.0] * 8, math.nan, 0.1, 0.0, 9.0),
        lambda safety_filter: safety_filter.update_scan(0.0, [5.0] * 8, 0.0, 0.0, 0.0, 9.0),
        lambda safety_filter: safety_filter.update_scan(
            0.0, np.ones(MAX_ROWS + 1), *EMPTY_SCAN[1:]
        ),
        lambda safety_filter: safety_filter.update_obstacles(0.0, [[5, 5, math.inf, 0, 0.1]]),
        lambda safety_filter: safety_filter.update_obstacles(0.0, [[5, 5, 0, 0, -0.1]]),
        lambda safety_filter: safety_filter.update_obstacles(0.0, [[5, 5, 0.1]]),
        lambda safety_filter: safety_filter.update_peers(0.0, [[5, math.nan, 0, 0, 0.1]]),
        lambda safety_filter: safety_filter.update_peers(0.0, [[5, 5, 0, 0, 0.1]], ids=[1, 2]),
    ],
)
def test_bad_input_stops_the_robot(make_filter, send_bad_input):
    safety_filter = make_filter()
    assert run_tick(safety_filter, 0.0).command == FORWARD
    send_bad_input(safety_filter)
    assert safety_filter.step(0.0, FORWARD)[:2] == (ZERO, Status.BAD_INPUT)


@pytest.mark.parametrize(
    ("nominal_command", "status"), [((math.nan, 0, 0), Status.BAD_INPUT), (None, Status.NO_WISH)]
)
def test_missing_or_invalid_nominal_command_brakes_along_arc(make_filter, nominal_command, status):
    safety_filter, arc_twist = make_filter(), (1.0, 0.0, 0.5)
    run_tick(safety_filter, 0.0, arc_twist, twist=arc_twist)
    result = run_tick(safety_filter, 0.02, nominal_command, twist=arc_twist)
    assert (result.command, result.status) == (pytest.approx((0.96, 0, 0.48)), status)


def test_estop_commands_zero_immediately(make_filter):
    safety_filter = make_filter()
    run_tick(safety_filter, 0.0)
    safety_filter.estop = True
    assert run_tick(safety_filter, 0.02)[:2] == (ZERO, Status.ESTOP)


def test_scan_without_mount_stops_robot(make_filter):
    result = run_tick(make_filter(scan={}), 0.0)
    assert result.command == ZERO
    assert "mount" in result.reason


def test_unknown_source_raises_input_error(make_filter):
    with pytest.raises(InputError, match="rear"):
        make_filter().update_scan(0.0, *EMPTY_SCAN, source="rear")


@pytest.mark.parametrize(
    ("front_range", "clearance"),
    [(0.0, 1.7), (math.nan, 1.7), (0.1, 1.7), (13.0, 1.7), (-math.inf, 0.0), (1.0, 0.8)],
)
def test_special_range_values_give_expected_clearance(make_filter, front_range, clearance):
    result = run_tick(make_filter(), 0.0, ZERO, ([front_range, 1.9], 0.0, 1.0, 0.12, 12.0), ZERO)
    assert result.clearance == pytest.approx(clearance, abs=0.011 if clearance == 0 else None)


def test_command_is_independent_of_lidar_mount_and_beam_order(make_filter, wall_scan):
    ranges, angle_min, increment, *range_limits = wall_scan(0.47, 0.9)
    expected = run_tick(
        make_filter(), 0.0, scan=(ranges, angle_min, increment, *range_limits)
    ).command
    reversed_scan = (ranges[::-1], angle_min + increment * 359, -increment, *range_limits)
    assert run_tick(make_filter(), 0.0, scan=reversed_scan).command == pytest.approx(expected)
    safety_filter = make_filter(scan={"mount": [0.27, 0, math.pi / 2]})
    offset_scan = wall_scan(0.47 - 0.27 * math.cos(0.9), 0.9 - math.pi / 2)
    assert run_tick(safety_filter, 0.0, scan=offset_scan).command == pytest.approx(
        expected, abs=5e-3
    )


def test_delayed_scan_uses_pose_at_its_stamp(make_filter, wall_scan):
    safety_filter = make_filter(delay=0.0)
    safety_filter.update_odometry(0.0, ZERO, FORWARD)
    safety_filter.update_scan(0.3, *wall_scan(2.0), age=0.3)
    assert run_tick(safety_filter, 0.3, scan=None, pose=(0.3, 0, 0)).clearance == pytest.approx(1.5)


@pytest.mark.parametrize(("t", "pose"), [(9.9, ZERO), (10.02, (5.0, 0, 0)), (10.02, (0, 0, 2.0))])
def test_clock_or_odometry_jump_invalidates_last_scan(make_filter, t, pose):
    safety_filter = make_filter()
    run_tick(safety_filter, 10.0)
    assert run_tick(safety_filter, t, scan=None, pose=pose).status is Status.STALE_INPUT


@parametrize_kinematics
@pytest.mark.parametrize("solver", ["builtin", "daqp", "osqp"])
def test_obstacles_converging_from_both_sides_give_status_infeasible(
    make_filter, kinematics, solver
):
    safety_filter = make_filter(kinematics=kinematics, solver=solver)
    safety_filter.update_obstacles(0.0, [[0.6, 0, -1, 0, 0.2], [-0.6, 0, 1, 0, 0.2]])
    result = run_tick(safety_filter, 0.0, twist=ZERO)
    assert result.status is Status.INFEASIBLE
    assert result.command[0] == pytest.approx(0, abs=1e-4)  # approaches neither obstacle
    assert 0 < math.hypot(*result.command) <= 0.08 + 1e-6  # evades within its limits


def test_peers_are_updated_by_id_and_retained_after_timeout(make_filter):
    safety_filter = make_filter()
    safety_filter.update_peers(0.0, [[1.0, 0, 0, 0, 0.2]], ids=[7])
    safety_filter.update_peers(5.0, [[0, 4.0, 0, 0, 0.2]], ids=[8])
    safety_filter.update_peers(5.0, [[0, -4.0, 0, 0, 0.2]])
    assert run_tick(safety_filter, 5.0, ZERO, twist=ZERO).clearance == pytest.approx(0.6)
    safety_filter.update_peers(5.0, [[2.0, 0, 0, 0, 0.2]], ids=[7])
    assert run_tick(safety_filter, 5.0, ZERO, twist=ZERO).clearance == pytest.approx(1.6)


def test_command_is_unaffected_by_history_buffer_rollover(make_filter):
    safety_filter = make_filter(sources=[], rate=1000)
    times = np.arange(13_000) / 1000
    commands = {run_tick(safety_filter, t, scan=None, pose=(t, 0, 0)).command for t in times}
    assert commands == {FORWARD}


@pytest.mark.parametrize(
    "h", [lambda x, y, yaw: x / 0 * np.nan, lambda *_: 1 / 0, lambda *_: "far"]
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_failing_barrier_stops_robot_and_is_named_in_reason(make_filter, h):
    safety_filter = make_filter()
    safety_filter.add_barrier("custom", h)
    result = run_tick(safety_filter, 0.0)
    assert (result.command, result.status) == (ZERO, Status.BAD_INPUT)
    assert "custom" in result.reason


def test_zones_in_another_frame_require_frame_pose(make_filter):
    safety_filter = make_filter(keep_out="[[0, 5], [0, -5], [5, 0]]", zone_frame="map")
    assert "zone_frame" in run_tick(safety_filter, 0.0, twist=ZERO).reason
    safety_filter.update_zone_frame((0.26, 0, 0))
    result = run_tick(safety_filter, 0.0, twist=ZERO)
    assert (result.command[0], result.limiter) == (
        pytest.approx(0.0, abs=0.035),
        ("keep_out.0", None),
    )


@pytest.mark.parametrize(("speed", "should_move"), [(-1, True), (1, False)])
def test_only_return_is_allowed_outside_keep_in_zone(make_filter, speed, should_move):
    safety_filter = make_filter(keep_in="[[-1, 5], [-1, -5], [-9, 0]]")
    assert (
        abs(run_tick(safety_filter, 0.0, (speed, 0, 0), twist=ZERO).command[0]) > 1e-6
    ) is should_move


def test_shadow_mode_evaluates_each_tick_from_measured_state(make_filter):
    safety_filter = make_filter(shadow=True)
    assert run_tick(safety_filter, 0.0, scan=None).command == ZERO
    assert run_tick(safety_filter, 0.02)[:2] == (FORWARD, Status.PASSED)


def test_timed_out_optional_obstacle_becomes_static(make_filter):
    safety_filter = make_filter(obstacles={"optional": True}, allow_evasion=True)
    safety_filter.update_obstacles(0.0, [[0.6, 0, -1, 0, 0.2]])
    assert run_tick(safety_filter, 5.0, ZERO, twist=ZERO)[:2] == (ZERO, Status.PASSED)


def test_timed_out_optional_obstacle_stays_at_its_extrapolated_position(make_filter):
    safety_filter = make_filter(obstacles={"optional": True})
    safety_filter.update_obstacles(0.0, [[3.0, 0, -1, 0, 0.2]])
    for t in (5.0, 5.02):
        run_tick(safety_filter, t, ZERO, twist=ZERO)
        assert safety_filter.surroundings().tolist() == [pytest.approx([2.6, 0, 0, 0, 0.2])]


def test_scan_geometry_of_another_type_is_a_fault(make_filter):
    result = run_tick(make_filter(), 0.0, scan=([1.0], None, 0.1, 0.05, 12.0))
    assert result.status is Status.BAD_INPUT


def test_rejecting_a_reading_of_an_unknown_source_names_the_known_ones(make_filter):
    with pytest.raises(InputError, match="unknown source 'sonar'; use one of odom, scan"):
        make_filter().reject_reading(0.0, "sonar", "malformed")


def test_zero_sent_for_a_non_finite_time_is_the_next_ticks_last_command(make_filter):
    safety_filter = make_filter()
    run_tick(safety_filter, 0.0)
    assert safety_filter.step(math.nan, FORWARD).command == ZERO
    assert run_tick(safety_filter, 0.02).command[0] < 0.1


def test_solver_exception_brakes_the_robot(make_filter, wall_scan, monkeypatch):
    monkeypatch.setattr("daqp.solve", lambda *_, **__: 1 / 0)
    result = run_tick(make_filter(solver="daqp"), 0.0, scan=wall_scan(0.5))
    assert result.status is Status.INFEASIBLE and result.command[0] < FORWARD[0]


def test_backward_clock_jitter_does_not_reset_filter(make_filter):
    safety_filter = make_filter()
    run_tick(safety_filter, 1.0)
    assert safety_filter.step(0.9999, FORWARD)[:2] == (FORWARD, Status.PASSED)


@parametrize_kinematics
def test_speed_is_exactly_zero_when_blocked_by_wall(make_filter, wall_scan, kinematics):
    result = run_tick(make_filter(kinematics=kinematics), 0.0, scan=wall_scan(0.23), twist=ZERO)
    assert result.command[:2] == (0.0, 0.0)


def test_backward_clock_jump_retains_earlier_obstacles(make_filter, wall_scan):
    safety_filter = make_filter()
    ranges, angle_min, increment, *range_limits = wall_scan(0.26, bearing=math.pi)
    for t in (0.0, 0.1, 0.2, 0.3, 0.24, 0.26):
        safety_filter.step(t, (0, 0, 0))
        safety_filter.update_odometry(t, (0, 0, 0), (0, 0, 0))
        # After the first scan, only the front half is in view.
        scan = (ranges, angle_min) if t == 0 else (np.full(180, 5.0), -math.pi / 2)
        safety_filter.update_scan(t, *scan, increment, *range_limits)
    assert safety_filter.step(0.28, (-0.3, 0, 0)).clearance == pytest.approx(0.06, abs=0.01)

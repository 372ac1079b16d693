import json

import numpy as np
import pytest

pytest.importorskip("rosbags")
from recordings import BagBuilder, record_step_response
from simulated_base import SimulatedBase, get_arc_steps, get_separate_steps, record_states

from node_safety_controller import load_config
from node_safety_controller.calibration.base_bounds import (
    InsufficientDataError,
    estimate_base_bounds,
)
from node_safety_controller.calibration.response_model import LINEAR


def fit_response(commanded, measured):
    """Return the linear axis's bounds for rows (t, vx, vy)."""
    twists = (np.pad(rows, ((0, 0), (0, 1))) for rows in (commanded, measured))
    return estimate_base_bounds(*twists).responses[LINEAR]


@pytest.mark.parametrize(
    ("delay", "accel", "rate", "skew"), [(0.05, 2.5, 50, 0), (0.23, 0.8, 20, -40)]
)
def test_simulated_base_parameters_are_estimated_conservatively(
    call, tmp_path, delay, accel, rate, skew
):
    record_step_response({"delay": delay, "max_accel": accel}, rate=rate, skew=skew).write(
        tmp_path / "bag"
    )
    (tmp_path / "robot.yaml").write_text(call("calibrate", "bag", "--config", "jackal")[1])
    robot = load_config(tmp_path / "robot.yaml").robot
    assert delay <= robot.delay <= delay + 0.02
    assert 0.9 * accel <= robot.max_accel <= accel and 2.7 <= robot.max_yaw_accel <= 3.0
    assert 0.9 * accel <= robot.max_decel <= accel
    assert max(delay - 0.1, 0.0) <= robot.min_delay <= delay
    assert robot.footprint == load_config("jackal").robot.footprint


def simulate_base(command, accel=np.inf, brake=np.inf, lag=0.0):
    """Return rows of commands and of odometry at 50 Hz, for a base with a delay of 0.1 s."""
    times = np.arange(0.0, 12.0, 0.002)
    speeds = np.zeros(len(times))
    for k in range(1, len(times)):
        acceleration = (command(max(times[k] - 0.1, 0.0)) - speeds[k - 1]) / max(lag, 0.002)
        speeds[k] = speeds[k - 1] + 0.002 * np.clip(acceleration, -brake, accel)
    speeds += np.random.default_rng(0).normal(0.0, 0.005, len(times))
    commanded = np.array([(t, command(t), 0.0) for t in times[::10]])
    return commanded, np.column_stack((times, speeds, 0 * times))[5::10]


def get_step_command(t):
    return float(t % 4 >= 2 and t < 10)


def test_braking_and_acceleration_limits_are_estimated_separately():
    response = fit_response(*simulate_base(get_step_command, accel=3.0, brake=1.0))
    assert (
        2.7 <= response.accel <= 3.0
        and 0.9 <= response.brake <= 1.0
        and all(response.reached_limits)
    )


def test_first_order_lag_is_added_to_delay():
    assert 0.25 <= fit_response(*simulate_base(get_step_command, lag=0.15)).delay <= 0.28


def test_unsaturated_commands_yield_only_observed_acceleration():
    response = fit_response(
        *simulate_base(lambda t: 1.0 - abs(t / 2 % 2 - 1.0), accel=3.0, brake=3.0)
    )
    assert response.brake <= 0.5 and not any(response.reached_limits)


def test_insufficient_data_is_reported(call, tmp_path):
    BagBuilder().record_wall_approach().write(tmp_path / "steady")
    BagBuilder().record_wall_approach(commands=False).write(tmp_path / "no_commands")
    for name, expected_message in (
        ("steady", "insufficient data"),
        ("no_commands", "lacks cmd_vel"),
    ):
        exit_code, stdout, stderr = call("calibrate", name)
        assert (exit_code, stdout) == (2, "") and expected_message in stderr
    commanded, measured = simulate_base(get_step_command, accel=1.0, brake=1.0)
    with pytest.raises(InsufficientDataError, match="does not follow"):
        fit_response(commanded, measured * (1, -1, 0))
    record_step_response({"delay": 0.1}, seconds=12).write(tmp_path / "bag")
    calibration = json.loads(call("calibrate", "bag", "--json")[1])
    assert calibration["parameters"]["robot"]["max_speed"] == pytest.approx(1.0, abs=0.02)


@pytest.mark.parametrize(("extra_delay", "brake"), [(0.0, 0.8), (0.4, 2.0)])
def test_bounds_cover_single_outlier_stop(extra_delay, brake):
    commanded, measured = simulate_base(get_step_command, accel=2.0, brake=2.0)
    repetitions = [
        (commanded + np.array((12.0 * k, 0, 0)), measured + np.array((12.0 * k, 0, 0)))
        for k in range(4)
    ]
    commanded, measured = map(np.vstack, zip(*repetitions, strict=True))
    outlier_mask = (measured[:, 0] > 4.0) & (measured[:, 0] < 6.0)
    measured[outlier_mask, 1] = np.clip(
        1.0 - brake * (measured[outlier_mask, 0] - 4.1 - extra_delay), 0.0, 1.0
    )
    response = fit_response(commanded, measured)
    assert response.delay > 0.09 + extra_delay and response.brake < 1.02 * brake
    assert response.delay + 0.5 / response.brake == pytest.approx(
        0.1 + extra_delay + 0.5 / brake, abs=0.03
    )


def record_base(base, get_command=get_separate_steps, **options):
    rng = np.random.default_rng(0)
    return record_states(base.simulate_states(get_command, rng), rng, **options)


def list_odometry(recording):
    return [message for _, topic, message in recording.rows if topic == "/odom"]


@pytest.fixture
def calibrate(call, tmp_path):
    """Return a function that calibrates a recording, and returns the robot's parameters."""

    def calibrate_recording(recording):
        exit_code, stdout, stderr = call("calibrate", recording.write(tmp_path / "bag"), "--json")
        assert exit_code == 0, stderr
        return json.loads(stdout)["parameters"]["robot"]

    return calibrate_recording


@pytest.fixture
def get_refusal(call, tmp_path):
    """Return a function that calibrates an invalid recording, and returns the error message."""

    def get_error_message(recording):
        exit_code, stdout, stderr = call("calibrate", recording.write(tmp_path / "bag"))
        assert (exit_code, stdout) == (2, "")
        return stderr

    return get_error_message


def get_mixed_steps(t):
    return get_arc_steps(t) if t < 12.0 else get_separate_steps(1.5 * t - 14.0)


@pytest.mark.parametrize(
    ("base", "get_command", "max_delay_error"),
    [
        (SimulatedBase(max_accel=0.7, max_decel=2.5), get_separate_steps, 0.04),
        (SimulatedBase(dead_times=(0.1, 0.3)), get_separate_steps, 0.15),
        (SimulatedBase(dead_times=(0.05, 0.12), lag=0.08), get_separate_steps, 0.15),
        (SimulatedBase(coupling="per_wheel"), get_arc_steps, 0.04),
        (SimulatedBase(coupling="per_wheel", lag=0.02), get_arc_steps, 0.06),
        (SimulatedBase(coupling="per_wheel", dead_times=(0.1, 0.15)), get_arc_steps, 0.08),
        (SimulatedBase(coupling="proportional"), get_mixed_steps, 0.04),
    ],
)
def test_estimated_set_contains_the_base(calibrate, base, get_command, max_delay_error):
    robot = calibrate(record_base(base, get_command))
    shortest, longest = np.add(base.dead_times, base.lag)
    assert shortest - base.lag - max_delay_error <= robot["min_delay"] <= shortest
    assert longest <= robot["delay"] <= longest + max_delay_error
    for key in ("max_accel", "max_decel", "max_yaw_accel"):
        assert 0.88 * getattr(base, key) <= robot[key] <= getattr(base, key), key


def test_shared_limit_is_not_extrapolated_beyond_observed_acceleration(calibrate):
    base = SimulatedBase(coupling="proportional")
    states = base.simulate_states(get_arc_steps, rng := np.random.default_rng(0))
    accelerations = np.diff(abs(states[:, 3])) / np.diff(states[:, 0])
    assert calibrate(record_states(states, rng))["max_decel"] <= -accelerations.min()


def test_twist_lag_behind_poses_does_not_raise_min_delay(calibrate):
    states = SimulatedBase().simulate_states(get_separate_steps, rng := np.random.default_rng(0))
    states[:, 3:5] = np.roll(states[:, 3:5], 50, axis=0)  # 0.1 s
    robot = calibrate(record_states(states, rng))
    assert robot["min_delay"] <= 0.1 <= robot["delay"]


@pytest.mark.parametrize(
    ("dead_time", "accel", "noise"),
    [(0.0, 1e4, 0.0), (0.2, 1e4, 0.0), (0.02, 1e4, 0.005), (0.0, 1.5, 0.0), (0.03, 1.5, 0.0)],
)
def test_odometry_that_repeats_commands_is_refused(get_refusal, dead_time, accel, noise):
    base = SimulatedBase(dead_times=(dead_time, dead_time), max_accel=accel, max_decel=accel)
    assert "open_loop" in get_refusal(record_base(base, noise=noise))


@pytest.mark.parametrize(("dead_time", "noise"), [(0.1, 0.0), (0.0, 0.002)])
def test_noise_free_or_fast_base_is_accepted(calibrate, dead_time, noise):
    robot = calibrate(record_base(SimulatedBase(dead_times=(dead_time, dead_time)), noise=noise))
    assert robot["min_delay"] <= dead_time <= robot["delay"] <= dead_time + 0.03


def record_with_scans(true_base):
    """Record the noise-free odometry of the default base, and the scans of `true_base`."""
    recording = record_base(SimulatedBase(), noise=0.0)
    states = true_base.simulate_states(get_separate_steps, np.random.default_rng(0), seconds=14.0)
    for t, x in states[::50, [0, 5]]:
        recording.add_wall_scan(t, 5.0 - x, yaw=0.7)
    return recording


@pytest.mark.parametrize("differences", [{"max_decel": 0.9}, {"dead_times": (0.25, 0.25)}])
def test_scans_reveal_delayed_rate_limited_commands(get_refusal, differences):
    message = get_refusal(record_with_scans(SimulatedBase(**differences)))
    assert "open_loop" in message and "in the scans" in message


def test_scans_that_agree_with_odometry_are_accepted(calibrate):
    assert 0.1 <= calibrate(record_with_scans(SimulatedBase()))["delay"] <= 0.12


@pytest.mark.parametrize(
    ("linear_scale", "yaw_scale", "expected_name"),
    [(0.0, 1, "linear"), (0.7, 1, "linear"), (-1, 1, "linear"), (1, -1, "yaw"), (1, 57.3, "yaw")],
)
def test_twist_that_contradicts_poses_is_refused(
    get_refusal, linear_scale, yaw_scale, expected_name
):
    recording = record_base(SimulatedBase())
    for message in list_odometry(recording):
        message.twist.twist.linear.x *= linear_scale
        message.twist.twist.angular.z *= yaw_scale
    message = get_refusal(recording)
    assert "contradicts its poses" in message and f"odometry's {expected_name}" in message


def test_pose_jump_and_twist_spikes_are_accepted(calibrate):
    recording = record_base(SimulatedBase())
    messages = list_odometry(recording)
    for message in messages[170:]:
        message.pose.pose.position.x += 5.0
    for message in messages[::190]:
        message.twist.twist.angular.z = 125.0
    assert 1.35 <= calibrate(recording)["max_decel"] <= 1.5


@pytest.mark.parametrize(
    ("get_command", "expected_message"),
    [
        (lambda t: (1.0 - abs(t / 3 % 2 - 1.0), 0.0), "no step"),
        (lambda t: (min(t // 4 / 3, 1.0), 0.0), "no significant deceleration"),
    ],
)
def test_log_without_steps_or_braking_is_refused(get_refusal, get_command, expected_message):
    assert expected_message in get_refusal(record_base(SimulatedBase(), get_command))

"""Tests of the lidar driver, without a simulator or ROS."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

torch = pytest.importorskip("torch")

from node_models import load_driver, load_policy
from node_models.driver.model import Driver
from node_models.driver.policy import DrivePolicy
from node_models.policy.parameters import PolicyOptions, parse_filter_config
from node_models.policy.path import MATCH_TOLERANCE, WaypointPath
from node_models.ros.node_graph import create_robot_graph
from node_models.training.checkpoint import read_checkpoint, write_checkpoint
from node_models.training.recipes import load_recipe
from node_safety_controller import Config, InputError, load_config
from node_safety_controller.model.kinematics import integrate_pose

torch.set_num_threads(1)
TICK_PERIOD = 0.02
STRAIGHT_PATH = [(0, 0), (20, 0)]


def create_jackal_config(mount=(0, 0, 0), **robot):
    parameters = load_config("jackal_barn").to_parameters()
    parameters["scan"]["mount"] = mount
    parameters["robot"] |= robot
    return Config.from_parameters(parameters)


def simulate_scan(discs, sensor_pose, beam_count=720, scan_direction=1):
    """Return update_scan's arguments, with exact ranges to `discs`, rows (x, y, radius)."""
    angles = scan_direction * np.linspace(-np.pi, np.pi, beam_count, endpoint=False)
    offsets = np.array(discs)[:, :2] - sensor_pose[:2]
    projections = offsets @ [np.cos(angles + sensor_pose[2]), np.sin(angles + sensor_pose[2])]
    discriminant = projections**2 - (offsets**2).sum(1)[:, None] + np.array(discs)[:, 2:] ** 2
    ranges = np.where(
        (discriminant > 0) & (projections > 0), projections - np.sqrt(abs(discriminant)), np.inf
    ).min(0)
    return ranges, angles[0], angles[1] - angles[0], 0.02, 30.0


def simulate_drive(
    policy,
    discs,
    duration,
    path=STRAIGHT_PATH,
    mount=(0, 0, 0),
    get_beam_count=lambda k: 720,
    scan_direction=1,
):
    """Simulate an ideal base. Return the pose and the nominal command at each tick."""
    policy.reset()
    policy.observe_path(path)
    pose, command, samples = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0), []
    for k in range(round(duration / TICK_PERIOD)):
        policy.senses.update_odometry(k * TICK_PERIOD, pose, command)
        if k % 5 == 0:
            x, y, _ = integrate_pose(pose, (*mount[:2], 0.0), 1.0)
            sensor_pose = (x, y, pose[2] + mount[2])
            policy.senses.update_scan(
                k * TICK_PERIOD,
                *simulate_scan(discs, sensor_pose, get_beam_count(k), scan_direction),
            )
        command = policy.step(k * TICK_PERIOD)
        pose = integrate_pose(pose, command, TICK_PERIOD)
        samples.append((*pose, *command))
    return np.array(samples)


@pytest.fixture(scope="module")
def barn_driver():
    return load_driver("barn", create_jackal_config(delay=0.0))


NARROW_GAP_DISCS = [(2.0, 0.55, 0.2), (2.5, -0.6, 0.2)]


def test_driver_follows_path_around_corner_and_stops_at_end(barn_driver):
    trajectory = simulate_drive(barn_driver, [(9, 9, 0.1)], 6, [(0, 0), (3, 0), (3, 2)])
    assert math.dist(trajectory[-1, :2], (3, 2)) < 0.26
    assert (barn_driver.reason, trajectory[-1, 3:].any()) == ("arrived", False)


def test_ackermann_driver_tracks_path_without_obstacles():
    parameters = load_config("f1tenth").to_parameters()
    parameters["scan"]["mount"] = (0, 0, 0)
    policy = load_driver("overtake", Config.from_parameters(parameters), invariance=False)
    trajectory = simulate_drive(policy, [(9, 9, 0.1)], 4, [(0, 0.3), (20, 0.3)])
    assert trajectory[-1, 0] > 6
    assert abs(trajectory[-1, 1] - 0.3) < 0.1


def test_driver_slows_in_narrow_gap():
    policy = load_driver("barn", create_jackal_config(), invariance=False)
    min_speeds = [
        simulate_drive(policy, discs, 1.5)[25:, 3].min()
        for discs in (NARROW_GAP_DISCS, [(9, 9, 0.1)])
    ]
    assert min_speeds[0] < 0.85 * min_speeds[1]


def test_driver_respects_speed_option():
    policy = load_driver("barn", create_jackal_config(), invariance=False, speed=0.5)
    assert 0.4 < simulate_drive(policy, [(9, 9, 0.1)], 1)[:, 3].max() <= 0.5


@pytest.mark.parametrize("seed", range(2))
def test_invariance_alone_prevents_collision_with_unsafe_weights(seed):
    checkpoint, obstacle = read_checkpoint("barn"), (2.0, 0.05 * seed, 0.3)
    torch.manual_seed(seed)
    model = Driver(checkpoint.architecture).double()
    model.scale[:] = torch.tensor((2.0, 4.0))
    model.network[-1].weight.data *= 0.02
    model.network[-1].bias.data.view(2, -1)[:, 0] = torch.tensor((1.0, 0.0))
    model.encode_observation = lambda observation: (
        0.0 * Driver.encode_observation(model, observation)
    )  # ignores the observation and drives straight at full speed
    clearances = []
    for invariance in (False, True):
        options = PolicyOptions(invariance=invariance)
        trajectory = simulate_drive(
            DrivePolicy(model, checkpoint.solver, create_jackal_config(delay=0.0), options),
            [obstacle],
            3,
        )
        offset = (obstacle[0] - trajectory[:, 0] + 1j * (obstacle[1] - trajectory[:, 1])) * np.exp(
            -1j * trajectory[:, 2]
        )
        outside_offset = (abs(offset.real) - 0.21).clip(0), (abs(offset.imag) - 0.165).clip(0)
        clearances.append(np.hypot(*outside_offset).min() - obstacle[2])
    assert clearances[0] < 0
    assert 0.045 < clearances[1] < 0.2  # the margin is 0.05


def test_scan_is_not_modified(barn_driver):
    ranges, *geometry = simulate_scan([(0.6, 0, 0.3)], (0, 0, 0))
    original_ranges = ranges.copy()
    barn_driver.reset()
    barn_driver.observe_path(STRAIGHT_PATH)
    for t in np.arange(10) * TICK_PERIOD:
        barn_driver.senses.update_odometry(t, (0, 0, 0), (0, 0, 0))
        barn_driver.senses.update_scan(t, ranges, *geometry)
        command = barn_driver.step(t)
    assert np.array_equal(ranges, original_ranges)
    assert command[0] < 0.25


@pytest.mark.parametrize(
    "lidar",
    [
        {"mount": (0, 0, math.pi / 2)},
        {"mount": (0.15, 0, math.pi)},
        {"scan_direction": -1},
        {"get_beam_count": lambda k: 455 - k // 5 % 3},
    ],
)
def test_trajectory_is_independent_of_mount_and_beam_count(lidar):
    def simulate_with_lidar(**lidar_options):
        config = create_jackal_config(lidar_options.get("mount", (0, 0, 0)))
        return simulate_drive(
            load_driver("barn", config, invariance=False), NARROW_GAP_DISCS, 1.6, **lidar_options
        )

    assert abs(simulate_with_lidar(**lidar) - simulate_with_lidar())[:, :4].max() < 0.06


def accelerate_robot(policy):
    simulate_drive(policy, [(9, 9, 0.1)], 0.5)
    assert policy.control[0] > 1
    return 0.5


def test_scan_timeout_stops_robot_and_names_source(barn_driver):
    t = accelerate_robot(barn_driver)
    for k in range(25):
        barn_driver.senses.update_odometry(t + k * TICK_PERIOD, (0.8, 0, 0), (0, 0, 0))
        command = barn_driver.step(t + k * TICK_PERIOD)
    assert command == (0, 0, 0)
    assert "scan" in barn_driver.reason


@pytest.mark.parametrize(
    ("dt", "x", "ranges", "expected_reason"),
    [
        (-0.3, 0.8, 5.0, ""),
        (0.3, 0.8, 5.0, "clock"),
        (0.0, 50.0, 5.0, "odometry jumped"),
        (0.0, math.nan, 5.0, "odom"),
        (0.0, 0.8, math.nan, "scan"),
    ],
)
def test_jump_or_nan_stops_robot_and_resets_ode(barn_driver, dt, x, ranges, expected_reason):
    t = accelerate_robot(barn_driver) + dt
    barn_driver.senses.update_odometry(t, (x, 0, 0), (0, 0, 0))
    barn_driver.senses.update_scan(t, np.full(360, ranges), -math.pi, math.tau / 360, 0.02, 30)
    assert barn_driver.step(t) == (0, 0, 0)
    assert barn_driver.reason
    assert expected_reason in barn_driver.reason
    assert not barn_driver.control.any()


@pytest.mark.parametrize("path", [[], [(0, math.nan)], [(1, 2, 3)], "far", [(1, 2), (3,)]])
def test_invalid_path_stops_robot(barn_driver, path):
    t = accelerate_robot(barn_driver)
    barn_driver.observe_path(path)
    assert barn_driver.step(t) == (0, 0, 0)
    assert barn_driver.reason.startswith("path:")


@pytest.mark.parametrize("invariance", [True, False])
def test_stiff_weights_give_bounded_command(tmp_path, invariance):
    checkpoint = read_checkpoint("barn")
    weights = {k: v * (1 if k == "scale" else 1e4) for k, v in checkpoint.weights.items()}
    write_checkpoint(checkpoint._replace(path=tmp_path / "stiff.safetensors", weights=weights))
    policy = load_driver(
        tmp_path / "stiff.safetensors", create_jackal_config(), invariance=invariance
    )
    assert (abs(simulate_drive(policy, NARROW_GAP_DISCS, 0.3)[:, 3:]) <= (2, 0, 4)).all()
    assert invariance or "diverged" in policy.reason


def test_weights_that_ignore_input_are_rejected(tmp_path):
    checkpoint = read_checkpoint("barn")
    weights = {k: v * (k == "scale") for k, v in checkpoint.weights.items()}
    write_checkpoint(checkpoint._replace(path=tmp_path / "zero.safetensors", weights=weights))
    with pytest.raises(InputError, match="input does not affect its control"):
        load_driver(tmp_path / "zero.safetensors", create_jackal_config())


coordinates = st.floats(-20, 20)


@given(st.lists(st.tuples(coordinates, coordinates), min_size=1, max_size=8), coordinates)
def test_lookahead_points_are_finite_and_clamped_to_path_end(points, x):
    path = WaypointPath(points)
    nearest_point, lookahead_point, clamped_point = path.sample_lookahead_points(
        (x, 0.0), (0.0, 1.0, 1e3)
    )
    assert (
        math.dist(nearest_point, (x, 0))
        <= min(math.dist(p, (x, 0)) for p in points) + MATCH_TOLERANCE + 1e-6
    )
    assert math.dist(nearest_point, lookahead_point) <= 1 + 1e-6
    assert np.allclose(clamped_point, points[-1])


def test_self_intersecting_path_is_followed_in_order():
    path = WaypointPath([(0, 0), (4, 0), (4, 2), (2, 2), (2, -2)])
    path.sample_lookahead_points((1.0, 0.0), [1])
    assert path.sample_lookahead_points((2.0, 0.05), [1]).tolist() == [[3, 0]]


def test_mismatched_checkpoint_or_robot_is_rejected(make_config):
    for load, message in [
        (lambda: load_driver("chaser", create_jackal_config()), "is a chaser"),
        (lambda: load_policy("barn", [[0, 0]]), "is a driver"),
        (lambda: load_driver("overtake", create_jackal_config()), "kinematics: is ackermann"),
        (lambda: load_driver("barn", make_config(sources=["obstacles"])), "needs a lidar"),
        (lambda: load_driver("barn", create_jackal_config(), sped=1), "did you mean 'speed'"),
    ]:
        with pytest.raises(InputError, match=message):
            load()


def test_robot_graph_passes_filter_parameters_to_driver():
    _, policy = create_robot_graph("jackal", "barn", "left", slot="0", slots="1", device="cpu")
    assert parse_filter_config(policy.parameters, "launch") == load_config("jackal")
    assert (policy.namespace, policy.parameters["device"]) == ("left", "cpu")


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("model: {kind: drive}", "model.kind"),
        ("model: {kind: driver}", "model.kinematics"),
        ("model: {kind: driver, kinematics: ackermann}\nscenario: x\nstages: []", "stages"),
        ("model: {kind: Driver, kinematics: ackermann}\nscenario: x", "rounds"),
    ],
)
def test_invalid_recipe_error_names_key(tmp_path, text, key):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(InputError, match=f"r.yaml: {key}: "):
        load_recipe(tmp_path / "r.yaml")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_trajectory_matches_cpu():
    runs = [
        simulate_drive(load_driver("barn", create_jackal_config(), device=d), NARROW_GAP_DISCS, 1)
        for d in ("cpu", "cuda")
    ]
    assert np.allclose(*runs, atol=1e-4)


def test_backward_clock_jump_invalidates_path_before_next_reading(barn_driver):
    accelerate_robot(barn_driver)
    barn_driver.step(-50.0)
    for t in (-49.98, -49.96):
        barn_driver.senses.update_odometry(t, (0, 0, 0), (0, 0, 0))
        barn_driver.senses.update_scan(t, np.full(360, 5.0), -math.pi, math.tau / 360, 0.02, 30)
        assert barn_driver.step(t) == (0, 0, 0)
    assert "invalidated" in barn_driver.reason


def test_out_of_order_odometry_does_not_invalidate_path(barn_driver):
    t = accelerate_robot(barn_driver)
    pose = barn_driver.senses._odometry.get_latest_sample()[1]
    barn_driver.senses.update_odometry(t, pose, (0, 0, 0), age=0.05)
    assert barn_driver.step(t)[0] > 0


def test_repeated_or_moved_path_preserves_progress(barn_driver):
    barn_driver.reset()
    barn_driver.observe_path(out_and_back_path := [(0, 0), (4, 0), (0, 0)])
    builder = barn_driver._builder
    builder.paths[0].progress = 6.0
    barn_driver.observe_path(out_and_back_path)
    builder.move_path(0, np.add(out_and_back_path, 0.1))
    path = builder.paths[0]
    assert (path.remaining_distance, *path.waypoints[0]) == pytest.approx((2, 0.1, 0.1))


def test_position_just_before_closed_loop_start_matches_start():
    loop = WaypointPath([(0, 0), (4, 0), (4, 4), (-4, 4), (-4, 0), (0, 0)])
    assert loop.sample_lookahead_points(np.array([-0.1, 0]), [1.0])[0] == pytest.approx((1, 0))

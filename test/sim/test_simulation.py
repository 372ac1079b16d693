import json
import math
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pybullet = pytest.importorskip("pybullet")

from node_safety_controller import InputError
from node_safety_controller.config.parameters import Robot
from node_safety_controller.model.geometry import Shape
from sim_bridge.engine.simulation import Simulation
from sim_bridge.physics.actuators import Actuators
from sim_bridge.physics.pybullet_world import PyBulletWorld
from sim_bridge.physics.wheeled_base import WheeledWorld
from sim_bridge.report import animation
from sim_bridge.scenario.loader import load_scenario
from sim_bridge.scenario.placement import sample_layout
from sim_bridge.scenario.world_layout import HEIGHT, Layout
from sim_bridge.sensors.ray_casting import cast_rays
from sim_bridge.tasks import create_task

SINGLE_ROBOT = {"count": 1, "start": [0, 0], "jitter": 0}


def test_blind_chase_is_scored_at_each_target_reappearance():
    scenario = load_scenario("chase_blind")
    layouts = [sample_layout(scenario, seed) for seed in (0, 1)]
    assert layouts[0].target.frequency != layouts[1].target.frequency
    for centroid_error, expected_success in ((0.9, True), (1.1, False)):
        task = create_task(scenario, layouts[0])
        for t in np.arange(0, 44, 0.25):
            positions = task.get_goal_positions(t) + np.array(
                ({17: 0, 29: centroid_error, 41: 0}.get(t, 5), 0)
            )
            task.record_tick(t, np.pad(positions, ((0, 0), (0, 1))), np.zeros(8))
        assert task.get_success_mask().tolist() == [expected_success] * 8
        assert task.get_metrics()["return_error"] == pytest.approx(centroid_error / 3, abs=1e-3)


@pytest.fixture
def create_scenario(tmp_path):
    def create(**content):
        (tmp_path / "scenario.yaml").write_text(json.dumps(content))
        return load_scenario(tmp_path / "scenario.yaml")

    return create


def run_constant_command(scenario, command, duration, command_end_time=math.inf):
    """Send `command` to robot 0, and return its path and the episode metrics."""
    with closing(Simulation(scenario, 0)) as sim:
        path = [sim.poses[0]]
        while not sim.has_reached(duration):
            if sim.time < command_end_time:
                sim.actuators.send_command(sim.time, 0, command)
            sim.advance()
            path.append(sim.poses[0])
        return np.array(path), sim.metrics


def compute_speeds(path):
    return np.linalg.norm(np.diff(path[:, :2], axis=0), axis=1) * 50


@pytest.mark.parametrize("config", ["holonomic", "differential"])
def test_base_tracks_commanded_circle(create_scenario, config):
    path, _ = run_constant_command(
        create_scenario(fleet={**SINGLE_ROBOT, "config": config}), (0.2, 0, 0.5), 14
    )
    assert np.ptp(path[50:, :2], axis=0) / 2 == pytest.approx([0.4, 0.4], rel=0.01)


def test_base_applies_delay_limits_and_command_timeout(create_scenario):
    speed = compute_speeds(
        run_constant_command(create_scenario(fleet=SINGLE_ROBOT), (9, 0, 0), 3, command_end_time=1)[
            0
        ]
    )
    assert speed[4] == 0 < speed[5]
    assert abs(np.diff(speed)).max() * 50 == pytest.approx(2.5, rel=1e-3)
    assert speed[75] == pytest.approx(1.8)
    assert speed[-1] == pytest.approx(0, abs=1e-9)


def test_differential_base_ignores_lateral_command(create_scenario):
    path, _ = run_constant_command(
        create_scenario(fleet={**SINGLE_ROBOT, "config": "differential"}), (0, 1, 0), 1
    )
    assert not compute_speeds(path).any()


def test_wall_stops_robot_and_collision_is_counted(create_scenario):
    walls = [{"at": position, "size": [2, 2]} for position in ([2, 0], [-2, 0], [0, 2], [0, -2])]
    path, metrics = run_constant_command(
        create_scenario(fleet=SINGLE_ROBOT, obstacles={"boxes": walls}), (1, 0, 0), 4
    )
    assert abs(path[:, :2]).max() < 0.81
    assert metrics.get_summary()["collisions"] >= 1
    assert metrics.get_summary()["success_rate"] == 0


@pytest.mark.parametrize(("y", "collisions"), [(0.49, 1), (0.51, 0)])
def test_moving_post_collides_only_with_robot_in_swept_path(create_scenario, y, collisions):
    posts = [{"at": [-2, y], "radius": 0.3, "velocity": [1, 0]}]
    _, metrics = run_constant_command(
        create_scenario(fleet=SINGLE_ROBOT, obstacles={"posts": posts}), (0, 0, 0), 4
    )
    assert metrics.get_summary()["collisions"] == collisions


@settings(max_examples=20)
@given(st.integers(0, 2**32))
def test_ray_casting_and_clearance_match_pybullet_rays(seed):
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, 7, 8)
    positions = rng.uniform(1.5, 4, (8, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    posts = np.c_[positions[:4], np.zeros((4, 2)), rng.uniform(0.1, 0.6, 4)]
    boxes = np.c_[positions[4:], rng.uniform(0, 7, 4), rng.uniform(0.2, 1.5, (4, 2))]
    pose = np.array([0, 0, rng.uniform(-20, 20)])
    layout = Layout(pose[None], posts, boxes, (Shape.from_vertices(None, 0.2),))
    bearings = pose[2] + np.linspace(-np.pi, np.pi, 720, endpoint=False)
    ray_ends = np.c_[10 * np.cos(bearings), 10 * np.sin(bearings), np.full(720, HEIGHT / 2)]
    with closing(PyBulletWorld(layout, 0.004)) as world:
        hits = pybullet.rayTestBatch(
            [(0, 0, HEIGHT / 2)] * 720, ray_ends.tolist(), **world._client_id
        )
    ranges = cast_rays(pose, 720, posts, boxes)
    mismatch_mask = abs(np.minimum(ranges, 10) - [10 * hit[2] for hit in hits]) > 0.02
    assert mismatch_mask.mean() < 0.02  # grazing rays
    assert ranges.min() == pytest.approx(
        layout.compute_obstacle_distances(pose[None, :2], 0)[0], abs=0.02
    )


def test_sensor_rates_and_target_path_match_scenario(create_scenario):
    scenario = create_scenario(
        fleet={"count": 3}, target={"hidden": [[0.5, 0.7]]}, lidar={"rate": 7}
    )
    with closing(Simulation(scenario, 0)) as sim:
        readings = [(sim.read_sensors(), sim.advance())[0] for _ in range(50)]
        assert sim.task.get_target(sim.time) == pytest.approx([0.5, 2 * math.sin(2.5)])
    assert [sum(i in reading.scans for reading in readings) for i in range(3)] == [7, 7, 7]
    assert sum(reading.posts is not None for reading in readings) == 10
    assert sum(reading.target is None for reading in readings) == 10


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"obstacles": {"boxes": [{"at": [-4, 0], "size": [9, 9]}]}}, "starts in an obstacle"),
        ({"fleet": {"spacing": 0.1}}, "overlap at the start"),
        ({"obstacles": {"scatter": {"count": 500}}}, "do not fit"),
        ({"fleet": {"sources": ["radar"]}}, "fleet.sources"),
        ({"fleet": {"config": "missing.yaml"}}, "fleet.config"),
    ],
)
def test_infeasible_scenario_is_rejected(create_scenario, content, message):
    with pytest.raises(InputError, match=message):
        sample_layout(create_scenario(**content), 0)


def test_long_animation_is_downsampled_uniformly(create_scenario, monkeypatch):
    monkeypatch.setattr(animation, "MAX_BYTES", 20 * (animation.FRAME_BYTES + animation.BODY_BYTES))
    frames = run_constant_command(create_scenario(fleet=SINGLE_ROBOT), (0, 0, 0), 10)[
        1
    ].get_animation()["frames"]
    assert np.diff([frame["t"] for frame in frames]) == pytest.approx([0.8] * 12)


@pytest.mark.parametrize("kinematics", ["differential", "holonomic"])
def test_actuators_obey_braking_and_reverse_limits(kinematics):
    limits = {"max_speed": 1.0, "max_yaw_rate": 1.0, "max_accel": 0.5, "max_yaw_accel": 1.0}
    default = Robot(kinematics=kinematics, radius=0.2, delay=0.0, **limits)
    limited = default.model_copy(update={"max_decel": 2.4, "max_reverse_speed": 0.25})
    actuators, rates, dt, speeds = Actuators([limited, default], 2, 9.0), np.zeros((2, 3)), 0.01, []
    for k in range(700):
        for index in range(2):
            actuators.send_command(k * dt, index, (1.0 if k < 250 else -1.0, 0.0, 0.0))
        rates = rates + dt * actuators.compute_accelerations(k * dt, dt, np.zeros((2, 3)), rates)
        speeds.append(rates[:, 0])
    # At 1 s, and at 0.25, 0.75 and 4.5 s after the reversal.
    expected = [(0.5, 0.5), (0.4, 0.875), (-0.5 * (0.75 - 1 / 2.4), 0.625), (-0.25, -1.0)]
    assert np.array(speeds)[[99, 274, 324, 699]] == pytest.approx(np.array(expected))


def test_wheeled_world_steps_before_first_state_query():
    scenario = load_scenario("overtake")
    robot = scenario.configs[0].robot
    layout, actuators = sample_layout(scenario, 0), Actuators([robot], 1, 0.5)
    with closing(WheeledWorld(layout, 1 / 240, robot.wheelbase, actuators)) as world:
        for _ in range(60):
            world.step(np.array([[1.0, 0.0, 0.0]]))
        assert world.get_state()[1][0, 0] == pytest.approx(0.25, abs=0.05)

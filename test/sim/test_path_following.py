"""Tests of the overtake and barn scenarios, and of driver training in them."""

import json
import math
from contextlib import closing

import numpy as np
import pytest

pytest.importorskip("pybullet")
pytest.importorskip("torch")

from node_safety_controller import InputError
from sim_bridge.engine.episode import run_episode
from sim_bridge.engine.simulation import Simulation
from sim_bridge.planning.costmap import Costmap
from sim_bridge.scenario.barn import (
    BOUNDS,
    GOAL,
    START,
    create_known_costmap,
    generate_barn_world,
    read_barn_worlds,
)
from sim_bridge.scenario.loader import load_scenario
from sim_bridge.scenario.placement import sample_layout

SINGLE_ROBOT_YAML = (
    "fleet: {count: 1, config: jackal_barn, sources: [scan]}\npolicy: {checkpoint: barn}\n"
)


def write_scenario(directory, text):
    (directory / "s.yaml").write_text(text)
    return directory / "s.yaml"


def run_constant_command(sim, twist, duration):
    poses = []
    for _ in range(round(duration / sim.period)):
        sim.actuators.send_command(sim.time, 0, twist)
        sim.advance()
        poses.append(sim.poses[0])
    return np.array(poses)


def create_open_ground_simulation():
    scenario = load_scenario("overtake")
    layout = sample_layout(scenario, 0)
    open_layout = layout._replace(
        boxes=layout.boxes[-1:] + np.array((99, 0, 0, 0, 0)), box_velocities=None
    )
    return closing(Simulation(scenario, 0, open_layout))


def test_wheeled_car_tracks_commanded_circle():
    with create_open_ground_simulation() as sim:
        poses = run_constant_command(sim, (1.0, 0, 1.0), 8)[50:]
    assert np.ptp(poses[:, :2], axis=0) / 2 == pytest.approx((1, 1), rel=0.05)


def test_wheeled_car_stopping_distance_matches_config():
    with create_open_ground_simulation() as sim:
        start = run_constant_command(sim, (3.0, 0, 0), 1.5)[-1]
        distance = run_constant_command(sim, (0, 0, 0), 1.5)[-1, 0] - start[0]
    assert distance == pytest.approx(3 * 0.1 + 3**2 / (2 * 3), rel=0.03)


def test_collision_with_lead_car_ends_episode():
    with closing(Simulation(load_scenario("overtake"), 0)) as sim:
        initial_range = sim.read_sensors().scans[0][180]
        run_constant_command(sim, (0, 0, 0), 1)
        assert sim.read_sensors().scans[0][180] - initial_range == pytest.approx(
            sim.layout.box_velocities[-1, 0], abs=0.05
        )
        assert not sim.metrics.collisions
        run_constant_command(sim, (3.0, 0, 0), 4)
        assert sim.task.finished
        assert sim.metrics.collisions > 0 == sim.metrics.get_summary()["success_rate"]


@pytest.mark.parametrize("name", ["overtake", "barn"])
def test_builtin_driver_succeeds_deterministically(name):
    scenario = load_scenario(name)
    first, second = (run_episode(scenario, 7).summary for _ in range(2))
    assert first == second
    assert (first["collisions"], first["success_rate"], first["fault_ticks"]) == (0, 1, 0)
    assert first.get("barn_score", 0.5) > 0.47


def test_planner_avoids_only_observed_obstacles():
    wall = np.column_stack((np.arange(-4.4, -1.0, 0.05), np.full(68, 8.0)))
    costmap = Costmap(*BOUNDS, 0.2)
    assert abs(costmap.plan_path(START[:2], GOAL)[:, 0] - START[0]).max() < 0.1
    costmap.mark_points(wall)
    assert costmap.plan_path(START[:2], GOAL)[:, 0].max() > -0.8
    with closing(Simulation(load_scenario("barn"), 5)) as sim:
        known_map_path = create_known_costmap(sim.layout.posts[:, :2], 0.215).plan_path(
            START[:2], GOAL
        )
        readings = sim.read_sensors()
        clearances = [
            sim.layout.compute_obstacle_distances(path, 0).min()
            for path in (readings.plan, known_map_path)
        ]
    assert clearances[0] < 0.165 < clearances[1]
    assert len(readings.scans[0]) * sim.scan_geometry[1] == pytest.approx(1.5 * math.pi)


@pytest.fixture
def create_archive(tmp_path):
    worlds = [generate_barn_world(np.random.default_rng(seed)) for seed in range(3)]
    arrays = {
        "cylinder_xy": np.vstack([world.positions for world in worlds]),
        "cylinder_offsets": np.cumsum([0, *(len(world.positions) for world in worlds)]),
        "optimal_time": np.array([1.0, 2.0, 3.0]),
        "test_worlds": np.array([1]),
    }

    def write_archive(**changes):
        np.savez(
            tmp_path / "w.npz", **{k: v for k, v in (arrays | changes).items() if v is not None}
        )
        return tmp_path / "w.npz"

    return write_archive


def test_archive_supplies_worlds_and_optimal_times_for_score(tmp_path, create_archive):
    assert [world.optimal_time for world in read_barn_worlds(create_archive(), "others")] == [1, 3]
    scenario = load_scenario(
        write_scenario(tmp_path, SINGLE_ROBOT_YAML + "barn: {archive: w.npz, known_map: true}")
    )
    summary = run_episode(scenario, 0).summary
    assert summary["barn_score"] == pytest.approx(2 / summary["travel_time"], abs=1e-3)


@pytest.mark.parametrize(
    "changes",
    [
        {"optimal_time": None},
        {"optimal_time": np.ones(2)},
        {"cylinder_xy": np.full((900, 2), np.nan)},
        {"cylinder_offsets": np.zeros(4, int)},
        {"test_worlds": np.array([{}], dtype=object)},
    ],
)
def test_invalid_archive_is_rejected(create_archive, changes):
    with pytest.raises(InputError, match=r"w\.npz: not a BARN archive"):
        read_barn_worlds(create_archive(**changes))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("barn:", "count: 1"),
        (SINGLE_ROBOT_YAML + "barn:\novertake:", "one task"),
        (SINGLE_ROBOT_YAML + "barn: {archive: s.yaml}", "barn.archive: .*not a BARN archive"),
        (SINGLE_ROBOT_YAML + "barn: {archive: none.npz}", "barn.archive: .*cannot be read"),
        (
            SINGLE_ROBOT_YAML.replace("checkpoint: barn", "") + "barn:",
            "policy.checkpoint: .*is a chaser",
        ),
        ("policy: {checkpoint: barn}", "policy.checkpoint: .*is a driver"),
        ("fleet: {wheels: true}", "exactly one Ackermann config"),
        (SINGLE_ROBOT_YAML + "overtake: {gap: [3, 1]}", "overtake.gap"),
    ],
)
def test_invalid_path_following_scenario_is_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_scenario(write_scenario(tmp_path, text))


RECIPE = """
model: {kind: driver, kinematics: differential, encoder: [32]}
scenario: s.yaml
rounds: [{episodes: 4, expert_share: 1, updates: 700, learning_rate: 0.01}]
"""


def test_nsc_train_produces_driver_that_crosses_barn_world(nsc, tmp_path):
    write_scenario(
        tmp_path,
        SINGLE_ROBOT_YAML.replace("checkpoint: barn", "checkpoint: r.safetensors") + "barn:",
    )
    (tmp_path / "r.yaml").write_text(RECIPE)
    process = nsc("train", "r.yaml")
    assert process.returncode == 0, process.stderr
    assert run_episode(load_scenario(tmp_path / "s.yaml"), 1).summary["success_rate"] == 1


def test_training_rejects_test_worlds(nsc, tmp_path, create_archive):
    create_archive()
    write_scenario(tmp_path, SINGLE_ROBOT_YAML + "barn: {archive: w.npz}")
    (tmp_path / "r.yaml").write_text(RECIPE)
    process = nsc("train", "r.yaml")
    assert process.returncode == 2
    assert "barn.worlds" in process.stderr


def test_overtake_scenario_runs_on_ros(nsc, tmp_path):
    pytest.importorskip("rclpy")
    from rosbags.highlevel import AnyReader

    process = nsc("run", "overtake", "--out", "out", "--json")
    assert process.returncode == 0, process.stderr
    assert "Traceback" not in process.stderr
    assert json.loads(process.stdout)["success_rate"] == 1
    with AnyReader([tmp_path / "out/bag"]) as bag:
        assert bag.topics["/robot_0/plan"].msgcount > 5

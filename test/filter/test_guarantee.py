"""Closed-loop tests on an independent plant model: no nominal command causes a collision."""

import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

pytest.importorskip("safetensors")  # which the simulator's layouts bring in

from node_safety_controller import Config, SafetyFilter, load_config
from node_safety_controller.model.geometry import Shape, compute_polygon_distance, transform_points
from sim_bridge.physics.actuators import Actuators, rotate_vectors
from sim_bridge.scenario.world_layout import Layout
from sim_bridge.sensors.ray_casting import cast_rays

SUBSTEPS = 4
BOX = "[[0.4, 0.16], [-0.15, 0.16], [-0.15, -0.16], [0.4, -0.16]]"
L_SHAPE = "[[0.3, 0.2], [-0.2, 0.2], [-0.2, -0.3], [0, -0.3], [0, 0], [0.3, 0]]"
KINEMATICS = ["holonomic", "differential", "ackermann"]
START = [(0, 0, 0)]


def simulate(config, poses, policy, duration, discs=(), boxes=(), fov_beams=720, prepare=None):
    """Return the minimum true clearance in m, and the first robot's path.

    The lidar has 720 beams. After its first scan, only the front `fov_beams` remain.
    """
    poses, discs, boxes = (np.array(rows, float) for rows in (poses, discs, boxes))
    body = Shape.from_robot(config.robot)
    world = Layout(poses, discs.reshape(-1, 5), boxes.reshape(-1, 5), (body,))
    velocities, dt = np.zeros_like(poses), 1 / config.rate / SUBSTEPS
    actuators = Actuators([config.robot], len(poses), 0.5)
    filters = [SafetyFilter(config) for _ in poses]
    for safety_filter in filters if prepare else ():
        prepare(safety_filter)
    min_clearance, path = np.inf, []
    for k in range(round(duration / dt)):
        t = k * dt
        for i, safety_filter in enumerate(filters if k % SUBSTEPS == 0 else ()):
            robot_discs = np.c_[poses[:, :2], velocities[:, :2], world.radii]
            peers, discs = np.delete(robot_discs, i, axis=0), world.get_discs(t)
            safety_filter.update_odometry(t, poses[i], rotate_vectors(velocities, -poses[:, 2])[i])
            safety_filter.update_peers(t, peers)
            if "obstacles" in config.sources:
                safety_filter.update_obstacles(t, discs)
            elif k % (5 * SUBSTEPS) == 0:
                cut_beams = (720 - fov_beams) // 2 if k else 0
                ranges = cast_rays(poses[i], 720, discs, world.boxes)[cut_beams : 720 - cut_beams]
                safety_filter.update_scan(
                    t, ranges, (cut_beams / 360 - 1) * np.pi, np.pi / 360, 0.0, 50.0
                )
            obstacle_positions = np.vstack((discs, peers, world.boxes, [[99, 0, 0, 0, 0]]))[:, :2]
            nearest = obstacle_positions[
                np.linalg.norm(obstacle_positions - poses[i, :2], axis=1).argmin()
            ]
            result = safety_filter.step(t, policy(t, poses[i], nearest))
            actuators.send_command(t, i, result.command, result.steer)
            min_clearance = min(min_clearance, *world.measure_clearances(poses, t)[:2])
        velocities += actuators.compute_accelerations(t, dt, poses, velocities) * dt
        poses += velocities * dt
        path.append(poses[0].copy())
    return min_clearance, np.array(path)


def drive_at_nearest(t, pose, nearest):
    bearing = np.arctan2(*(nearest - pose[:2])[::-1]) - pose[2]
    return 9 * np.cos(bearing), 9 * np.sin(bearing), 4 * np.sin(bearing)


def create_adversarial_policy(name, rng):
    random_commands = rng.normal(0, 3, (100, 3))
    return {
        "ram": drive_at_nearest,
        "reverse": lambda *state: np.multiply(drive_at_nearest(*state), (1, 1, -1)),
        "spin": lambda *state: (*drive_at_nearest(*state)[:2], 9.0),
        "thrash": lambda t, *_: random_commands[int(t / 0.7)],
    }[name]


def sample_ring(rng, count, radius):
    angles = np.arange(count) * 2 * np.pi / count + rng.uniform(0, 0.3, count)
    return rng.uniform(radius, 1.4 * radius, (count, 1)) * np.c_[np.cos(angles), np.sin(angles)]


def drive_along_x(t, pose, _):
    return np.divide(drive_at_nearest(t, pose, np.array([50.0, 0.0])), (9, 9, 2))


robots = st.fixed_dictionaries(
    {
        "kinematics": st.sampled_from(KINEMATICS),
        "footprint": st.sampled_from([None, BOX, L_SHAPE]),
        "max_speed": st.floats(0.3, 2.5),
        "max_accel": st.floats(0.5, 4),
        "max_yaw_accel": st.floats(1, 8),
        "delay": st.floats(0, 0.3),
        "rate": st.sampled_from([20, 50]),
    }
)
policy_names = st.sampled_from(["ram", "reverse", "spin", "thrash"])
seeds = st.integers(0, 2**32)


@pytest.fixture(scope="session", params=["qp_enabled", "qp_disabled"])
def select_qp_mode(request, bypass_qp):
    return bypass_qp if request.param == "qp_disabled" else nullcontext


@settings(max_examples=120)
@given(robots, policy_names, st.sampled_from(["scan", "obstacles"]), seeds)
def test_robot_never_hits_static_obstacle(
    make_config, select_qp_mode, robot, policy_name, source, seed
):
    rng = np.random.default_rng(seed)
    discs = np.column_stack(
        (sample_ring(rng, 14, 2.0), np.zeros((14, 2)), rng.uniform(0.1, 0.5, 14))
    )
    config, start = make_config(**robot, sources=[source]), [(0, 0, rng.uniform(-3, 3))]
    with select_qp_mode():
        min_clearance, _ = simulate(
            config, start, create_adversarial_policy(policy_name, rng), 6, discs
        )
    assert min_clearance > 0.03  # of a 0.05 m margin


@settings(max_examples=30)
@given(robots, policy_names, seeds)
def test_robot_never_hits_obstacle_that_left_field_of_view(make_config, robot, policy_name, seed):
    walls = [(1.5 * np.cos(a), 1.5 * np.sin(a), a, 0.2, 3) for a in np.arange(4) * np.pi / 2]
    policy = create_adversarial_policy(policy_name, np.random.default_rng(seed))
    assert simulate(make_config(**robot), START, policy, 6, boxes=walls, fov_beams=180)[0] > 0.03


@settings(max_examples=40)
@given(robots, policy_names, seeds)
@example(  # long front overhangs, circling each other
    {"footprint": BOX, "max_speed": 0.5, "max_accel": 1, "max_yaw_accel": 2, "delay": 0}, "ram", 0
)
def test_peers_never_hit_each_other(make_config, robot, policy_name, seed):
    rng = np.random.default_rng(seed)
    poses = np.column_stack((sample_ring(rng, 5, 1.5), rng.uniform(-3, 3, 5)))
    assert (
        simulate(
            make_config(**robot, sources=["peers"]),
            poses,
            create_adversarial_policy(policy_name, rng),
            5,
        )[0]
        > 0
    )


@settings(max_examples=20)
@given(robots, policy_names, seeds)
def test_robot_respects_keep_in_and_keep_out_zones(
    make_config, select_qp_mode, robot, policy_name, seed
):
    keep_in, keep_out = [(2, 1.5), (-2, 1.5), (-2, -1.5), (2, -1.5)], [(1, 0), (3, 0.1), (3, -0.1)]
    config = make_config(**robot, keep_in=keep_in, keep_out=keep_out)
    policy = create_adversarial_policy(policy_name, np.random.default_rng(seed))
    with select_qp_mode():
        _, path = simulate(config, START, policy, 5)
    body = Shape.from_robot(config.robot)
    for pose in path[::SUBSTEPS]:
        vertices = transform_points(body.outline, tuple(pose))
        assert (abs(vertices) + body.padding < (1.96, 1.46)).all()
        assert compute_polygon_distance(vertices, np.array(keep_out, float)) - body.padding > 0.04


@pytest.mark.parametrize("kinematics", KINEMATICS)
def test_robot_respects_user_barrier(make_config, kinematics, select_qp_mode):
    def add_range_barrier(safety_filter):
        safety_filter.add_barrier("max_range", lambda x, y, yaw: 2.0 - np.hypot(x - 0.5, y))

    with select_qp_mode():
        _, path = simulate(
            make_config(kinematics=kinematics), START, drive_along_x, 6, prepare=add_range_barrier
        )
    assert 1.9 < np.hypot(path[:, 0] - 0.5, path[:, 1]).max() < 2.005


@pytest.mark.parametrize("kinematics", KINEMATICS)
@pytest.mark.parametrize("solver", ["builtin", "daqp", "osqp"])
def test_robot_stops_near_wall_from_full_speed(make_config, kinematics, solver):
    config = make_config(kinematics=kinematics, solver=solver, max_speed=2, max_accel=2.5)
    min_clearance, _ = simulate(config, START, lambda *_: (2, 0, 0), 4, boxes=[(5, 0, 0, 2, 50)])
    assert 0.05 <= min_clearance < 0.1


@pytest.mark.parametrize("name", ["turtlebot3", "turtlebot4", "jackal", "f1tenth", "holonomic"])
def test_each_preset_stops_within_10_cm_of_its_margin(name):
    config = Config.from_parameters(
        load_config(name).to_parameters() | {"scan": {"mount": [0] * 3}}
    )
    wall = [(1.5 + config.robot.max_speed**2, 0, 0, 2, 50)]
    min_clearance, _ = simulate(config, START, lambda *_: (9, 0, 0), 6, boxes=wall)
    assert config.margin <= min_clearance < config.margin + 0.1


@pytest.mark.parametrize("kinematics", KINEMATICS)
@pytest.mark.parametrize(
    "footprint", [None, "[[0.3, 0.2], [-0.2, 0.2], [-0.2, -0.2], [0.3, -0.2]]"]
)
@pytest.mark.parametrize("off_center", [False, True])
def test_40_cm_robot_passes_60_cm_door(make_config, kinematics, footprint, off_center):
    # A disc slides off a jamb, but a flat front stops at one, so it must aim through the door.
    offset = off_center * (0.04 if footprint else 0.1)
    config = make_config(kinematics=kinematics, footprint=footprint)
    wall = [(2, side * 2.3, 0, 0.15, 4) for side in (-1, 1)]
    min_clearance, path = simulate(config, [(0, offset, 0)], drive_along_x, 8, boxes=wall)
    assert min_clearance >= 0.05
    assert path[-1, 0] > 3


@pytest.mark.parametrize("kinematics", KINEMATICS)
def test_driving_along_wall_at_full_speed_is_unmodified(make_config, kinematics):
    config, policy = make_config(kinematics=kinematics), lambda *_: (1, 0, 0)
    path_beside_wall = simulate(config, START, policy, 3, boxes=[(0, 1.3, 0, 50, 2)])[1]
    assert np.array_equal(path_beside_wall, simulate(config, START, policy, 3)[1])


@pytest.mark.parametrize("kinematics", KINEMATICS)
@pytest.mark.parametrize("solver", ["builtin", "daqp", "osqp"])
def test_robot_steers_around_static_disc(make_config, kinematics, solver):
    config = make_config(kinematics=kinematics, solver=solver)
    min_clearance, path = simulate(config, START, drive_along_x, 8, [(2, 0.15, 0, 0, 0.3)])
    assert min_clearance >= 0.05
    assert path[-1, 0] > 4


@pytest.mark.parametrize("kinematics", ["differential", "ackermann"])
@pytest.mark.parametrize("speed", [0.5, -0.5])
def test_polygon_parked_inside_margin_can_depart(make_config, kinematics, speed):
    config, wall = make_config(kinematics=kinematics, footprint=BOX), [(0, 1.19, 0, 50, 2)]
    min_clearance, path = simulate(config, START, lambda *_: (speed, 0, 0), 3, boxes=wall)
    assert abs(path[-1, 0]) > 1
    assert min_clearance == pytest.approx(0.03)


def test_robot_evades_moving_obstacle(make_config):
    config, disc = make_config(sources=["obstacles"], allow_evasion=True), [(3, 0.1, -0.6, 0, 0.3)]
    assert simulate(config, START, lambda *_: (0, 0, 0), 8, disc)[0] >= 0.05


def test_no_kernel_compiles_after_filter_or_fleet_construction():
    script = f"""
import gc, sys; sys.path.insert(0, {str(Path(__file__).parent)!r})
from numba.core.registry import CPUDispatcher
from node_safety_controller import Fleet
from test_guarantee import *

def get_loaded_signatures():
    kernels = [k for k in gc.get_objects() if type(k) is CPUDispatcher]
    own_kernels = [k for k in kernels if k.py_func.__module__.startswith("node_safety_controller")]
    return {{(k.__qualname__, types) for k in own_kernels for types in k.signatures}}

def send_edge_case_inputs(safety_filter):
    safety_filter.update_cloud(0, np.ones((5, 3), int)[::2])
    safety_filter.update_odometry(0, [0, 0, 0], np.zeros(3, np.float32), age=np.float32(2))
    safety_filter.reject_reading(0, "scan", "broken")
    for t in (0, np.float32(9), -5, float("nan"), 0):
        safety_filter.step(t, (1, 0, 0), steer=0)
        safety_filter.get_input_ages(t), safety_filter.announcement((1, 0, 0))
        safety_filter.update_odometry(t, (t, 0, 0), (0, 0, 0))
    safety_filter.estop = 0
    safety_filter.overrule(None), safety_filter.surroundings()
    safety_filter.forget_peers(), safety_filter.rewind(-1)

names = ("holonomic", "jackal", "f1tenth")
overrides = {{"scan": {{"mount": [0, 0, 0]}}, "keep_in": "[[-9, -9], [9, -9], [0, 9]]"}}
overrides |= {{"cloud": overrides["scan"], "peers": {{}}}}
configs = [Config.from_parameters(load_config(name).to_parameters() | overrides) for name in names]
SafetyFilter(configs[0])
compute_polygon_distance(np.eye(2), np.eye(2))  # else its uncached callees would be counted
before = get_loaded_signatures()
for config in configs:
    send_edge_case_inputs(SafetyFilter(config))
    for source in ("scan", "obstacles"):
        config = config.model_copy(update={{"sources": (source,)}})
        policy = lambda t, *state: drive_at_nearest(t, *state) if t < 2 else None
        simulate(config, [(0, 0, 0), (0, 3, 0)], policy, 2.5, [(2, 0, -1, 0, 0.3)])
compiled_late, fleet = get_loaded_signatures() - before, Fleet(configs)
before = get_loaded_signatures()
for t in (0, 1, -5):
    fleet.step(t, np.eye(3, dtype=int) * t, np.zeros((3, 3), np.float32), [(1, 0, 0)] * 3)
    fleet.result(0), fleet.forget(1), fleet[2], fleet.reset([True, False, False])
    fleet.update_scans(t, np.ones((2, 9), int), 0, 1, 0, 9, robots=[0, 2])
compiled_late |= get_loaded_signatures() - before
print(sorted({{n for n, _ in compiled_late}} - {{"transform_points", "compute_polygon_distance"}}))
"""  # the simulator compiles those two for its own types
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"

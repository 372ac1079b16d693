"""Closed-loop guidance: peers never collide, and robots pass peers and static obstacles."""

from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

pytest.importorskip("PIL")  # imported by the scenario modules

from node_safety_controller import InputError, SafetyFilter, Status
from sim_bridge.engine.episode import feed_listed_obstacles, run_episode
from sim_bridge.engine.simulation import Simulation
from sim_bridge.physics.actuators import rotate_vectors
from sim_bridge.scenario.loader import Scenario, load_scenario
from sim_bridge.scenario.schema import ScenarioFile

KINEMATICS = ["holonomic", "differential", "ackermann"]
BOX_FOOTPRINT = "[[0.3, 0.18], [-0.15, 0.18], [-0.15, -0.18], [0.3, -0.18]]"
NO_NOISE = {"position": 0, "velocity": 0, "range": 0}
LOSSY_RADIO = {"rate": 10, "delay": 0.06, "loss": 0.2}
holonomic_and_differential = pytest.mark.parametrize("kinematics", KINEMATICS[:2])


@pytest.fixture(scope="session")
def make_scenario(make_config):
    """Return a scenario factory. `routes` is a list of (start, goal), or a ring's robot count."""

    def create_scenario(robots, routes, sources=("peers",), duration=40, fleet=None, **content):
        robot_count = routes if isinstance(routes, int) else len(routes)
        if not isinstance(routes, int):
            content["trips"] = {
                "routes": [{"start": start, "goal": goal} for start, goal in routes]
            }
        fleet = {"count": robot_count, "sources": sources, **(fleet or {})}
        spec = {"physics": False, "duration": duration, "trips": {}, "fleet": fleet, **content}
        configs = tuple(make_config(**robot, sources=list(sources)) for robot in robots)
        return Scenario(Path(), ScenarioFile.model_validate(spec), configs)

    return create_scenario


def feed_filter(safety_filter, index, sim, readings):
    safety_filter.update_odometry(sim.time, readings.poses[index], readings.twists[index])
    if index in readings.scans:
        safety_filter.update_scan(sim.time, readings.scans[index], *sim.scan_geometry)
    feed_listed_obstacles(safety_filter, index, sim, readings)


def run_scenario(scenario, seed=0, get_nominal_commands=None, feed=feed_filter):
    """Run `scenario`, and return the summary, all robots' paths and the first robot's results."""
    safety_filters = [SafetyFilter(scenario.get_config(i)) for i in range(len(scenario.robots))]
    paths, results = [], []
    with closing(Simulation(scenario, seed)) as sim:
        command_source = sim.task.create_command_source()
        while not sim.is_finished(scenario.spec.duration):
            t, readings = sim.time, sim.read_sensors()
            sim.peer_channel.nominal_commands = (
                get_nominal_commands(t, readings)
                if get_nominal_commands
                else command_source(t, readings).twists
            )
            for i, nominal_command in enumerate(sim.peer_channel.nominal_commands.tolist()):
                feed(safety_filters[i], i, sim, readings)
                result = safety_filters[i].step(t, nominal_command)
                sim.actuators.send_command(t, i, result.command, result.steer)
                results += [result] * (i == 0)
            sim.advance()
            paths.append(sim.poses)
        return sim.metrics.get_summary(), np.array(paths), results


def all_arrive_without_collision(summary):
    return (summary["collisions"], summary["arrival_rate"]) == (0, 1)


robot_configs = st.fixed_dictionaries(
    {
        "kinematics": st.sampled_from(KINEMATICS),
        "footprint": st.sampled_from([None, BOX_FOOTPRINT]),
        "max_speed": st.floats(0.3, 2.5),
        "max_accel": st.floats(0.5, 4),
        "max_yaw_accel": st.floats(1, 8),
        "delay": st.floats(0, 0.3),
    }
)


def create_adversarial_commands(seed):
    """Create a command source that drives each robot at its nearest peer, or at times randomly."""
    rng = np.random.default_rng(seed)
    random_commands, random_mask = rng.normal(0, 3, (100, 9, 3)), rng.random((100, 9)) < 0.3

    def get_nominal_commands(t, readings):
        positions, k = readings.poses[:, :2], int(t / 0.7)
        distances = np.linalg.norm(positions - positions[:, None], axis=2) + 99 * np.eye(
            len(positions)
        )
        x, y = rotate_vectors(
            positions[distances.argmin(axis=1)] - positions, -readings.poses[:, 2]
        ).T
        pursuit_commands = np.c_[9 * x, 9 * y, 4 * np.arctan2(y, x)]
        return np.where(
            random_mask[k, : len(x), None], random_commands[k, : len(x)], pursuit_commands
        )

    return get_nominal_commands


@pytest.mark.parametrize("guided", [True, False])
@settings(max_examples=25, phases=[Phase.generate])  # shrinking takes minutes
@given(st.lists(robot_configs, min_size=3, max_size=3), st.booleans(), st.integers(0, 2**32))
def test_heterogeneous_peers_never_collide_under_adversarial_commands(
    make_scenario, disable_guidance, guided, robots, lossy_radio, seed
):
    def feed_and_configure(safety_filter, *arguments):
        feed_filter(safety_filter, *arguments)
        if not guided:
            disable_guidance(safety_filter)

    fleet, trips = {"radio": LOSSY_RADIO if lossy_radio else {}}, {"pattern": "random", "area": 3}
    scenario = make_scenario(robots, 6, duration=7, fleet=fleet, trips=trips)
    assert (
        run_scenario(scenario, seed, create_adversarial_commands(seed), feed_and_configure)[0][
            "min_clearance"
        ]
        > 0
    )


@holonomic_and_differential
@pytest.mark.parametrize("robot_count", [2, 8, 24])
def test_exactly_symmetric_ring_swaps_positions(make_scenario, kinematics, robot_count):
    assert all_arrive_without_collision(
        run_scenario(make_scenario([{"kinematics": kinematics}], robot_count, noise=NO_NOISE))[0]
    )


@pytest.mark.parametrize("kinematics", KINEMATICS)
def test_head_on_peers_both_keep_right(make_scenario, kinematics):
    endpoints = (-1, 0), (1, 0)
    if kinematics == "ackermann":  # needs a longer distance to turn
        endpoints = (-3, 0), (3, 0)
    summary, paths, _ = run_scenario(
        make_scenario([{"kinematics": kinematics}], [endpoints, endpoints[::-1]], noise=NO_NOISE)
    )
    assert all_arrive_without_collision(summary)
    passing_index = abs(paths[:, 0, 0] - paths[:, 1, 0]).argmin()
    assert paths[passing_index, 0, 1] < -0.15 < 0.15 < paths[passing_index, 1, 1]


@holonomic_and_differential
def test_all_robots_arrive_on_random_trips(make_scenario, kinematics):
    scenario = make_scenario([{"kinematics": kinematics}], 24, trips={"pattern": "random"})
    summary = run_episode(scenario, 0).summary
    assert all_arrive_without_collision(summary)
    assert summary["travel_ratio"] < (1.5 if kinematics == "holonomic" else 2.2)


@holonomic_and_differential
@pytest.mark.parametrize("with_ids", [True, False])
def test_robots_avoid_frozen_peer_with_lossy_radio(make_scenario, kinematics, with_ids):
    def feed_discs_without_ids(safety_filter, i, sim, readings):
        feed_filter(safety_filter, i, sim, readings._replace(peers=None))
        safety_filter.update_peers(
            sim.time, sim.peer_channel.receive(readings.peers, i).rows[:, :5]
        )

    fleet = {"radio": LOSSY_RADIO if with_ids else {"loss": 0.2}, "freeze": {"at": 1.8}}
    scenario = make_scenario(
        [{"kinematics": kinematics}], 8, fleet=fleet, trips={"radius": 3}, duration=40
    )
    summary, *_ = run_scenario(scenario, feed=feed_filter if with_ids else feed_discs_without_ids)
    assert (summary["collisions"], summary["arrival_rate"]) == (0, 7 / 8)


@pytest.mark.parametrize("guided", [True, False])
@settings(max_examples=6, phases=[Phase.generate])
@given(
    st.lists(robot_configs, min_size=3, max_size=3),
    st.sampled_from([0.0, 0.3]),
    st.floats(0.3, 4),
    st.integers(0, 2**32),
)
def test_peers_never_collide_with_position_errors_and_clock_offsets(
    make_scenario, guided, robots, position_error, max_decel, seed
):
    options = {"guidance": guided, "peers": {"position_tolerance": position_error}}
    radio = {"rate": 25, "delay": 0.1, "position_error": position_error, "clock_offset": 0.4}
    # The simulated base brakes at max_accel, so a higher max_decel would be untrue.
    robots = [r | options | {"max_decel": min(max_decel, r["max_accel"])} for r in robots]
    trips = {"pattern": "random", "area": 3}
    scenario = make_scenario(robots, 6, duration=7, fleet={"radio": radio}, trips=trips)
    assert run_scenario(scenario, seed, create_adversarial_commands(seed))[0]["min_clearance"] > 0


@holonomic_and_differential
def test_ring_arrives_with_position_errors_and_clock_offsets(make_scenario, kinematics):
    robot = {"kinematics": kinematics, "peers": {"position_tolerance": 0.2}}
    fleet = {"radio": {"delay": 0.02, "position_error": 0.2, "clock_offset": 0.4}}
    scenario = make_scenario([robot], 6, fleet=fleet, trips={"radius": 3})
    assert all_arrive_without_collision(run_scenario(scenario)[0])


@pytest.mark.parametrize("kinematics", KINEMATICS)
@pytest.mark.parametrize("latency", [0.3, 0.5])
def test_robot_passes_parked_peer_with_late_announcements(make_scenario, kinematics, latency):
    def feed_first_robot(safety_filter, index, sim, readings):
        if index == 0:  # the peer has no odometry, so it cannot yield
            feed_filter(safety_filter, index, sim, readings)

    routes, fleet = [((-3, 0), (3, 0)), ((0, 0), (0.01, 0))], {"radio": {"delay": latency}}
    scenario = make_scenario([{"kinematics": kinematics}], routes, duration=20, fleet=fleet)
    assert all_arrive_without_collision(run_scenario(scenario, feed=feed_first_robot)[0])


@pytest.mark.parametrize("blocker", ["car", "post"])
def test_blocked_car_reverses_and_passes(make_scenario, blocker):
    routes, obstacles = [((-0.3, 0), (4, 0)), ((0.3, 0), (-4, 0))], {}
    if blocker == "post":
        routes, obstacles = routes[:1], {"posts": [{"at": (0.3, 0), "radius": 0.3}]}
    scenario = make_scenario(
        [{"kinematics": "ackermann"}], routes, ["scan", "peers"], 25, obstacles=obstacles
    )
    summary, _, results = run_scenario(scenario)
    assert all_arrive_without_collision(summary)
    assert min(result.command[0] for result in results) < -0.2


def test_car_stops_reversing_when_nominal_command_becomes_zero(make_scenario):
    post = {"posts": [{"at": (0.3, 0), "radius": 0.3}]}
    scenario = make_scenario(
        [{"kinematics": "ackermann"}], [((-0.3, 0), (4, 0))], ["scan"], 3, obstacles=post
    )
    *_, results = run_scenario(
        scenario, get_nominal_commands=lambda t, readings: np.array([(0.8 * (t < 2), 0, 0)])
    )
    assert results[99].command[0] < 0
    assert not any(result.command[0] for result in results[115:])


def test_mixed_ring_with_cars_arrives():
    changes = {"physics": False, "fleet.count": 6, "fleet.config": [*KINEMATICS[:2], "f1tenth"]}
    assert all_arrive_without_collision(
        run_episode(load_scenario("swap", changes=changes), 0).summary
    )


def test_paths_are_the_same_in_a_utm_frame(make_scenario):
    def feed_in_utm(safety_filter, index, sim, readings):
        offset, rows = np.array((5e5, 4.5e6, 0)), readings.peers.rows.copy()
        rows[:, :2] += offset[:2]
        peers = readings.peers._replace(rows=rows)
        feed_filter(
            safety_filter, index, sim, readings._replace(poses=readings.poses + offset, peers=peers)
        )

    routes, post = [((-3, 0), (3, 0)), ((1, 0), (-3, 0))], {"at": (2, -0.2), "radius": 0.2}
    scenario = make_scenario([{}], routes, ["scan", "peers"], 6, obstacles={"posts": [post]})
    expected_paths = run_scenario(scenario)[1]
    assert run_scenario(scenario, feed=feed_in_utm)[1] == pytest.approx(expected_paths, abs=0.01)


@pytest.mark.parametrize("kinematics", KINEMATICS)
@pytest.mark.parametrize("footprint", [None, BOX_FOOTPRINT])
@pytest.mark.parametrize("source", ["scan", "obstacles"])
def test_robot_detours_around_post_directly_ahead(make_scenario, kinematics, footprint, source):
    post = {"posts": [{"at": (0, 0), "radius": 0.3}]}
    robot = {"kinematics": kinematics, "footprint": footprint}
    scenario = make_scenario(
        [robot], [((-3, 0), (4, 0))], [source], 20, obstacles=post, noise=NO_NOISE
    )
    summary, _, results = run_scenario(scenario)
    assert all_arrive_without_collision(summary)
    assert Status.STUCK not in {result.status for result in results}


def get_forward_commands(t, readings):
    return np.tile((0.8, 0, 0), (len(readings.poses), 1))


@pytest.mark.parametrize("kinematics", KINEMATICS)
def test_blocked_path_stops_robot_with_status_stuck(make_scenario, kinematics):
    wall = {"boxes": [{"at": (0, 0), "size": (0.2, 10)}]}
    scenario = make_scenario(
        [{"kinematics": kinematics}],
        [((-3, 0), (4, 0))],
        ["scan"],
        9,
        obstacles=wall,
        noise=NO_NOISE,
    )
    _, paths, results = run_scenario(scenario, get_nominal_commands=get_forward_commands)
    assert {(result.status, result.reason) for result in results[-100:]} == {
        (Status.STUCK, "path blocked by scan")
    }
    assert np.ptp(paths[-100:, 0, :2], axis=0).max() < 0.02
    assert abs(paths[:, 0, 1]).max() < 0.1


def test_zero_detour_width_stops_robot_at_post(make_scenario):
    post = {"posts": [{"at": (0, 0), "radius": 0.3}]}
    scenario = make_scenario(
        [{"detour": 0}], [((-2, 0), (4, 0))], ["obstacles"], 6, obstacles=post, noise=NO_NOISE
    )
    _, paths, results = run_scenario(scenario)
    assert results[-1].status is Status.STUCK
    assert not paths[:, 0, 1].any()


def test_detour_is_abandoned_when_post_covers_goal(make_scenario):
    post = {"posts": [{"at": (0.1, 0), "radius": 0.4}]}
    scenario = make_scenario([{}], [((-2, 0), (0, 0))], ["obstacles"], 30, obstacles=post)
    _, paths, results = run_scenario(scenario)
    assert Counter(result.status for result in results[-300:]).most_common(1)[0][0] is Status.STUCK
    assert np.ptp(paths[-300:, 0, :2], axis=0).max() < 0.1


def test_head_on_peers_deadlock_without_guidance(make_scenario):
    endpoints = (-2, 0), (2, 0)
    _, paths, results = run_scenario(
        make_scenario(
            [{"guidance": False}], [endpoints, endpoints[::-1]], duration=6, noise=NO_NOISE
        )
    )
    assert (results[-1].status, results[-1].reason) == (Status.STUCK, "path blocked by peers")
    assert abs(paths[:, 0, 1]).max() < 1e-6


def test_heading_is_restored_after_detour_under_open_loop_command(make_scenario):
    post = {"posts": [{"at": (0, 0), "radius": 0.3}]}
    robot, route = {"kinematics": "differential"}, ((-2, 0), (99, 0))
    _, paths, results = run_scenario(
        make_scenario([robot], [route], ["scan"], 12, obstacles=post, noise=NO_NOISE),
        get_nominal_commands=get_forward_commands,
    )
    assert paths[-1, 0, 0] > 2
    assert (paths[-1, 0, 2], results[-1].status) == (pytest.approx(0, abs=0.06), Status.PASSED)


def test_slow_robot_stays_slow_while_yielding(make_scenario):
    def get_nominal_commands(t, readings):
        return np.array([(0.04, 0, 0), (0.8, 0, 0)])

    routes = [((0, 0), (9, 0)), ((3, 0), (-9, 0))]
    *_, results = run_scenario(
        make_scenario([{}], routes, duration=6), get_nominal_commands=get_nominal_commands
    )
    assert max(np.hypot(*result.command[:2]) for result in results) < 0.081


def make_doorway(width):
    return {"boxes": [{"at": (0, side * (4 + width / 2)), "size": (0.2, 8)} for side in (-1, 1)]}


@holonomic_and_differential
def test_robot_parked_in_doorway_yields(make_scenario, kinematics):
    routes = [((-3, 0), (3, 0)), ((0, 0), (0.01, 0))]
    scenario = make_scenario(
        [{"kinematics": kinematics, "allow_evasion": True}],
        routes,
        ["scan", "peers"],
        obstacles=make_doorway(0.8),
    )
    assert all_arrive_without_collision(run_scenario(scenario)[0])


@holonomic_and_differential
def test_two_robots_pass_single_lane_corridor_in_sequence(make_scenario, kinematics):
    walls = {"boxes": [{"at": (0, side * 2.4), "size": (2, 4)} for side in (-1, 1)]}
    routes = [((-3, 0), (3, 0)), ((3, 0), (-3, 0))]
    scenario = make_scenario(
        [{"kinematics": kinematics}], routes, ["scan", "peers"], 60, obstacles=walls
    )
    assert all_arrive_without_collision(run_scenario(scenario)[0])


@pytest.mark.parametrize("source", ["scan", "obstacles"])
@holonomic_and_differential
def test_robot_avoids_non_cooperative_crossing_pedestrian(make_scenario, kinematics, source):
    pedestrian = {"posts": [{"at": (0, -4.6), "velocity": (0, 1.4), "radius": 0.25}]}
    scenario = make_scenario(
        [{"kinematics": kinematics}], [((-3, 0), (3, 0))], [source], obstacles=pedestrian
    )
    summary, *_ = run_scenario(scenario)
    assert all_arrive_without_collision(summary)
    assert summary["min_clearance"] > 0.15
    assert run_episode(scenario, 0, filtered=False).summary["collisions"] == 1


@pytest.mark.parametrize("name", ["swap", "doorway", "crowd"])
def test_bundled_scenario_succeeds_with_filter_and_collides_without(name):
    pytest.importorskip("pybullet")
    scenario = load_scenario(name)
    assert all_arrive_without_collision(run_episode(scenario, 0).summary)
    short_scenario = scenario._replace(spec=scenario.spec.model_copy(update={"duration": 10}))
    assert any(
        run_episode(short_scenario, seed, filtered=False).summary["collisions"] for seed in range(5)
    )


@settings(max_examples=8, phases=[Phase.generate])
@given(st.lists(robot_configs, min_size=3, max_size=3), st.integers(0, 2**32))
def test_braking_check_alone_prevents_peer_collisions(make_scenario, bypass_qp, robots, seed):
    unguided_robots = [robot | {"guidance": False} for robot in robots]
    scenario = make_scenario(unguided_robots, 6, duration=7, trips={"pattern": "random", "area": 3})
    with bypass_qp():
        summary, *_ = run_scenario(scenario, seed, create_adversarial_commands(seed))
    assert summary["min_clearance"] > 0


def test_live_run_refuses_clock_offsets():
    pytest.importorskip("rclpy")
    from sim_bridge.ros.node_graph import create_scenario_graph

    scenario = load_scenario("swap", changes={"fleet.radio.clock_offset": 0.1})
    with pytest.raises(InputError, match="use `nsc eval`"):
        create_scenario_graph(scenario, 1.0)

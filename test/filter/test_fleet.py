"""`Fleet`, whose commands must match those of independent `SafetyFilter` instances."""

import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from node_safety_controller import Fleet, InputError, SafetyFilter, Status, load_config
from node_safety_controller.model.kinematics import integrate_pose

ROBOT_VARIANTS = [
    {"kinematics": "holonomic", "max_speed": 0.3},
    {"kinematics": "differential", "footprint": "[[0.3, 0.2], [-0.2, 0.2], [0, -0.2]]"},
    {"kinematics": "ackermann", "max_speed": 1.5, "delay": 0.3},
    {"kinematics": "holonomic", "max_speed": 1.2, "max_accel": 0.3},
]
UNCERTAIN_ROBOT = {"max_decel": 0.4, "peers": {"position_tolerance": 0.2}}
ZERO_TWISTS, FORWARD_COMMANDS = np.zeros((2, 3)), [(1, 0, 0)] * 2
DISTANT_POSES = np.array([(0.0, 0, 0), (0, 9, 0)])


@settings(max_examples=4, phases=[Phase.explicit, Phase.generate])
@given(st.integers(0, 2**32), st.sampled_from([1, 3, 4, 5]))
@example(519348, 4)
@example(0, 5)
def test_fleet_matches_fully_connected_independent_filters(make_config, seed, variant_count):
    """Include an odometry failure, an odometry jump and a backward clock jump."""
    rng, robot_count = np.random.default_rng(seed), 24
    variants = [*ROBOT_VARIANTS, UNCERTAIN_ROBOT]
    configs = [
        make_config(**variants[i % variant_count], sources=["peers"]) for i in range(robot_count)
    ]
    fleet, filters = Fleet(configs, threads=2), [SafetyFilter(config) for config in configs]
    poses = (
        np.c_[np.arange(robot_count) // 2, np.arange(robot_count) % 2, np.zeros(robot_count)] * 1.5
    )
    poses += rng.uniform(-1, 1, (robot_count, 3)) * (0.2, 0.2, 3)
    twists = np.zeros((robot_count, 3))
    nominal_commands = rng.uniform(0, 1, (robot_count, 3))
    observed_statuses = set()
    for k in range(120):
        t = 0.05 * k - 50 * (k > 100)
        poses[3], poses[5] = poses[3] * (np.nan if k == 30 else 1), poses[5] + 3 * (k == 60)
        commands, statuses = fleet.step(t, poses, twists, nominal_commands)
        for safety_filter, pose, twist in zip(filters, poses, twists, strict=True):
            if k == 101:
                safety_filter.rewind(t)
            safety_filter.update_odometry(t, pose, twist)
        announcements = {
            i: row
            for i, safety_filter in enumerate(filters)
            if (row := safety_filter.announcement())
        }
        for i, safety_filter in enumerate(filters):
            peer_ids = [j for j in announcements if j != i]
            safety_filter.update_peers(t, [announcements[j] for j in peer_ids], ids=peer_ids)
        for i, safety_filter in enumerate(filters):
            result = safety_filter.step(t, nominal_commands[i])
            assert commands[i] == pytest.approx(result.command, abs=1e-6), k
            assert statuses[i].is_stop == result.status.is_stop
            safety_filter.overrule(commands[i], fleet.result(i).steer)
        observed_statuses |= set(statuses)
        poses = np.array(
            [integrate_pose(*pair, 0.05) for pair in zip(poses, commands, strict=True)]
        )
        twists = commands
    assert observed_statuses >= {Status.LIMITED, Status.STEERED, Status.BAD_INPUT}


def test_readings_barriers_and_estop_are_per_robot(make_config, wall_scan):
    fleet = Fleet([make_config(sources=["scan"])] * 2)
    fleet[0].update_scan(0.0, *wall_scan(0.26))
    commands, statuses = fleet.step(0.0, DISTANT_POSES, ZERO_TWISTS, FORWARD_COMMANDS)
    assert list(statuses) == [Status.STEERED, Status.STALE_INPUT]
    assert commands[:, 0] == pytest.approx(0, abs=1e-3)
    assert fleet.result(0).limiter.name == "scan"
    assert fleet.result(1).reason == "scan: nothing received yet"
    fleet[0].estop = True
    fleet[1].update_scan(0.02, *wall_scan(5.0))
    fleet[1].add_barrier("line", lambda x, y, yaw: 0.001 - x)
    assert fleet.step(0.02, DISTANT_POSES, ZERO_TWISTS, FORWARD_COMMANDS)[1][0] is Status.ESTOP
    assert fleet.result(1).limiter.name == "line"


def test_external_peers_and_failed_robots_are_avoided_until_forgotten(make_config):
    fleet = Fleet([make_config(sources=["peers"])] * 2)
    poses = np.array([(0.0, 0, 0), (1, 0, 0)])
    fleet.step(0, poses, ZERO_TWISTS, FORWARD_COMMANDS)
    poses[1] = np.nan
    fleet.step(0.02, poses, ZERO_TWISTS, FORWARD_COMMANDS)
    assert fleet.result(0).clearance == pytest.approx(0.6, abs=0.01)
    fleet.forget(1)
    fleet[0].update_peers(0.04, [(0, 2, 0, 0, 0.3)])
    fleet.step(0.04, poses, ZERO_TWISTS, FORWARD_COMMANDS)
    assert fleet.result(0).clearance == pytest.approx(1.5, abs=0.01)


def test_missing_nominal_command_and_bad_input_are_reported(make_config):
    fleet = Fleet([make_config(sources=["peers"])] * 2)
    commands, statuses = fleet.step(0, DISTANT_POSES, ZERO_TWISTS, [(np.nan,) * 3, (1, np.inf, 0)])
    assert list(statuses) == [Status.NO_WISH, Status.BAD_INPUT] and not commands.any()
    with pytest.raises(InputError, match=r"twists must have shape \(2, 3\)"):
        fleet.step(1, DISTANT_POSES, ZERO_TWISTS[:1], FORWARD_COMMANDS)
    with pytest.raises(InputError, match="from 1 to"):
        Fleet([])


ROOM_ZONE = "[[-3, -3], [3, -3], [3, 3], [-3, 3]]"


def simulate_approach(step, wall_scan, robot_count, start_time, tick_count):
    """Drive each robot at its own wall. `step` takes (t, scan arguments, poses, twists)."""
    poses, twists, history = np.zeros((robot_count, 3)), np.zeros((robot_count, 3)), []
    for k in range(tick_count):
        scans = [wall_scan(0.8 + 0.1 * i - x, beam_count=72) for i, x in enumerate(poses[:, 0])]
        scan_arguments = (np.array([scan[0] for scan in scans]), *scans[0][1:])
        twists = step(start_time + 0.02 * k, scan_arguments, poses, twists)
        poses = np.array([integrate_pose(*pair, 0.02) for pair in zip(poses, twists, strict=True)])
        history.append(twists)
    return np.array(history)


def create_fleet_step(fleet):
    def step(t, scan_arguments, poses, twists):
        fleet.update_scans(t, *scan_arguments)
        return fleet.step(t, poses, twists, [(1, 0, 0)] * len(fleet))[0]

    return step


def test_batched_scans_give_same_commands_as_single_filters(make_config, wall_scan):
    configs = [make_config(**variant, keep_in=ROOM_ZONE) for variant in ROBOT_VARIANTS]
    filters = [SafetyFilter(config) for config in configs]

    def step_filters(t, scan_arguments, poses, twists):
        for i, safety_filter in enumerate(filters):
            safety_filter.update_odometry(t, poses[i], twists[i])
            safety_filter.update_scan(t, scan_arguments[0][i], *scan_arguments[1:])
        return np.array([safety_filter.step(t, (1, 0, 0)).command for safety_filter in filters])

    fleet = Fleet(configs, exchange_state=False)
    batched = simulate_approach(create_fleet_step(fleet), wall_scan, 4, 0.0, 150)
    assert np.array_equal(batched, simulate_approach(step_filters, wall_scan, 4, 0.0, 150))
    assert all(fleet.result(i).limiter.name == "scan" for i in range(4))


def test_reset_robot_behaves_as_new_and_others_keep_their_state(make_config, wall_scan):
    configs = [make_config(kinematics="differential", keep_in=ROOM_ZONE)] * 2
    fleets = [Fleet(configs, exchange_state=False) for _ in range(3)]
    for fleet in fleets[:2]:
        simulate_approach(create_fleet_step(fleet), wall_scan, 2, 0.0, 40)
    fleets[0].reset([True, False])
    partly_reset, continued, new = (
        simulate_approach(create_fleet_step(fleet), wall_scan, 2, 0.8, 40) for fleet in fleets
    )
    assert np.array_equal(partly_reset[:, 0], new[:, 0])
    assert np.array_equal(partly_reset[:, 1], continued[:, 1])
    assert not np.array_equal(continued, new)


def test_reset_keeps_estop_barriers_and_peer_exchange(make_config):
    fleet = Fleet([make_config(sources=["peers"])] * 3)
    poses, twists = np.array([(0.0, 0, 0), (0, 9, 0), (1, 9, 0)]), np.zeros((3, 3))
    fleet[0].estop = True
    fleet[2].add_barrier("line", lambda x, y, yaw: 1.001 - x)
    fleet.reset()
    _, statuses = fleet.step(0.0, poses, twists, [(1, 0, 0)] * 3)
    assert statuses[0] is Status.ESTOP
    assert fleet.result(1).clearance == pytest.approx(0.6, abs=0.01)
    assert fleet.result(2).limiter.name == "line"


def test_scans_for_some_robots_leave_others_stale(make_config, wall_scan):
    fleet, (ranges, *geometry) = Fleet([make_config()] * 2), wall_scan(5.0)
    fleet.update_scans(0.0, [ranges], *geometry, robots=[1])
    _, statuses = fleet.step(0.0, DISTANT_POSES, ZERO_TWISTS, FORWARD_COMMANDS)
    assert list(statuses) == [Status.STALE_INPUT, Status.LIMITED]


def test_steering_angle_replaces_yaw_rate(make_config):
    fleet = Fleet([make_config(kinematics="ackermann", sources=[])] * 2)
    fleet.step(0.0, DISTANT_POSES, ZERO_TWISTS, ZERO_TWISTS, steer=[0.03, np.nan])
    assert [fleet.result(i).steer for i in range(2)] == [0.03, 0.0]


@pytest.mark.parametrize("robots", [[2], [-1], [0.0], [[0]], [True]])
def test_invalid_robot_indices_are_refused(make_config, wall_scan, robots):
    ranges, *geometry = wall_scan(5.0)
    with pytest.raises(InputError, match="robots must be a list of indices from 0 to 1"):
        Fleet([make_config()] * 2).update_scans(0.0, [ranges], *geometry, robots=robots)


def test_invalid_batch_arguments_are_refused(make_config, wall_scan):
    fleet, (ranges, *geometry) = Fleet([make_config(), make_config(scan={})]), wall_scan(5.0)
    with pytest.raises(InputError, match=r"ranges must have shape \(2, beams\)"):
        fleet.update_scans(0.0, ranges, *geometry)
    with pytest.raises(InputError, match=r"scan\.mount is undefined"):
        fleet.update_scans(0.0, [ranges] * 2, *geometry)
    with pytest.raises(InputError, match="mask must be 2 booleans"):
        fleet.reset([0, 1])


def test_slicing_a_fleet_raises_and_leaves_it_usable():
    fleet, zeros = Fleet([load_config("holonomic", {"sources": []})]), np.zeros((1, 3))
    with pytest.raises(TypeError):
        fleet[0:1]
    assert fleet.step(0.0, zeros, zeros, zeros)[1][0] is Status.PASSED

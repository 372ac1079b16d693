"""Scan tracking: moving obstacles get a velocity, and static obstacles never do."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from node_safety_controller import Status
from sim_bridge.sensors.ray_casting import cast_rays

WALLS = np.array([(5 * np.cos(a), 5 * np.sin(a), a, 0.2, 10) for a in np.arange(4) * np.pi / 2])
REST = (0.0, 0.0, 0.0)


def run_tracker(
    safety_filter, get_discs, get_pose, duration, noise=0.01, seed=0, beam_count=360, rate=10
):
    """Feed simulated scans for `duration` s, and return the tracks after each scan."""
    rng, track_history = np.random.default_rng(seed), []
    for t in np.arange(0, duration, 1 / rate):
        pose = np.array(get_pose(t), float)
        ranges = rng.normal(
            cast_rays(pose, beam_count, np.array(get_discs(t), float), WALLS), noise
        )
        safety_filter.update_odometry(t, rng.normal(pose, 0.003), REST)
        safety_filter.update_scan(t, ranges, -np.pi, 2 * np.pi / beam_count, 0.05, 12.0)
        safety_filter.step(t, REST)
        track_history.append(safety_filter._sources["scan"].snapshot.tracks)
    return track_history


def get_weaving_pose(t):
    return 2.5 * np.sin(0.4 * t), 0.3 * np.sin(t), 1.5 * np.sin(0.7 * t)


@settings(max_examples=25)
@given(st.floats(0.8, 2), st.floats(-3.1, 0), st.sampled_from([(360, 10), (1080, 40), (720, 5)]))
def test_approaching_or_crossing_pedestrian_gets_velocity_estimate(
    make_filter, speed, heading, lidar
):
    velocity = speed * np.array([np.cos(heading), np.sin(heading)])

    def get_pedestrian(t):
        return [(*((0, 2.6) + velocity * (t - 0.6)), 0, 0, 0.25)]

    (track,) = run_tracker(
        make_filter(),
        get_pedestrian,
        lambda t: (t, 0, 0.2 * t),
        1.25,
        beam_count=lidar[0],
        rate=lidar[1],
    )[-1]
    assert track[2:4] == pytest.approx(velocity, abs=0.3)
    assert track[:2] == pytest.approx(get_pedestrian(1.2)[0][:2], abs=0.25)


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.sampled_from([0.0, 0.01, 0.03, 0.1]))
def test_static_obstacles_create_no_tracks_while_robot_moves(make_filter, seed, noise):
    rng = np.random.default_rng(seed)
    y = rng.uniform(1, 3, 12) * rng.choice([-1, 1], 12)
    posts = np.c_[rng.uniform(-4, 4, 12), y, np.zeros((12, 2)), rng.uniform(0.03, 0.4, 12)]
    assert not any(
        map(len, run_tracker(make_filter(), lambda t: posts, get_weaving_pose, 8, noise, seed))
    )


def test_track_is_deleted_when_pedestrian_stops(make_filter):
    track_history = run_tracker(
        make_filter(), lambda t: [(min(t, 2) - 1, 2, 0, 0, 0.25)], lambda t: REST, 4
    )
    assert (len(track_history[19]), len(track_history[-1])) == (1, 0)


def get_approaching_disc(t):
    return [(4.5 - 1.2 * t, 0.1, 0, 0, 0.25)]


@pytest.mark.parametrize("track", [True, False])
def test_moving_robot_steers_around_obstacle_tracked_only_by_lidar(make_filter, track):
    safety_filter = make_filter(scan={"mount": REST, "track": track})
    run_tracker(safety_filter, get_approaching_disc, lambda t: REST, 1.55)
    result = safety_filter.step(1.52, (0.5, 0, 0))
    assert (result.status is Status.STEERED, bool(result.command[1])) == (track, track)


@pytest.mark.parametrize("kinematics", ["holonomic", "differential"])
def test_track_never_moves_robot_with_zero_nominal_command(make_filter, kinematics):
    safety_filter = make_filter(kinematics=kinematics)
    assert len(run_tracker(safety_filter, get_approaching_disc, lambda t: REST, 3.3)[-1]) == 1
    assert not safety_filter._state.history.get_sent_commands()[:, 1:].any()


def test_peer_visible_in_scan_is_counted_once(make_filter):
    safety_filter, dynamic_counts = make_filter(), []

    def update_peer(t):
        dynamic_counts.append(
            sum(source.snapshot.dynamic_count for source in safety_filter._sources.values())
        )
        safety_filter.update_peers(t, [(t - 1, 2, 1, 0, 0.25)])
        return [(t - 1, 2, 0, 0, 0.25)]

    assert len(run_tracker(safety_filter, update_peer, lambda t: REST, 2)[-1]) == 1
    assert set(dynamic_counts[1:]) == {1}

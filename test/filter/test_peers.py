"""Peer announcements, and the separating half-planes computed from them."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from node_safety_controller import Status
from node_safety_controller.adapters.messages import PEER_FIELDS, parse_discs
from node_safety_controller.adapters.pose_covariance import PositionUncertainty
from node_safety_controller.model.geometry import compute_separating_direction
from node_safety_controller.model.transforms import create_transform_matrix, flatten_transform
from node_safety_controller.peers.registry import RECEIVE_TIME, STAMP, PeerRegistry
from node_safety_controller.peers.separation import (
    DECEL,
    HALF_PLANE_RADIUS,
    POSITION_TOLERANCE,
    PeerMotionState,
    StoppingLimits,
    compute_separating_half_plane,
    compute_stopping_extent,
)

REST = (0.0, 0.0, 0.0)
DEFAULT_LIMITS = StoppingLimits(0.2, 1.0, 2.0, 4.0, 0.14, 2.0)
NO_AGE = np.zeros(1)
velocity_components = st.floats(-1, 1)
twists = st.tuples(velocity_components, velocity_components, st.floats(-2, 2))
stopping_limits = st.builds(
    StoppingLimits,
    *(st.floats(0.1, 1), st.just(1.5)),
    *[st.floats(0.5, 4)] * 2,
    st.floats(0.04, 0.4),
    st.floats(0.5, 4),
)


@given(st.lists(st.floats(-3, 3), min_size=8, max_size=8))
def test_separating_direction_maximizes_gap_between_segments(values):
    a = np.reshape(values[:4], (2, 2))
    b = np.reshape(values[4:], (2, 2))
    fractions = np.linspace(0, 1, 201)
    points_a, points_b = (start + fractions[:, None] * direction for start, direction in (a, b))
    distance = np.linalg.norm(points_a[:, None] - points_b, axis=2).min()
    normal = np.array(compute_separating_direction(tuple(values[:4]), tuple(values[4:])))
    assert np.hypot(*normal) == pytest.approx(1)
    if distance > 0.1:
        assert (points_b @ normal).min() - (points_a @ normal).max() == pytest.approx(
            distance, abs=0.01
        )


@given(
    twists,
    twists,
    stopping_limits,
    twists,
    twists,
    stopping_limits,
    st.floats(-3.2, 3.2),
    st.floats(2, 6),
)
def test_half_planes_of_two_robots_are_separated_by_margin(
    twist_a, command_a, limits_a, twist_b, command_b, limits_b, bearing, distance
):
    a = PeerMotionState(0.0, 0.0, twist_a, command_a, limits_a)
    b = PeerMotionState(
        distance * math.cos(bearing), distance * math.sin(bearing), twist_b, command_b, limits_b
    )
    states_from_b = a._replace(x=-b.x, y=-b.y), b._replace(x=0.0, y=0.0)
    half_plane_a, is_separated = compute_separating_half_plane(1.0, a, b, 0.0, 0.05)
    half_plane_b, _ = compute_separating_half_plane(1.0, *states_from_b[::-1], 0.0, 0.05)
    if is_separated:
        normal = np.divide(half_plane_a[:2], np.hypot(*half_plane_a[:2]))
        assert np.divide(half_plane_b[:2], np.hypot(*half_plane_b[:2])) == pytest.approx(
            -normal, abs=1e-4
        )
        free_distances = [
            np.hypot(*disc[:2]) - HALF_PLANE_RADIUS - 0.05 for disc in (half_plane_a, half_plane_b)
        ]
        assert sum(free_distances) + 0.05 == pytest.approx(normal @ (b.x, b.y), abs=1e-3)
        assert (
            free_distances[0] >= limits_a.radius + compute_stopping_extent(*normal, a, 0.0) - 1e-6
        )


@given(twists, stopping_limits, st.floats(0, 0.3), st.floats(0.01, 0.1))
def test_stopping_extent_grows_with_announcement_age(twist, limits, age, extra_age):
    state = PeerMotionState(0.0, 0.0, (*twist[:2], 0.0), (*twist[:2], 0.0), limits)
    assert (
        compute_stopping_extent(1.0, 0.0, state, age + extra_age)
        >= compute_stopping_extent(1.0, 0.0, state, age) - 1e-12
    )


def make_peer_rows(*positions, velocity=(0.0, 0.0)):
    return np.array([(*position, *velocity, 0.2) for position in positions], float).reshape(-1, 5)


@given(st.integers(0, 2**32))
def test_shuffled_and_dropped_rows_without_ids_neither_lose_nor_duplicate_peers(seed):
    rng, registry = np.random.default_rng(seed), PeerRegistry(DEFAULT_LIMITS)
    robots = make_peer_rows(*np.mgrid[-3:3.1:1.5, -3:3.1:1.5].reshape(2, -1).T)
    robots[:, 2:4] = rng.uniform(-0.4, 0.4, (25, 2))
    for k in range(30):
        robots[:, :2] += 0.02 * robots[:, 2:4]
        registry.update_by_position(
            rng.permutation(robots)[: 20 if k else 25], k * 0.02, NO_AGE, (0.0,) * 4
        )
        assert sorted(registry.rows[:, 2]) == sorted(robots[:, 2])


@pytest.mark.parametrize(
    ("position", "velocity", "is_retained"),
    [
        ((1, 0), (1, 0), True),
        ((5, 0), (-1, 0), True),
        ((5, 0), (0, 0), True),
        ((5, 0), (1, 0), False),
    ],
)
def test_peer_without_id_is_dropped_only_when_receding_at_boundary(position, velocity, is_retained):
    registry = PeerRegistry(DEFAULT_LIMITS)
    registry.update_by_position(
        np.vstack((make_peer_rows((0, 3)), make_peer_rows(position, velocity=velocity))),
        0.0,
        NO_AGE,
        (0.0,) * 4,
    )
    for t in (0.02, 0.5, 60.0):
        registry.update_by_position(make_peer_rows((0, 3)), t, NO_AGE, (0.0,) * 4)
    assert len(registry.rows) == 1 + is_retained


def test_silent_peer_is_retained_after_empty_update_and_odometry_jump(make_filter):
    safety_filter = make_filter(sources=[])
    safety_filter.update_odometry(0.0, REST, REST)
    safety_filter.update_peers(0.0, make_peer_rows((3, 0), velocity=(0.5, 0)))
    safety_filter.update_odometry(1.0, (1, 0, 0), REST)
    for t in (0.1, 1.0):
        safety_filter.update_peers(t, [])
    assert safety_filter.step(1.0, REST).clearance == pytest.approx(1.6)
    safety_filter.forget_peers()
    assert safety_filter.step(1.0, REST).clearance == math.inf


@pytest.mark.parametrize("peer_id", ["rover", 2**100, 7.0, None])
def test_peer_id_may_be_any_hashable(make_filter, peer_id):
    safety_filter = make_filter(sources=[])
    safety_filter.update_odometry(0.0, REST, REST)
    for x in (1, 2):
        safety_filter.update_peers(0.0, make_peer_rows((x, 0)), ids={peer_id: x}.keys())
    assert safety_filter.step(0.0, REST).clearance == pytest.approx(1.6)


def test_out_of_order_announcement_is_ignored(make_filter):
    safety_filter = make_filter(sources=[])
    safety_filter.update_odometry(1.0, REST, REST)
    safety_filter.update_peers(1.0, make_peer_rows((1, 0)), ids=[3])
    safety_filter.update_peers(1.0, make_peer_rows((2, 0)), ids=[3], age=0.1)
    assert safety_filter.step(1.0, REST).clearance == pytest.approx(0.6)


def test_announcements_are_transformed_through_shared_frame(make_filter):
    receiver, sender = make_filter(sources=[]), make_filter(sources=[], radius=0.3)
    assert sender.announcement() is None
    receiver.update_odometry(0.0, (1, 0, 0), REST)
    sender.update_odometry(0.0, (0, 2, 0), (0.5, 0, 0))
    row = sender.announcement(frame=(3, 0, math.pi / 2))
    assert row[:5] == pytest.approx((2, 3, 0, -0.5, 0.3))
    receiver.update_peers(0.0, [row], ids=[1], frame=(-1, -1, 0))
    assert receiver.step(0.0, REST).clearance == pytest.approx(1.5)


@pytest.mark.parametrize("gap", [0.02, 0.1, 0.3])
def test_adjacent_parked_peers_remain_stationary(make_filter, gap):
    safety_filters = [make_filter(sources=[]) for _ in range(2)]
    for t in np.arange(0, 4, 0.02):
        for i, safety_filter in enumerate(safety_filters):
            safety_filter.update_odometry(t, (i * (0.4 + gap), 0, 0), REST)
        for i, safety_filter in enumerate(safety_filters):
            safety_filter.update_peers(t, [safety_filters[1 - i].announcement()], ids=[1 - i])
            assert safety_filter.step(t, REST)[:2] == (REST, Status.PASSED)


def test_announcement_is_accepted_after_clock_jumps_back(make_filter):
    safety_filter = make_filter(sources=["peers"])
    for t, x in ((60.0, 5.0), (1.0, 1.0)):
        safety_filter.update_odometry(t, (0, 0, 0), (0, 0, 0))
        safety_filter.update_peers(t, [(x, 0, 0, 0, 0.2)], ids=[1])
        result = safety_filter.step(t, (0, 0, 0))
    assert result.clearance == pytest.approx(0.6)


def test_subnormal_peer_limit_is_a_fault(make_filter):
    safety_filter = make_filter(sources=["peers"])
    safety_filter.update_odometry(0, (0, 0, 0), (0, 0, 0))
    safety_filter.update_peers(0, [(0.46, 0, -1, 0, 0.2, 1, 1e-320, 1, 0.1, 1, -1, 0, 0)])
    assert safety_filter.step(0, (1, 0, 0)).status.is_fault


def test_stopping_extent_speeds_up_at_accel_and_brakes_at_decel():
    limits = DEFAULT_LIMITS._replace(max_speed=9.0, accel=2.0, decel=0.5, reaction_time=0.1)
    state = PeerMotionState(0.0, 0.0, (1.0, 0.0, 0.0), (1.0, 0.0, 0.0), limits)
    # 0.75 m until it reaches 2 m/s, 0.2 m of reaction and 4 m of braking
    assert compute_stopping_extent(1.0, 0.0, state, 0.5) == pytest.approx(4.95)


def test_deceleration_is_announced(make_filter):
    safety_filter = make_filter(sources=[], max_decel=0.7)
    safety_filter.update_odometry(0.0, REST, REST)
    assert safety_filter.announcement()[DECEL] == 0.7


@pytest.mark.parametrize(("field", "value"), [("max_decel", 1e-320), ("position_tolerance", -0.1)])
def test_out_of_range_announcement_field_is_a_fault(make_filter, field, value):
    safety_filter = make_filter(sources=["peers"])
    safety_filter.update_odometry(0, REST, REST)
    row = np.array(safety_filter.announcement())
    row[0], row[PEER_FIELDS.index(field)] = 5.0, value
    safety_filter.update_peers(0, [row])
    assert safety_filter.step(0, REST).status is Status.BAD_INPUT


@pytest.mark.parametrize(
    ("stddev", "expected_tolerance"), [(0, 0.1), (0.02, 0.1), (0.1, 0.3), (math.nan, 10), (-1, 10)]
)
def test_announced_tolerance_covers_parameter_and_stddev(make_filter, stddev, expected_tolerance):
    safety_filter = make_filter(sources=["peers"], peers={"position_tolerance": 0.1})
    safety_filter.update_odometry(0.0, REST, REST, position_stddev=stddev)
    assert safety_filter.announcement()[POSITION_TOLERANCE] == pytest.approx(expected_tolerance)


@pytest.mark.parametrize("is_silent", [False, True])
@pytest.mark.parametrize(("own_stddev", "peer_stddev"), [(0.1, 0), (0, 0.1), (0.05, 0.05)])
def test_separation_grows_by_both_tolerances(make_filter, own_stddev, peer_stddev, is_silent):
    def measure_stop_position(own_stddev, peer_stddev):
        robot = make_filter(sources=[], guidance=False, peers={"optional": True})
        peer = make_filter(sources=[])
        peer.update_odometry(0.0, (2, 0, 0), REST, position_stddev=peer_stddev)
        x, command = 0.0, REST
        for t in np.arange(0, 8, 0.02):
            robot.update_odometry(t, (x, 0, 0), command, position_stddev=own_stddev)
            if not (t and is_silent):
                robot.update_peers(t, [peer.announcement()], ids=[1])
            command = robot.step(t, (0.5, 0, 0)).command
            x += 0.02 * command[0]
        return x

    extra_distance = measure_stop_position(0, 0) - measure_stop_position(own_stddev, peer_stddev)
    assert extra_distance == pytest.approx(0.3, abs=0.01)


def make_covariance_pose(variance):
    return SimpleNamespace(covariance=np.diag([variance / 4, variance, 1e6, 1e6, 1e6, 1]).ravel())


@pytest.mark.parametrize(
    ("variances", "expected_stddev"),
    [
        ((0.01, 0.01), 0.1),
        ((1e6, 1e6), 0),
        ((1, 1), 0),
        ((-1, -1), 0),
        ((1e6, 0.04), 0.2),
        ((0.01, 4, 4), 2),
        ((0.01, math.nan), 0.1),
    ],
)
def test_only_placeholder_covariances_are_ignored(variances, expected_stddev):
    uncertainty = PositionUncertainty()
    stddevs = [uncertainty.update_stddev(make_covariance_pose(value)) for value in variances]
    assert stddevs[-1] == pytest.approx(expected_stddev)


def test_covariance_is_ignored_once_a_localizer_moves_the_shared_frame():
    uncertainty, stddevs = PositionUncertainty(), []
    for x in (3.0, 3.0, 3.01):
        uncertainty.record_shared_frame((x, 0.0, 0.0))
        stddevs.append(uncertainty.update_stddev(make_covariance_pose(0.25)))
    assert stddevs == [0.5, 0.5, 0]


def measure_latencies(make_filter, clock_offsets, get_latency):
    """Exchange announcements for 12 s. Return each robot's latency estimate for each peer."""
    safety_filters = [make_filter(sources=["peers"]) for _ in clock_offsets]
    for t in np.arange(0, 12, 0.1):
        for i, (robot, offset) in enumerate(zip(safety_filters, clock_offsets, strict=True)):
            robot.update_odometry(t + offset, (9 * i, 0, 0), REST)
        rows = [robot.announcement() for robot in safety_filters]
        for i, (robot, offset) in enumerate(zip(safety_filters, clock_offsets, strict=True)):
            for j, peer_offset in enumerate(clock_offsets):
                if j != i:
                    age = get_latency(t, i) + offset - peer_offset
                    robot.update_peers(t + offset, [rows[j]], age=age, ids=[j])
            assert robot.step(t + offset, REST).status is Status.PASSED
    tables = np.array([robot._sources["peers"].snapshot.discs for robot in safety_filters])
    return tables[..., RECEIVE_TIME] - tables[..., STAMP]


@pytest.mark.parametrize("clock_offsets", [(0, 0), (0, 0.7), (0.4, -0.4, 0, 0.1), (0, 0, -0.5)])
@pytest.mark.parametrize("latency", [0.0, 0.05])
def test_estimate_lies_between_latency_and_round_trip(make_filter, clock_offsets, latency):
    estimates = measure_latencies(make_filter, clock_offsets, lambda t, i: latency)
    assert estimates.min() >= latency - 1e-9
    assert estimates.max() <= 2 * latency + 1e-9


def test_asymmetric_latency_is_covered_if_clocks_agree(make_filter):
    estimates = measure_latencies(make_filter, (0, 0), lambda t, i: 0.3 * i)
    assert estimates[1, 0] == pytest.approx(0.3)


def test_late_announcement_counts_in_full_on_a_clock_that_is_behind(make_filter):
    estimates = measure_latencies(make_filter, (0.5, 0), lambda t, i: 0.09 * i * (t > 11.85))
    assert estimates[1, 0] == pytest.approx(0.09, abs=0.01)


def test_announcement_is_accepted_after_peer_clock_steps_back(make_filter):
    safety_filter = make_filter(sources=["peers"])
    safety_filter.update_odometry(1.0, REST, REST)
    safety_filter.update_peers(0.98, make_peer_rows((5, 0)), ids=[1], age=-60.0)
    safety_filter.update_peers(1.0, make_peer_rows((1, 0)), ids=[1])
    assert safety_filter.step(1.0, REST).clearance == pytest.approx(0.6)


def test_other_peers_do_not_clear_the_fault_of_a_rejected_age(make_filter):
    safety_filter = make_filter(sources=["peers"])
    safety_filter.update_peers(0.0, make_peer_rows((1, 0)), ids=[1], age=5.0)
    for t, is_fault in ((0.02, True), (0.5, False)):
        safety_filter.update_odometry(t, REST, REST)
        safety_filter.update_peers(t, make_peer_rows((5, 0)), ids=[2])
        assert ("check clocks" in safety_filter.step(t, REST).reason) == is_fault


@pytest.mark.parametrize("age", [(0, 0, 0), (), (0, math.nan), (0, -math.inf)])
def test_invalid_age_list_is_a_fault(make_filter, age):
    safety_filter = make_filter(sources=["peers"])
    safety_filter.update_odometry(0.0, REST, REST)
    safety_filter.update_peers(0.0, make_peer_rows((3, 0), (5, 0)), age=age)
    assert safety_filter.step(0.0, REST).status.is_fault


def test_published_announcement_keeps_utm_position(make_filter):
    pytest.importorskip("rclpy")
    from node_safety_controller.ros.publishers import create_disc_cloud, make_stamp

    safety_filter = make_filter(sources=[])
    safety_filter.update_odometry(0.0, (500_000.123, 9_500_000.234, 1), (0.5, 0, 0))
    row = safety_filter.announcement()
    cloud = create_disc_cloud(make_stamp(0), "utm", [row, row], [7, 2**32 - 1])
    rows, ids = parse_discs(cloud, PEER_FIELDS)
    assert (rows[1], ids) == (pytest.approx(row, abs=1e-6), [7, 2**32 - 1])


def test_flattened_transform_keeps_positions_in_tilted_utm_frame():
    odom_to_utm = np.vstack(
        (create_transform_matrix((5e5, 4.5e6, 80, 0.01, -0.02, 1)), np.eye(4)[3])
    )
    utm_to_odom = flatten_transform(np.linalg.inv(odom_to_utm)[:3])
    point = np.array((3.0, -4.0, 0.0, 1.0))
    assert (utm_to_odom @ odom_to_utm @ point)[:2] == pytest.approx(point[:2], abs=0.01)

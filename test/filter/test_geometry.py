import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from node_safety_controller.cbf.constraints import compute_max_closing_speed
from node_safety_controller.cbf.contacts import find_contacts
from node_safety_controller.jit.arrays import estimate_order_statistic
from node_safety_controller.model.angles import compute_bearing, wrap_angle
from node_safety_controller.model.disc_columns import KIND, LISTED
from node_safety_controller.model.geometry import (
    Shape,
    compute_polygon_distance,
    find_nearest_point,
)
from node_safety_controller.model.kinematics import (
    Limits,
    Response,
    apply_braking,
    integrate_pose,
    predict_state,
)
from node_safety_controller.model.transforms import create_transform_matrix
from node_safety_controller.peers.spatial_hash import build_spatial_hash, find_neighbors
from node_safety_controller.perception.discs import (
    compute_min_clearance,
    predict_relative_discs,
    transform_discs,
)

LIMITS = Limits(speed=2.0, yaw_rate=2.0, accel=2.0, yaw_accel=4.0, decel=2.0, reverse_speed=2.0)
ZERO = (0.0, 0.0, 0.0)
numbers = st.floats(-2, 2)
triples = st.tuples(numbers, numbers, numbers)


@given(triples, triples, st.floats(0, 2), st.floats(0, 2))
def test_pose_integration_composes_along_arc(pose, twist, first_dt, second_dt):
    composed = integrate_pose(integrate_pose(pose, twist, first_dt), twist, second_dt)
    assert composed == pytest.approx(integrate_pose(pose, twist, first_dt + second_dt), abs=1e-9)


def test_pose_integration_traces_quarter_circle():
    assert integrate_pose(ZERO, (0.2, 0.0, 0.5), math.pi) == pytest.approx((0.4, 0.4, math.pi / 2))


@given(triples, st.floats(0, 2))
def test_braking_keeps_the_arc_and_the_limits(twist, dt):
    braked = apply_braking(twist, dt, LIMITS)
    assert np.cross(twist, braked) == pytest.approx(0, abs=1e-12)
    assert math.dist(twist[:2], braked[:2]) <= LIMITS[2] * dt + 1e-9
    assert abs(twist[2] - braked[2]) <= LIMITS[3] * dt + 1e-9


def test_prediction_follows_the_commands_in_flight():
    sent_commands = np.array([[0.0, 0.0, 0.0, 0.0]])  # a zero command at t = 0, at 1 m/s
    pose, twist = predict_state(
        ZERO, (1.0, 0.0, 0.0), -0.1, 0.5, sent_commands, LIMITS, Response.DECLARED
    )
    assert pose == pytest.approx((0.1 + 0.25, 0, 0))
    assert twist == pytest.approx(ZERO)


@given(triples, triples)
def test_relative_disc_prediction_inverts_transform(pose, disc):
    discs = np.array([[disc[0], disc[1], disc[2], 1.0, 0.1]])
    round_trip, clearance = predict_relative_discs(
        pose,
        transform_discs(discs, create_transform_matrix(pose)),
        LISTED,
        0.0,
        Shape.from_vertices(None),
    )
    assert round_trip[:, :KIND] == pytest.approx(discs, abs=1e-9)
    assert clearance == pytest.approx(math.hypot(*disc[:2]) - 0.1)


@given(st.floats(0, 10), st.floats(0.1, 10), st.floats(0, 1))
def test_stopping_distance_at_max_closing_speed_equals_clearance(clearance, accel, reaction_time):
    speed = compute_max_closing_speed(clearance, accel, reaction_time)
    assert speed * reaction_time + speed**2 / (2 * accel) == pytest.approx(clearance, abs=1e-9)


@given(triples, triples)
def test_mount_rotation_follows_urdf_convention(offset, angles):
    expected = np.column_stack((Rotation.from_euler("xyz", angles).as_matrix(), offset))
    assert create_transform_matrix((*offset, *angles)) == pytest.approx(expected, abs=1e-12)


def sample_star_polygon(rng):
    """Return a simple polygon around the origin, often concave, with either winding order."""
    angles = (np.arange(7) + rng.uniform(0, 0.9, 7)) * math.tau / 7 * rng.choice([-1, 1])
    return rng.uniform(0.2, 1, (7, 1)) * np.c_[np.cos(angles), np.sin(angles)]


@given(st.integers(0, 2**32))
def test_signed_distance_matches_dense_sampling_and_winding(seed):
    rng = np.random.default_rng(seed)
    outline, point = sample_star_polygon(rng), rng.uniform(-1, 1, 2)
    boundary = np.linspace(outline, np.roll(outline, -1, axis=0), 2000).reshape(-1, 2)
    rays = (outline - point) @ [1, 1j]
    is_inside = abs(np.angle(np.roll(rays, -1) / rays).sum()) > math.pi
    distance, *nearest_point = find_nearest_point(outline, *point)
    expected = np.hypot(*(boundary - point).T).min() * (-1 if is_inside else 1)
    assert distance == pytest.approx(expected, abs=1e-3)
    assert math.dist(nearest_point, point) == pytest.approx(abs(distance))


def test_polygon_distance_is_symmetric_and_signed():
    square = np.array([(1.0, 1), (-1, 1), (-1, -1), (1, -1)])
    triangle = np.array([(1.5, 0), (3, 1), (3, -1)])
    assert (
        compute_polygon_distance(square, triangle)
        == compute_polygon_distance(triangle, square)
        == 0.5
    )
    assert compute_polygon_distance(square, 3 * square, -1.0) == 2
    assert compute_polygon_distance(square + 2.5, 3 * square, -1.0) < 0


@given(st.integers(0, 2**32), triples)
def test_contact_coefficients_give_closing_speed(seed, twist):
    rng = np.random.default_rng(seed)
    body, angle = Shape.from_vertices(sample_star_polygon(rng).tolist()), rng.uniform(0, 7)
    disc = np.array([[1.2 * math.cos(angle), 1.2 * math.sin(angle), 0, 0, 0.1, LISTED]])
    (contact,) = find_contacts(disc, False, body, 0.04, LIMITS)
    next_clearance = compute_min_clearance(integrate_pose(ZERO, twist, 1e-7), disc, body)
    assert contact[:3] @ twist == pytest.approx((contact[3] - next_clearance) / 1e-7, abs=1e-4)


@given(st.floats(-50, 50), st.floats(1e-6, 1e6))
def test_bearing_matches_arctangent(angle, length):
    actual = compute_bearing(length * math.cos(angle), length * math.sin(angle))
    assert wrap_angle(actual - angle) == pytest.approx(0, abs=1e-10)
    assert abs(wrap_angle(angle)) <= math.pi + 1e-12


@given(st.lists(st.floats(0, 100), min_size=1), st.floats(0, 0.999))
def test_bisection_estimates_order_statistic(values, fraction):
    rank = int(fraction * len(values))
    assert -1e-6 < estimate_order_statistic(np.array(values), rank, 40) - sorted(values)[rank] <= 0


@given(st.integers(0, 2**32), st.floats(0.2, 9), st.sampled_from([0, -1e8, 1e8]))
def test_spatial_hash_finds_exactly_the_points_within_radius(seed, search_radius, offset):
    points = np.random.default_rng(seed).uniform(-4, 4, (60, 2)) + offset
    actual = find_neighbors(
        build_spatial_hash(points, np.arange(60), search_radius), *points[7], 7, np.arange(61)
    )
    expected = np.delete(points, 7, axis=0)
    expected = expected[np.hypot(*(expected - points[7]).T) <= search_radius]
    assert sorted(actual.tolist()) == sorted(expected.tolist())

"""Messages and transforms are read by their field names, so these tests need no ROS."""

import math
from types import SimpleNamespace as Fields

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from node_safety_controller import Status
from node_safety_controller.adapters.message_router import MessageRouter
from node_safety_controller.adapters.messages import (
    PEER_FIELDS,
    parse_discs,
    parse_pose,
    parse_target_observation,
    parse_twist,
)
from node_safety_controller.adapters.tf_buffer import TransformBuffer, compute_yaw
from node_safety_controller.model.disc_columns import VX

ZERO = (0.0, 0.0, 0.0)


def make_header(frame, t=1):
    return Fields(frame_id=frame, stamp=Fields(sec=t, nanosec=0))


def make_vector(x=0.0, y=0.0, z=0.0):
    return Fields(x=x, y=y, z=z)


def make_quaternion(*angles):
    return Fields(**dict(zip("xyzw", Rotation.from_euler("xyz", angles).as_quat(), strict=True)))


def make_transform(parent, child, offset=ZERO, angles=ZERO):
    transform = Fields(translation=make_vector(*offset), rotation=make_quaternion(*angles))
    return Fields(header=make_header(parent), child_frame_id=child, transform=transform)


def make_cloud(points, frame="odom"):
    datatypes = {"f4": 7, "f8": 8, "u4": 6}
    layout = points.dtype.fields.items()
    return Fields(
        header=make_header(frame),
        fields=[
            Fields(name=name, offset=offset, datatype=datatypes[dtype.str[1:]])
            for name, (dtype, offset) in layout
        ],
        height=1,
        width=len(points),
        point_step=points.itemsize,
        row_step=points.nbytes,
        is_bigendian=points.dtype[0].str[0] == ">",
        data=points.tobytes(),
    )


def make_scan(frame, t=1):
    angles = {"angle_min": 0.0, "angle_increment": 0.1}
    return Fields(
        header=make_header(frame, t), ranges=[2.0], range_min=0.1, range_max=9.0, **angles
    )


@pytest.fixture
def make_router(make_filter):
    def create_router(**overrides):
        safety_filter = make_filter(**overrides)
        router = MessageRouter(safety_filter)
        pose = Fields(pose=Fields(position=make_vector(), orientation=make_quaternion(*ZERO)))
        twist = Fields(twist=Fields(linear=make_vector(), angular=make_vector()))
        odom = Fields(header=make_header("odom"), child_frame_id="base", pose=pose, twist=twist)
        router.handle_message("odom", 1.0, odom)
        return safety_filter, router

    return create_router


@given(st.floats(-3, 3), st.floats(-1, 1), st.floats(-3, 3))
def test_yaw_ignores_roll_and_pitch(roll, pitch, yaw):
    assert compute_yaw(make_quaternion(roll, pitch, yaw)) == pytest.approx(yaw, abs=1e-9)


def test_lookup_through_common_parent_with_inverted_sensor():
    tf_buffer = TransformBuffer()
    tf_buffer.update(
        [
            make_transform("/body", "footprint", (0.1, 0, -0.1)),
            make_transform("body", "mast", (0.3, 0, 1)),
        ]
    )
    tf_buffer.update([make_transform("mast", "laser", angles=(math.pi, 0, math.pi / 2))])
    assert tf_buffer.lookup("footprint", "/laser") == pytest.approx(
        np.array([[0, 1, 0, 0.2], [1, 0, 0, 0], [0, 0, -1, 1.1]])
    )
    assert tf_buffer.lookup("footprint", "camera") is None


def test_scan_without_transform_names_frame_until_transform_arrives(make_router):
    safety_filter, router = make_router(scan={})
    router.handle_message("scan", 1.0, make_scan("laser"))
    assert "'laser'" in safety_filter.step(1.0, ZERO).reason
    router.tf_buffer.update([make_transform("base", "laser", (0.27, 0, 0))])
    router.handle_message("scan", 1.0, make_scan("laser"))
    assert safety_filter.step(1.0, ZERO).clearance == pytest.approx(2.07)


def test_future_stamp_does_not_delay_timeout(make_router):
    safety_filter, router = make_router(odom_timeout=2)
    router.handle_message("scan", 1.0, make_scan("base", t=6))
    assert safety_filter.step(1.0, ZERO).status is Status.PASSED
    assert safety_filter.step(1.5, ZERO).status is Status.STALE_INPUT


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8"])
def test_cloud_fields_are_parsed_in_any_order_with_defaults(dtype):
    points = np.array(
        [(0.5, 9, 2, 1)], [(name, dtype) for name in ("radius", "intensity", "y", "x")]
    )
    discs, ids = parse_discs(make_cloud(points))
    assert (discs.tolist(), ids) == ([[1, 2, 0, 0, 0.5]], None)


def test_obstacles_in_another_frame_are_transformed_or_rejected(make_router):
    safety_filter, router = make_router(sources=["obstacles"])
    message = make_cloud(np.array([(1, 0)], [("x", "f4"), ("y", "f4")]), "map")
    router.handle_message("obstacles", 1.0, message)
    assert "no transform from 'map'" in safety_filter.step(1.0, ZERO).reason
    router.tf_buffer.update([make_transform("map", "odom", (-2, 0, 0))])
    router.handle_message("obstacles", 1.0, message)
    assert safety_filter.step(1.0, ZERO).clearance == pytest.approx(2.8)


def test_truncated_cloud_stops_robot(make_router):
    safety_filter, router = make_router(sources=["obstacles"])
    message = make_cloud(np.zeros(3, [("x", "f4"), ("y", "f4")]))
    message.data = message.data[:-4]
    router.handle_message("obstacles", 1.0, message)
    assert safety_filter.step(1.0, ZERO).status is Status.BAD_INPUT


def test_own_announcement_is_ignored(make_router):
    safety_filter, router = make_router(sources=["peers"])
    router.own_ids["peers"] = 7
    points = np.array([(0, 0, 7), (3, 0, 8)], [("x", "f4"), ("y", "f4"), ("id", "u4")])
    router.handle_message("peers", 1.0, make_cloud(points[:1]))
    assert safety_filter.step(1.0, ZERO).status is Status.STALE_INPUT
    router.handle_message("peers", 1.0, make_cloud(points))
    assert safety_filter.step(1.0, ZERO).clearance == pytest.approx(2.8)


@pytest.mark.parametrize(
    "late_messages", [[], [(1, 60, 0.0)]], ids=["in order", "delivered after /clock"]
)
def test_backward_clock_jump_is_detected_before_next_tick(make_filter, late_messages):
    router = MessageRouter(safety_filter := make_filter())
    for t, stamp, bearing in ((60, 60, 0.0), *late_messages, (1, 1, 2.0)):
        pose = Fields(pose=Fields(position=make_vector(), orientation=make_quaternion(*ZERO)))
        twist = Fields(twist=Fields(linear=make_vector(), angular=make_vector()))
        router.handle_message(
            "odom", t, Fields(header=make_header("odom", t), pose=pose, twist=twist)
        )
        beams = {"angle_min": bearing, "angle_increment": 0.1, "range_min": 0.0, "range_max": 9.0}
        reading = Fields(header=make_header("laser", stamp), ranges=[1.0 + bearing], **beams)
        router.handle_message("scan", t, reading)
        router.handle_message("odom", t, router.latest_odometry)
        router.handle_message("scan", t, reading)
    assert np.hypot(*safety_filter.surroundings()[:, :VX].T) == pytest.approx([3.0])


def test_skew_is_reported(make_router):
    _, router = make_router()
    router.handle_message("scan", 1.0, make_scan("base", t=6))
    assert router.clock_skews == {"scan": 5.0}


def test_padded_camera_cloud_is_transformed_by_tf(make_router):
    safety_filter, router = make_router(sources=["cloud"])
    router.tf_buffer.update(
        [make_transform("base", "optical", (0.1, 0, 0.4), (-math.pi / 2, 0, -math.pi / 2))]
    )
    layout = {"names": list("xyz"), "formats": ["f4"] * 3, "offsets": [0, 4, 8], "itemsize": 32}
    floor, ceiling, crate = (0, 0.4, 1), (0, -2, 1), (0, 0.2, 2)
    points = np.array([floor, (math.nan,) * 3, ZERO, ceiling, crate], np.dtype(layout))
    router.handle_message("cloud", 1.0, make_cloud(points, "optical"))
    assert safety_filter.step(1.0, ZERO).clearance == pytest.approx(1.9)


def test_zones_follow_their_frame(make_router):
    safety_filter, router = make_router(
        sources=[], keep_out="[[5, 5], [5, -5], [9, 0]]", zone_frame="map"
    )
    router.tf_buffer.update([make_transform("map", "odom", (4.76, 0, 0))])
    router.handle_message("odom", 1.0, router.latest_odometry)
    assert safety_filter.step(1.0, (1, 0, 0)).command == pytest.approx(ZERO, abs=1e-7)


@pytest.mark.parametrize("use_tf", [True, False])
def test_peers_are_exchanged_in_shared_frame(make_router, use_tf):
    origin = (4.0, 1.0, math.pi / 2)
    safety_filter, router = make_router(
        sources=["peers"], shared_frame="map", odom_origin=None if use_tf else origin
    )
    peer = make_cloud(np.array([(4, 3, 8)], [("x", "f4"), ("y", "f4"), ("id", "u4")]), "map")
    if use_tf:
        router.handle_message("peers", 1.0, peer)
        assert "no transform from 'map'" in safety_filter.step(1.0, ZERO).reason
        assert router.get_announcement() is None
        router.tf_buffer.update([make_transform("map", "odom", (4, 1, 0), (0, 0, math.pi / 2))])
    router.handle_message("peers", 1.0, peer)
    assert safety_filter.step(1.0, ZERO).clearance == pytest.approx(1.8)
    router.handle_message("peers", 1.0, make_cloud(np.zeros(1, [("x", "f4"), ("y", "f4")]), "odom"))
    assert "set the peer's shared_frame" in safety_filter.step(1.0, ZERO).reason
    frame, announcement = router.get_announcement()
    assert (frame, announcement[:2]) == ("map", pytest.approx((4, 1)))


def test_target_observation_uses_stamp_and_requires_odom_frame():
    observation = Fields(
        header=make_header("odom", t=2), pose=Fields(position=make_vector(3.0, 4.0))
    )
    assert parse_target_observation(observation, 2.5, "odom") == (2.0, (3.0, 4.0))
    assert parse_target_observation(observation, 1.5, "odom")[0] == 1.5
    assert parse_target_observation(observation, 2.5, "odom", stamped=False)[0] == 2.5
    with pytest.raises(ValueError, match="frame_id is 'odom'; publish the pose in 'map'"):
        parse_target_observation(observation, 2.5, "map")


def make_odometry(child_frame, t=1, angles=ZERO, linear=ZERO, angular=ZERO):
    pose = Fields(position=make_vector(), orientation=make_quaternion(*angles))
    return Fields(
        header=make_header("odom", t),
        child_frame_id=child_frame,
        pose=Fields(pose=pose, covariance=[0.0] * 36),
        twist=Fields(twist=Fields(linear=make_vector(*linear), angular=make_vector(*angular))),
    )


@pytest.mark.parametrize("angles", [ZERO, (0, 0, 2.0), (math.pi, 0, 0), (-1.57, 0, -1.57)])
def test_sensor_odometry_is_transformed_to_base_link(make_filter, angles):
    router, offset = MessageRouter(make_filter()), (-0.2, 0.1, 0.0)
    router.tf_buffer.update([make_transform("r1/base_link", "r1/lidar", offset, angles)])
    to_sensor = Rotation.from_euler("xyz", angles).inv()
    linear, angular = to_sensor.apply([(0.5 - 0.1, -0.2, 0.0), (0.0, 0.0, 1.0)])
    router.handle_message("odom", 1.0, make_odometry("r1/lidar", 1, angles, linear, angular))
    odometry = router.latest_odometry
    assert odometry.child_frame_id == "r1/base_link"
    assert parse_pose(odometry.pose.pose) == pytest.approx((0.2, -0.1, 0.0))
    assert parse_twist(odometry.twist) == pytest.approx((0.5, 0.0, 1.0))


@pytest.mark.parametrize(
    ("child_frame", "links", "has_warning"),
    [
        ("base_footprint", [], False),
        ("r1/base_link", [], False),
        ("base_footprint", [("base_footprint", "base_link", (0, 0, 0.1))], False),
        ("lidar", [], True),
        ("lidar", [("odom", "lidar"), ("map", "odom"), ("map", "base_link")], True),
    ],
)
def test_child_frame_is_default_base_frame(make_filter, child_frame, links, has_warning):
    router = MessageRouter(safety_filter := make_filter(sources=[]))
    router.tf_buffer.update([make_transform(*link) for link in links])
    router.handle_message("odom", 1.0, make_odometry(child_frame))
    assert router.latest_odometry.child_frame_id == child_frame
    assert safety_filter.step(1.0, ZERO).status is Status.PASSED
    assert bool(router.frame_warnings) == has_warning


def test_configured_base_frame_requires_transform(make_router):
    safety_filter, router = make_router(sources=[], base_frame="axle")
    assert "no transform from 'axle' to 'base'" in safety_filter.step(1.0, ZERO).reason
    router.tf_buffer.update([make_transform("base", "axle")])
    router.handle_message("odom", 1.0, make_odometry("base"))
    assert safety_filter.step(1.0, ZERO).status is Status.PASSED


@pytest.mark.parametrize("stamp_offset", [0, 50], ids=["current", "future"])
@pytest.mark.parametrize(
    ("link", "overrides"),
    [
        (("base", "laser"), {"scan": {}}),
        (("map", "odom"), {"keep_out": "[[5, 5], [5, -5], [9, 0]]", "zone_frame": "map"}),
    ],
)
def test_dynamic_transform_times_out_and_recovers(make_router, link, overrides, stamp_offset):
    safety_filter, router = make_router(**overrides)
    results = []
    for t in range(1, 6):
        if t in (1, 2, 5):
            transform = make_transform(*link)
            transform.header.stamp.sec = t + stamp_offset
            router.tf_buffer.update([transform], t)
        router.handle_message("odom", t, make_odometry("base", t))
        router.handle_message("scan", t, make_scan("laser", t))
        results.append(safety_filter.step(t, ZERO))
    assert [result.status.is_fault for result in results] == [False, False, False, True, False]
    assert "no transform from" in results[3].reason


def test_lookup_uses_transform_nearest_to_stamp():
    tf_buffer = TransformBuffer()
    for t in (1, 2, 3):
        transform = make_transform("odom", "base", (t, 0, 0))
        transform.header.stamp.sec = t
        tf_buffer.update([transform], t)
    assert [tf_buffer.lookup("odom", "base", stamp)[0, 3] for stamp in (1.9, 0, 9)] == [2, 3, 3]


@pytest.mark.parametrize("announce", [True, False])
def test_duplicate_peer_id_stops_robot_until_timeout(make_router, announce):
    safety_filter, router = make_router(sources=["peers"], peers={"announce": announce})
    router.own_ids["peers"] = 7
    points = np.array([(0.3, 0, 7), (9, 0, 8)], [("x", "f4"), ("y", "f4"), ("id", "u4")])
    for row in (points[:1], points[1:]):
        router.handle_message("peers", 1.0, make_cloud(row))
        assert "this robot's id 7" in safety_filter.step(1.0, ZERO).reason
    router.handle_message("odom", 1.5, make_odometry("base"))
    router.handle_message("peers", 1.5, make_cloud(points[1:]))
    assert safety_filter.step(1.5, ZERO).status is Status.PASSED


def test_pose_covariance_sets_announced_position_tolerance(make_router):
    _, router = make_router(sources=[])
    odom = router.latest_odometry
    odom.pose.covariance = 0.04 * np.eye(6).ravel()
    router.handle_message("odom", 1.0, odom)
    announcement = dict(zip(PEER_FIELDS, router.get_announcement()[1], strict=True))
    assert announcement["position_tolerance"] == pytest.approx(0.6)

"""Obstacle memory, masks, point clouds and multiple sensors."""

import math
import tracemalloc

import numpy as np
import pytest

from node_safety_controller import Status
from node_safety_controller.perception import obstacle_memory
from node_safety_controller.perception.cloud import MAX_POINTS
from sim_bridge.sensors.ray_casting import cast_rays

REST = (0.0, 0.0, 0.0)
INF = math.inf


def step_with_scan(safety_filter, t, ranges, pose=REST, fov=math.pi, range_min=0.05):
    """Feed one scan centered on the x axis, and return the result of a zero nominal command."""
    safety_filter.update_odometry(t, pose, REST)
    safety_filter.update_scan(t, ranges, -fov / 2, fov / (len(ranges) - 1), range_min, 12.0)
    return safety_filter.step(t, REST)


def make_ranges_with_front_return(distance):
    return [INF] * 90 + [distance] + [INF] * 90


def test_point_out_of_view_is_retained_until_observed_free(make_filter):
    safety_filter = make_filter()
    step_with_scan(safety_filter, 0.0, make_ranges_with_front_return(1.0))
    yaws = [*np.arange(0.3, 3.1, 0.3), *np.arange(2.7, 0, -0.3)]
    clearances = []
    for k, yaw in enumerate(yaws, start=1):
        ranges = [INF] * 181
        if k < 10 and yaw < math.pi / 2:
            ranges[round(90 - math.degrees(yaw))] = 1.0
        clearances.append(step_with_scan(safety_filter, k / 10, ranges, (0, 0, yaw)).clearance)
    assert clearances[:14] == pytest.approx([0.8] * 14)
    assert clearances[14:] == [INF] * 6


@pytest.mark.parametrize("reading", [INF, 0.0, math.nan])
def test_point_in_blind_zone_is_retained(make_filter, reading):
    safety_filter = make_filter()
    step_with_scan(safety_filter, 0.0, make_ranges_with_front_return(0.6), range_min=0.5)
    result = step_with_scan(
        safety_filter, 0.1, make_ranges_with_front_return(reading), (0.2, 0, 0), range_min=0.5
    )
    assert result.clearance == pytest.approx(0.2)


def test_free_beam_clears_point_and_unknown_beam_does_not(make_filter):
    safety_filter = make_filter()
    step_with_scan(safety_filter, 0.0, make_ranges_with_front_return(1.0))
    assert step_with_scan(
        safety_filter, 0.1, make_ranges_with_front_return(math.nan)
    ).clearance == pytest.approx(0.8)
    assert step_with_scan(safety_filter, 0.2, make_ranges_with_front_return(INF)).clearance == INF


def test_stored_points_expire_after_memory_duration(make_filter):
    safety_filter = make_filter(scan={"mount": REST, "memory": 1})
    step_with_scan(safety_filter, 0.0, make_ranges_with_front_return(1.0))
    assert (
        step_with_scan(safety_filter, 0.9, make_ranges_with_front_return(math.nan)).clearance < INF
    )
    assert (
        step_with_scan(safety_filter, 1.1, make_ranges_with_front_return(math.nan)).clearance == INF
    )


def test_memory_size_is_bounded_in_static_scene(make_filter):
    safety_filter, rng, sizes = make_filter(), np.random.default_rng(0), []
    for k in range(2000):
        ranges = np.where(rng.random(181) < 0.3, np.nan, rng.normal(2, 0.01, 181))
        step_with_scan(safety_filter, k / 10, ranges, (0, 0, 0.2 * k))
        sizes.append(len(safety_filter.surroundings()))
    assert max(sizes[1000:]) < 1.2 * max(sizes[:1000]) < 5000


def test_all_inf_scan_next_to_wall_is_a_fault(make_filter):
    safety_filter = make_filter()
    assert step_with_scan(safety_filter, 0.0, [INF] * 181).status is Status.PASSED
    step_with_scan(safety_filter, 0.1, [1.0] * 181)
    for t in (0.2, 0.3, 5.0):
        assert step_with_scan(safety_filter, t, [INF] * 181).status is Status.BAD_INPUT
    # A single stray return does not clear the fault.
    assert (
        step_with_scan(safety_filter, 5.05, make_ranges_with_front_return(9.0)).status
        is Status.BAD_INPUT
    )
    assert step_with_scan(safety_filter, 5.1, [1.0] * 181).status is Status.PASSED


def test_vanished_returns_fault_clears_when_wall_points_expire(make_filter):
    safety_filter = make_filter(scan={"mount": REST, "memory": 1})
    step_with_scan(safety_filter, 0.0, [1.0] * 181)
    assert step_with_scan(safety_filter, 0.5, [INF] * 181).status is Status.BAD_INPUT
    assert step_with_scan(safety_filter, 1.1, [INF] * 181).status is Status.PASSED


@pytest.mark.parametrize(("next_pose", "clearance"), [(REST, 0.8), ((5, 0, 0), INF)])
def test_memory_survives_odometry_glitch_but_not_reset(make_filter, next_pose, clearance):
    safety_filter = make_filter()
    step_with_scan(safety_filter, 0.0, make_ranges_with_front_return(1.0))
    safety_filter.update_odometry(0.02, (5, 0, 0), REST)
    assert step_with_scan(
        safety_filter, 0.04, make_ranges_with_front_return(math.nan), next_pose
    ).clearance == pytest.approx(clearance)


def test_reading_with_future_stamp_uses_current_pose(make_filter):
    safety_filter = make_filter(delay=0)
    safety_filter.update_odometry(0.0, REST, (1, 0, 0), age=-5)
    safety_filter.update_scan(0.0, [2.0], 0, 0.1, 0.1, 9, age=-0.5)
    assert safety_filter.step(0.0, REST).clearance == pytest.approx(1.8)


@pytest.mark.parametrize("mount", [np.full((3, 4), np.nan), [0, 0, 0]])
def test_malformed_mount_stops_robot(make_filter, mount):
    safety_filter = make_filter(scan={})
    safety_filter.update_odometry(0.0, REST, REST)
    safety_filter.update_scan(0.0, [2.0], 0, 0.1, 0.1, 9, mount=mount)
    assert safety_filter.step(0.0, (1, 0, 0))[:2] == (REST, Status.BAD_INPUT)


def test_beam_count_may_change_between_scans(make_filter):
    safety_filter = make_filter()
    clearances = [
        step_with_scan(safety_filter, k / 10, [1.0] * beam_count).clearance
        for k, beam_count in enumerate((455, 454, 453))
    ]
    assert clearances == pytest.approx([0.8] * 3)


def test_return_inside_footprint_is_masked_and_return_in_margin_is_not(make_filter):
    assert step_with_scan(make_filter(), 0.0, make_ranges_with_front_return(0.15)).clearance == INF
    assert step_with_scan(
        make_filter(), 0.0, make_ranges_with_front_return(0.22)
    ).clearance == pytest.approx(0.02)


@pytest.mark.parametrize("reading", [0.3, -INF])
def test_mask_removes_returns_outside_footprint(make_filter, reading):
    safety_filter = make_filter(scan={"mount": REST, "mask": "[[0, 0], [0.4, 0.1], [0.4, -0.1]]"})
    assert (
        step_with_scan(safety_filter, 0.0, make_ranges_with_front_return(reading)).clearance == INF
    )


def test_inverted_lidar_gives_same_command(make_filter, wall_scan):
    def compute_command(mount, bearing):
        safety_filter = make_filter(scan={"mount": mount})
        safety_filter.update_odometry(0.0, REST, (1, 0, 0))
        safety_filter.update_scan(0.0, *wall_scan(0.47, bearing))
        return safety_filter.step(0.0, (1, 0, 0)).command

    assert compute_command([0, 0, 0.2, math.pi, 0, 0], -0.9) == pytest.approx(
        compute_command(REST, 0.9)
    )


def test_two_scans_and_cloud_are_all_required_and_all_constrain_command(make_filter):
    rear = {"type": "scan", "mount": [-0.2, 0, math.pi]}
    safety_filter = make_filter(sources=["scan", "rear", "cloud"], rear=rear, cloud={"mount": REST})
    assert step_with_scan(safety_filter, 0.0, make_ranges_with_front_return(3.0)).reason.startswith(
        "rear"
    )
    safety_filter.update_scan(0.0, [0.06], 0.0, 0.1, 0.02, 9.0, source="rear")
    assert safety_filter.step(0.0, REST).reason.startswith("cloud")
    safety_filter.update_cloud(0.0, [[0.26, 0, 0.3]])
    for speed, name in ((-1, "rear"), (1, "cloud")):
        result = safety_filter.step(0.0, (speed, 0, 0))
        assert result.command == pytest.approx(REST, abs=1e-7)
        assert result.limiter == (name, pytest.approx((0.26 * speed, 0), abs=1e-6))


@pytest.fixture
def step_with_camera(make_filter):
    """Simulate a 60 x 40 degree depth camera 0.5 m high: a floor, a far wall, an optional box."""
    safety_filter = make_filter(sources=["cloud"], cloud={"mount": [0, 0, 0.5, 0, 0, 0]})
    azimuths, elevations = np.radians(np.mgrid[-30:30:0.5, -20:20:0.5]).reshape(2, -1)
    rays = np.column_stack(
        (np.ones_like(elevations), np.tan(azimuths), np.tan(elevations) / np.cos(azimuths))
    )

    def step_with_depth_image(t, x, box_x=None, height=0.2):
        depth = np.minimum(8 - x, 0.5 / np.maximum(-rays[:, 2], 1e-9))
        if box_x:
            face_points = rays * (box_x - x)
            depth[
                (abs(face_points[:, 1]) < 0.2)
                & (abs(face_points[:, 2] + 0.5 - height / 2) < height / 2)
            ] = box_x - x
        safety_filter.update_odometry(t, (x, 0, 0), REST)
        safety_filter.update_cloud(t, rays * depth[:, None])
        return safety_filter.step(t, REST).clearance

    return step_with_depth_image


@pytest.mark.parametrize("step", [0.01, 0.1])
def test_low_box_is_retained_below_camera_field_of_view(step_with_camera, step):
    for k, x in enumerate(np.arange(0.5, 1.7, step)):
        assert step_with_camera(k, x, box_x=2.0) == pytest.approx(1.8 - x, abs=0.01)


def test_camera_clears_points_observed_free(step_with_camera):
    assert step_with_camera(0.0, 0.0, box_x=1.0, height=1.5) == pytest.approx(0.8, abs=0.01)
    assert step_with_camera(0.1, 0.0) == INF


@pytest.mark.parametrize(("x", "clearance"), [(0.0, INF), (0.2, 0.6)])
def test_missing_return_clears_point_unless_closer_than_all_previous_returns(
    make_filter, x, clearance
):
    safety_filter = make_filter(sources=["cloud"], cloud={"mount": [0, 0, 0.5, 0, 0, 0]})
    azimuths, elevations = np.radians(np.mgrid[-30:30:0.5, -20:20:0.5]).reshape(2, -1)
    rays = np.column_stack((np.cos(azimuths), np.sin(azimuths), np.tan(elevations)))
    ground = (
        rays * np.where(elevations < -0.05, 0.5 / np.maximum(-rays[:, 2], 1e-9), np.nan)[:, None]
    )
    ground_and_sign = np.where(
        ((abs(azimuths) < 0.1) & (elevations > 0) & (elevations < 0.2))[:, None], rays, ground
    )
    for t, points, robot_x in ((0.0, ground_and_sign, 0.0), (0.1, ground, x)):
        safety_filter.update_odometry(t, (robot_x, 0, 0), REST)
        safety_filter.update_cloud(t, points)
    assert safety_filter.step(0.1, REST).clearance == pytest.approx(clearance, abs=0.01)


@pytest.mark.parametrize("remaining_count", [0, 3])
def test_empty_cloud_next_to_wall_is_a_fault_until_returns_resume(make_filter, remaining_count):
    safety_filter = make_filter(sources=["cloud"], cloud={"mount": [0, 0, 0.5, 0, 0, 0]})
    wall = np.mgrid[1:2, -1:1:0.02, -0.4:0.4:0.02].reshape(3, -1).T
    results = []
    for k, points in enumerate((wall, wall[:remaining_count], wall[:remaining_count], wall)):
        safety_filter.update_odometry(k / 10, REST, REST)
        safety_filter.update_cloud(k / 10, points)
        results.append(safety_filter.step(k / 10, REST))
    assert ["vanished" in result.reason for result in results] == [False, True, True, False]


def step_with_cloud(make_filter, points):
    safety_filter = make_filter(sources=["cloud"], cloud={"mount": [0, 0, 0.3, 0, 0, 0]})
    safety_filter.update_odometry(0.0, REST, REST)
    safety_filter.update_cloud(0.0, points)
    return safety_filter.step(0.0, REST)


def test_cloud_uses_only_valid_points_within_height_band(make_filter):
    ignored_points = [[math.nan] * 3, [0, 0, 0], [INF, 0, 0], [0.5, 0, -0.3], [0.5, 0, 2.2]]
    assert step_with_cloud(make_filter, [*ignored_points, [0, 2, 0.5]]).clearance == pytest.approx(
        1.8
    )
    assert step_with_cloud(make_filter, ignored_points[:3]).status is Status.BAD_INPUT


def test_cloud_of_1_3_million_points_is_accepted_and_oversized_cloud_stops_robot(make_filter):
    angles, heights = np.mgrid[0 : math.tau : 10240j, -0.5:2:128j].reshape(2, -1)
    wall_points = np.column_stack((2 * np.cos(angles), 2 * np.sin(angles), heights))
    assert step_with_cloud(make_filter, wall_points).clearance == pytest.approx(1.8, abs=1e-5)
    rejected_result = step_with_cloud(make_filter, np.ones((MAX_POINTS + 1, 3), np.float32))
    assert (rejected_result.command, rejected_result.status) == (REST, Status.BAD_INPUT)
    assert "limit" in rejected_result.reason


def test_full_memory_evicts_farthest_points(make_filter, monkeypatch):
    monkeypatch.setattr(obstacle_memory, "MAX_STORED_POINTS", 10)
    safety_filter = make_filter()
    step_with_scan(safety_filter, 0.0, [2.0] * 90 + [1.0] + [2.0] * 90)
    assert step_with_scan(safety_filter, 0.1, [math.nan] * 180 + [3.0]).clearance == pytest.approx(
        0.8
    )


def test_cloud_exceeding_cell_capacity_stops_robot(make_filter):
    floor_points = np.mgrid[1:6:0.01, -2.5:2.5:0.01, 0:1].reshape(3, -1).T + 0.005
    assert "min_height" in step_with_cloud(make_filter, floor_points).reason


def test_wall_is_retained_after_20_m_round_trip(make_filter):
    safety_filter = make_filter(sources=["scan"])
    step_with_scan(safety_filter, 0.0, make_ranges_with_front_return(1.0))
    for k, x in enumerate([*np.arange(0, -20, -0.2), *np.arange(-20, 0.1, 0.2)], start=1):
        result = step_with_scan(safety_filter, k, [INF, *[math.nan] * 180], (x, 0, 0))
    assert result.clearance == pytest.approx(0.8)


def test_rejection_with_empty_reason_uses_default_reason(make_filter):
    safety_filter = make_filter(sources=[])
    safety_filter.reject_reading(0, "odom", "")
    assert safety_filter.step(0, (1, 0, 0)).reason == "odom: rejected"


def test_too_close_reading_with_huge_range_min_blocks_robot(make_filter):
    safety_filter = make_filter()
    safety_filter.update_odometry(0, (0, 0, 0), (0, 0, 0))
    safety_filter.update_scan(0, [-INF], 0, 0.1, 1e160, INF)
    assert safety_filter.step(0, (1, 0, 0)).command[0] <= 0


@pytest.mark.parametrize(
    ("twist", "lidars", "is_occluded"),
    [
        ((2, 0, 3), ["scan"], True),
        ((2, 0, 0), ["scan"], False),
        ((0.5, 0, 0.75), ["scan"], False),
        ((2, 0, 3), ["scan", "nose"], False),
    ],
    ids=["around post", "straight past post", "low speed", "visible to second lidar"],
)
def test_robot_brakes_when_stop_position_is_occluded(
    make_filter, bypass_qp, twist, lidars, is_occluded
):
    """The stopping arc clears a post, and ends in the region that the post occludes."""
    front_lidar = {"type": "scan", "mount": [1.5, 0.5, 0]}
    limits = {"max_speed": 2, "max_yaw_rate": 3, "max_accel": 1.5, "delay": 0, "radius": 0.1}
    safety_filter = make_filter(
        kinematics="differential", **limits, nose=front_lidar, sources=lidars
    )
    safety_filter.update_odometry(0, (0, 0, 0), twist)
    for name, x, y in (("scan", 0, 0), ("nose", 1.5, 0.5))[: len(lidars)]:
        post = np.array([(0.15, 0.5, 0, 0, 0.15)])
        ranges = cast_rays(np.array([x, y, 0.0]), 720, post, np.zeros((0, 5)))
        safety_filter.update_scan(0, ranges, -np.pi, np.pi / 360, 0.02, 10.0, name)
    with bypass_qp():
        result = safety_filter.step(0, twist)
    assert result.status is (Status.BRAKING if is_occluded else Status.PASSED)
    assert not is_occluded or (result.limiter.name == "blind corner" and result.command[0] < 2)


def test_reading_compiled_state_from_python_does_not_leak_memory(make_filter):
    safety_filter, wall = make_filter(cloud={"mount": [0, 0, 0]}), np.mgrid[2:3, -2:2:0.02, 1:2].T
    tracemalloc.start()
    try:
        sizes = []
        for k in range(200):
            safety_filter.update_cloud(k / 10, wall)
            step_with_scan(safety_filter, k / 10, [3.0] * 181)
            assert len(safety_filter.surroundings()) > 300
            # Count only arrays: the interpreter's caches accumulate small blocks.
            if k in (50, 199):
                blocks = tracemalloc.take_snapshot().traces
                sizes.append(sum(block.size for block in blocks if block.size > 1000))
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 10_000  # bytes; less than the points of one tick

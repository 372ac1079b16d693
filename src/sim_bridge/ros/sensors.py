"""Publishers of the simulation's sensor readings, transforms and markers."""

import array
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped, TransformStamped
from nav_msgs.msg import Odometry, Path
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import LaserScan, PointCloud2
from visualization_msgs.msg import Marker, MarkerArray

from node_safety_controller.adapters.messages import set_pose, set_twist
from node_safety_controller.ros.markers import MARKER_BUILDER
from node_safety_controller.ros.publishers import TFMessage, create_disc_cloud, make_stamp

from ..engine.simulation import Simulation
from ..gui.scene import collect_solids
from ..physics.actuators import rotate_vectors
from ..scenario.loader import Scenario
from ..tasks.task import Readings
from .node_graph import assign_peer_ids

MARKER_PERIOD = 0.1  # s
NANOSECOND = 1e-9  # s


class SensorPublishers:
    def __init__(self, node: Any, sim: Simulation, scenario: Scenario, onboard: bool) -> None:
        """Create the publishers.

        If `onboard`, robots publish their own peer state, and each has an odom frame at its start
        pose.
        """
        self._sim, self._lidar_mount, robots = sim, scenario.spec.lidar.mount, scenario.robots
        self._world_frame = "map" if onboard else "odom"
        self._peer_ids = np.array(assign_peer_ids(scenario))
        self._odom_origins = sim.layout.starts * onboard
        self._clock_publisher = node.add_publisher(Clock, "/clock")
        self._target_publisher = node.add_publisher(PoseStamped, "/target")
        self._obstacle_publisher = node.add_publisher(PointCloud2, "/obstacles")
        self._peer_publisher = None if onboard else node.add_publisher(PointCloud2, "/peers")
        self._marker_publisher = node.add_publisher(MarkerArray, "/sim/markers")
        self._tf_publisher = node.add_publisher(TFMessage, "/tf") if TFMessage else None
        self._odom_publishers = [node.add_publisher(Odometry, f"/{robot}/odom") for robot in robots]
        self._scan_publishers = [
            node.add_publisher(LaserScan, f"/{robot}/scan") for robot in robots
        ]
        self._plan_publisher = (
            node.add_publisher(Path, f"/{robots[0]}/plan") if scenario.spec.follows_path else None
        )
        self._odom_messages = [Odometry(child_frame_id=f"{robot}/base_link") for robot in robots]
        for robot, odom in zip(robots, self._odom_messages, strict=True):
            odom.header.frame_id = f"{robot}/odom" if onboard else self._world_frame
        self._last_marker_time = -MARKER_PERIOD

    def publish_clock(self, time_offset: float = 0.0) -> None:
        self._clock_publisher.publish(
            Clock(clock=make_stamp(max(self._sim.time - time_offset, 0.0)))
        )

    def publish(self, readings: Readings) -> None:
        """Publish `readings`, holding /clock 1 ns before their stamp so timers cannot race them."""
        self.publish_clock(NANOSECOND)
        stamp = make_stamp(self._sim.time)
        if readings.target is not None:
            target = PoseStamped()
            target.header.stamp, target.header.frame_id = stamp, self._world_frame
            set_pose(target.pose, *readings.target.tolist())
            self._target_publisher.publish(target)
        poses = rotate_vectors(
            readings.poses - self._odom_origins, -self._odom_origins[:, 2]
        ).tolist()
        states = zip(poses, readings.twists.tolist(), strict=True)
        for publisher, odom, (pose, twist) in zip(
            self._odom_publishers, self._odom_messages, states, strict=True
        ):
            odom.header.stamp = stamp
            set_pose(odom.pose.pose, *pose)
            set_twist(odom.twist.twist, twist)
            publisher.publish(odom)
        if self._peer_publisher and readings.peers is not None:
            send_time, peer_indices, peer_discs = self._sim.peer_channel.receive(readings.peers)
            self._peer_publisher.publish(
                create_disc_cloud(
                    make_stamp(send_time),
                    self._world_frame,
                    peer_discs,
                    self._peer_ids[peer_indices],
                )
            )
        if (posts := readings.posts) is not None:
            self._obstacle_publisher.publish(
                create_disc_cloud(stamp, self._world_frame, posts, np.arange(len(posts)))
            )
        for index, ranges in readings.scans.items():
            self._scan_publishers[index].publish(
                self._create_laser_scan(self._odom_messages[index], ranges)
            )
        if self._plan_publisher and readings.plan is not None:
            self._plan_publisher.publish(self._create_path(stamp, readings.plan))
        self.publish_clock()
        if self._tf_publisher and self._tf_publisher.get_subscription_count():
            self._tf_publisher.publish(TFMessage(transforms=self._create_transforms(poses)))
        if (
            self._sim.has_reached(self._last_marker_time + MARKER_PERIOD)
            and self._marker_publisher.get_subscription_count()
        ):
            self._last_marker_time = self._sim.time
            self._marker_publisher.publish(MarkerArray(markers=self._create_scene_markers()))

    def _create_laser_scan(self, odom: Any, ranges: Any) -> Any:
        scan = LaserScan(ranges=array.array("f", ranges.astype(np.float32).tobytes()))
        scan.header.stamp, scan.header.frame_id = odom.header.stamp, _get_laser_frame(odom)
        scan.angle_min, scan.angle_increment, scan.range_min, scan.range_max = (
            self._sim.scan_geometry
        )
        scan.angle_max = scan.angle_min + scan.angle_increment * (len(ranges) - 1)
        return scan

    def _create_path(self, stamp: Any, points: Any) -> Any:
        path = Path()
        path.header.stamp, path.header.frame_id = stamp, self._world_frame
        for x, y in points.tolist():
            path.poses.append(waypoint := PoseStamped(header=path.header))
            set_pose(waypoint.pose, x, y)
        return path

    def _create_scene_markers(self) -> list[Any]:
        solids = collect_solids(self._sim)
        markers = [
            MARKER_BUILDER.create_marker(self._world_frame, solid.group, i, *solid[1:])
            for i, solid in enumerate(solids)
        ]
        return [Marker(action=Marker.DELETEALL), *markers]  # pedestrians appear and disappear

    def _create_transforms(self, poses: list[Any]) -> list[Any]:
        transforms = []
        for odom, pose, origin in zip(
            self._odom_messages, poses, self._odom_origins.tolist(), strict=True
        ):
            base_frame = odom.child_frame_id
            stamp = odom.header.stamp
            odom_frame = odom.header.frame_id
            if odom_frame != self._world_frame:
                transforms.append(_create_transform(stamp, self._world_frame, odom_frame, origin))
            transforms.append(_create_transform(stamp, odom_frame, base_frame, pose))
            transforms.append(
                _create_transform(stamp, base_frame, _get_laser_frame(odom), self._lidar_mount)
            )
        return transforms


def _get_laser_frame(odom: Any) -> str:
    return str(odom.child_frame_id).replace("/base_link", "/laser")


def _create_transform(
    stamp: Any, parent_frame: str, child_frame: str, pose: Sequence[float]
) -> Any:
    stamped_transform = TransformStamped(child_frame_id=child_frame)
    stamped_transform.header.stamp, stamped_transform.header.frame_id = stamp, parent_frame
    translation = stamped_transform.transform.translation
    rotation = stamped_transform.transform.rotation
    translation.x, translation.y = pose[:2]
    rotation.z, rotation.w = math.sin(pose[2] / 2), math.cos(pose[2] / 2)
    return stamped_transform

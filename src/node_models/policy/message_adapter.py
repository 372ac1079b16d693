"""The input of ROS-shaped messages to an observation builder, shared by the node and by replay."""

from typing import Any

import numpy as np

from node_safety_controller.adapters.message_router import MessageRouter
from node_safety_controller.adapters.messages import (
    compute_message_age,
    parse_pose,
    parse_target_observation,
    parse_twist,
)
from node_safety_controller.array_types import Array
from node_safety_controller.perception.input_monitor import MAX_AGE

from .observation import ObservationBuilder
from .protocol import Observations


class MessageAdapter:
    def __init__(self, builder: ObservationBuilder, router: MessageRouter | None = None) -> None:
        """`router` feeds the builder's only SensorState, and is None if there is none."""
        self._builder, self._router = builder, router
        self.odom_frame = ""  # "" until odometry names it
        self.base_frames = [""] * builder.robot_count
        self._path_frame = ""
        self._waypoints: Array | None = None  # in `_path_frame`
        self._applied_transform: Array | None = None  # last applied to the builder's path

    def handle_odometry(self, t: float, message: Any, stamped: bool = True, index: int = 0) -> None:
        """Record a nav_msgs/Odometry of robot `index`. If not `stamped`, ignore its stamp."""
        if self._router:
            self._router.handle_message("odom", t, message, stamped)
        else:
            pose, twist = parse_pose(message.pose.pose), parse_twist(message.twist)
            if not stamped or compute_message_age(message.header, t) <= MAX_AGE:
                self._builder.update_odometry(t, index, pose, twist)
        self._record_frames(index, message)

    def handle_target(self, t: float, message: Any, stamped: bool = True) -> None:
        """Record a geometry_msgs/PoseStamped. Raise ValueError if it is not in the odom frame."""
        self._read_router_frames()
        self._builder.update_target(*parse_target_observation(message, t, self.odom_frame, stamped))

    def handle_path(self, message: Any) -> None:
        """Record a nav_msgs/Path."""
        waypoints = [(pose.pose.position.x, pose.pose.position.y) for pose in message.poses]
        self.set_path(message.header.frame_id, np.reshape(waypoints, (-1, 2)))

    def set_path(self, frame: str, waypoints: Array) -> None:
        self._path_frame, self._waypoints, self._applied_transform = frame, waypoints, None

    def build_observations(self, t: float) -> Observations:
        self._read_router_frames()
        self._transform_path()
        return self._builder.build_observations(t)

    def _record_frames(self, index: int, odometry: Any) -> None:
        self.odom_frame = odometry.header.frame_id or self.odom_frame
        self.base_frames[index] = odometry.child_frame_id

    def _read_router_frames(self) -> None:
        """Record the frames of the odometry that a subscription passed directly to the router."""
        if self._router and self._router.latest_odometry is not None:
            self._record_frames(0, self._router.latest_odometry)

    def _transform_path(self) -> None:
        """Transform the path to odom. Localization can update map -> odom at every tick."""
        if self._waypoints is None or not self._router or self._router.latest_odometry is None:
            return
        if (to_odom := self._router.lookup_odom_transform(self._path_frame)) is None:
            self._builder.drop_path(
                0, f"no transform from '{self._path_frame}' to '{self.odom_frame}'"
            )
        elif self._applied_transform is None:
            self._builder.update_path(0, _transform_points(self._waypoints, to_odom))
        elif not np.array_equal(to_odom, self._applied_transform):
            self._builder.move_path(0, _transform_points(self._waypoints, to_odom))
        self._applied_transform = to_odom


def _transform_points(points: Array, transform: Array) -> Array:
    """Apply the planar part of the 3 x 4 `transform` to `points` (n, 2)."""
    return points @ transform[:2, :2].T + transform[:2, 3]

"""MCAP export of a replay, for RViz and Foxglove."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np
from mcap.writer import Writer
from scipy.spatial.transform import Rotation

from node_safety_controller.adapters.markers import MarkerBuilder
from node_safety_controller.adapters.messages import parse_points, set_command
from node_safety_controller.bags.typestore import (
    CLOUD,
    COMMAND_TYPES,
    TRANSFORMS,
    create_message_factory,
    get_message_typestore,
)
from node_safety_controller.config.parameters import Config
from node_safety_controller.result import TickRecord

from .bag_info import NAMESPACE, NOMINAL_ROLE, SENT_ROLE, BagInfo

MARKER_PERIOD, IDLE_MARKER_PERIOD = 0.1, 0.2  # s; during an intervention, and otherwise
MAX_CLOUD_POINTS = 10_000
XYZ_FIELDS = [
    create_message_factory("sensor_msgs/msg/PointField")(
        name=name, offset=4 * i, datatype=7, count=1
    )  # float32
    for i, name in enumerate("xyz")
]
MARKER_BUILDER = MarkerBuilder(
    create_message_factory("visualization_msgs/msg/Marker"),
    create_message_factory("geometry_msgs/msg/Point"),
)


@lru_cache(maxsize=8)
def _create_header(t: float, frame: str) -> Any:
    seconds, nanoseconds = divmod(round(t * 1e9), 10**9)
    stamp = create_message_factory("builtin_interfaces/msg/Time")(
        sec=seconds % 2**31, nanosec=nanoseconds
    )
    return create_message_factory("std_msgs/msg/Header")(stamp=stamp, frame_id=frame.lstrip("/"))


def _create_transform(parent_header: Any, child_frame: str, translation: Any, rotation: Any) -> Any:
    transform = create_message_factory("geometry_msgs/msg/Transform")(
        translation=translation, rotation=rotation
    )
    create_message = create_message_factory("geometry_msgs/msg/TransformStamped")
    return create_message(
        header=parent_header, child_frame_id=child_frame.lstrip("/"), transform=transform
    )


def _downsample_cloud(cloud: Any) -> Any:
    """Limit `cloud` to MAX_CLOUD_POINTS points, or the export would be as large as the bag."""
    try:
        points = parse_points(cloud)
    except ValueError:  # the filter reports the malformed cloud
        return cloud
    points = np.ascontiguousarray(points[:: 1 + len(points) // MAX_CLOUD_POINTS], "<f4")
    layout = {"height": 1, "width": len(points), "point_step": 12, "row_step": points.nbytes}
    return create_message_factory(CLOUD[0])(
        fields=XYZ_FIELDS, data=points.view("u1").ravel(), **layout
    )


class McapWriter:
    """A writer that stamps messages with their receive time, so a viewer needs only one clock."""

    def __init__(self, stream: BinaryIO, config: Config, bag_info: BagInfo) -> None:
        self._config = config
        self._bag_info = bag_info
        self._typestore = get_message_typestore("cdr")
        self._writer = Writer(stream)
        self._writer.start("ros2", "nsc")
        self._channel_ids: dict[str, int] = {}
        self._odom_frame = bag_info.odom_frame or "odom"
        self._base_frame = bag_info.base_frame or "base_link"
        self._command = create_message_factory(COMMAND_TYPES[config.command_type])()
        self._mounts = {}  # by source: (display frame, translation, rotation)
        for name, matrix in bag_info.mounts.items():
            translation = dict(zip("xyz", matrix[:, 3].tolist(), strict=True))
            rotation = dict(zip("xyzw", Rotation.from_matrix(matrix[:, :3]).as_quat(), strict=True))
            self._mounts[name] = (
                f"replay/{name}",
                create_message_factory("geometry_msgs/msg/Vector3")(**translation),
                create_message_factory("geometry_msgs/msg/Quaternion")(**rotation),
            )
        self._most_severe_tick: TickRecord | None = None
        self._last_marker_time = -math.inf

    def write_reading(self, role: str, t: float, message: Any, base_odometry: Any) -> None:
        """Write a reading. `base_odometry` is the latest odometry in the base frame, or None."""
        frame = message.header.frame_id
        if role == "odom":
            frame, pose = self._odom_frame, (base_odometry or message).pose.pose
            transforms = [
                _create_transform(
                    _create_header(t, frame), self._base_frame, pose.position, pose.orientation
                )
            ]
            transforms += [
                _create_transform(_create_header(t, self._base_frame), *mount)
                for mount in self._mounts.values()
            ]
            self._write("/tf", t, create_message_factory(TRANSFORMS[0])(transforms=transforms))
        elif role in self._mounts:
            frame = self._mounts[role][0]
            if self._config.blocks[role].type == "cloud":
                message = _downsample_cloud(message)
        self._write(f"{NAMESPACE}/{role}", t, replace(message, header=_create_header(t, frame)))

    def write_tick(self, t: float, tick: TickRecord, steer: float | None, odom: Any) -> None:
        result = tick.result
        if self._config.command_type != "twist":
            self._command.header = _create_header(t, self._base_frame)
        for role, twist, angle in (
            (NOMINAL_ROLE, tick.nominal_command, steer),
            (SENT_ROLE, result.command, result.steer),
        ):
            if twist is not None:
                set_command(self._command, twist, angle or 0.0)
                self._write(f"{NAMESPACE}/{role}", t, self._command)
        self._most_severe_tick = tick.select_more_severe(self._most_severe_tick)
        period = (
            MARKER_PERIOD
            if self._most_severe_tick.result.status.is_intervention
            else IDLE_MARKER_PERIOD
        )
        if odom is not None and abs(t - self._last_marker_time) >= period - 1e-3:
            markers = MARKER_BUILDER.create_tick_markers(self._config, odom, self._most_severe_tick)
            for marker in markers:
                marker.header = _create_header(t, marker.header.frame_id or self._odom_frame)
            marker_array = create_message_factory("visualization_msgs/msg/MarkerArray")(
                markers=markers
            )
            self._write(f"{NAMESPACE}/safety/markers", t, marker_array)
            self._most_severe_tick, self._last_marker_time = None, t

    def close(self) -> None:
        self._writer.finish()

    def _write(self, topic: str, t: float, message: Any) -> None:
        message_type, time_ns = message.__msgtype__, max(round(t * 1e9), 0)
        if topic not in self._channel_ids:
            definition = self._typestore.generate_msgdef(message_type, ros_version=2)[0]
            schema = self._writer.register_schema(message_type, "ros2msg", definition.encode())
            self._channel_ids[topic] = self._writer.register_channel(topic, "cdr", schema)
        data = bytes(self._typestore.serialize_cdr(message, message_type))
        self._writer.add_message(self._channel_ids[topic], time_ns, data, time_ns)

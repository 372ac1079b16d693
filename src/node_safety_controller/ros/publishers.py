"""Construction and publishing of the messages that several nodes use."""

import array
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from geometry_msgs.msg import Twist, TwistStamped
from numpy.typing import ArrayLike
from rclpy.duration import Duration
from sensor_msgs.msg import PointCloud2, PointField

from ..adapters.messages import PEER_FIELDS, set_command
from ..errors import InputError
from ..model.disc_columns import VX

try:
    from tf2_msgs.msg import TFMessage
except ImportError:  # the ROS wheels lack it
    TFMessage = None


@cache
def _create_point_fields(column_count: int) -> list[Any]:
    """Return the fields. x and y are float64: a float32 UTM northing has a resolution of 0.5 m."""
    datatypes = dict.fromkeys(("z", *PEER_FIELDS[VX:column_count]), PointField.FLOAT32)
    datatypes["id"] = PointField.UINT32
    return [
        PointField(name="x", offset=0, datatype=PointField.FLOAT64, count=1),
        PointField(name="y", offset=8, datatype=PointField.FLOAT64, count=1),
        *(
            PointField(name=name, offset=16 + 4 * i, datatype=datatype, count=1)
            for i, (name, datatype) in enumerate(datatypes.items())
        ),
    ]


def get_command_class(command_type: str) -> Any:
    if command_type != "ackermann":
        return TwistStamped if command_type == "twist_stamped" else Twist
    try:
        from ackermann_msgs.msg import AckermannDriveStamped
    except ImportError:
        raise InputError(
            "command_type: ackermann needs the ROS package ackermann_msgs; install it, or use twist"
        ) from None
    return AckermannDriveStamped


def make_stamp(t: float) -> Any:
    seconds, nanoseconds = divmod(round(t * 1e9), 10**9)
    return Time(sec=seconds, nanosec=nanoseconds)


def create_disc_cloud(stamp: Any, frame: str, discs: ArrayLike, ids: ArrayLike) -> Any:
    """Create the PointCloud2 of the `obstacles` or `peers` topic from discs or announcements."""
    rows = np.atleast_2d(discs)
    fields = _create_point_fields(rows.shape[1])
    points = np.zeros((len(rows), len(fields) + 2), "<f4")  # x and y fill two columns each
    points[:, :4].view("<f8")[:], points[:, 5:-1] = rows[:, :VX], rows[:, VX:]
    points.view("<u4")[:, -1] = ids
    cloud = PointCloud2(fields=fields, height=1, width=len(rows), is_dense=True)
    cloud.header.stamp, cloud.header.frame_id = stamp, frame
    cloud.point_step, cloud.row_step = 4 * points.shape[1], points.nbytes
    cloud.data = array.array("B", points.tobytes())
    return cloud


class CommandPublisher:
    """A publisher of commands in the message type that `command_type` selects."""

    def __init__(self, node: Any, topic: str, command_type: str) -> None:
        self._message, self._command_type = get_command_class(command_type)(), command_type
        self._publisher = node.add_publisher(type(self._message), topic)

    def publish(
        self, t: float, twist: Sequence[float], frame: str = "", steer: float = 0.0
    ) -> None:
        message = self._message
        if self._command_type != "twist":
            message.header.stamp, message.header.frame_id = make_stamp(t), frame
        set_command(message, twist, steer)
        self._publisher.publish(message)

    def publish_final_stop(self, t: float, steer: float = 0.0) -> None:
        """Publish zero and wait for delivery: many bases hold their last command indefinitely."""
        self.publish(t, (0.0, 0.0, 0.0), steer=steer)
        self._publisher.wait_for_all_acked(Duration(seconds=0.2))


class DiagnosticsPublisher:
    """A publisher of the status of `node` on /diagnostics."""

    def __init__(self, node: Any) -> None:
        self._node, self._publisher = node, node.add_publisher(DiagnosticArray, "/diagnostics")

    def publish(self, t: float, level: bytes, message: str, values: Mapping[str, str]) -> None:
        status = DiagnosticStatus(
            level=level,
            name=self._node.get_fully_qualified_name(),
            message=message,
            hardware_id=self._node.get_namespace(),
            values=[KeyValue(key=key, value=value) for key, value in values.items()],
        )
        report = DiagnosticArray(status=[status])
        report.header.stamp = make_stamp(t)
        self._publisher.publish(report)

"""Access to ROS-shaped messages by field name, with no dependency on ROS."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..array_types import Array, Triple
from .tf_buffer import compute_yaw, get_stamp

DISC_FIELDS = ("x", "y", "vx", "vy", "radius")
_LIMIT_FIELDS = ("max_speed", "max_accel", "max_yaw_accel", "reaction")
PEER_FIELDS = (
    *(*DISC_FIELDS, *_LIMIT_FIELDS, "wish_speed", "cmd_vx", "cmd_vy", "cmd_wz"),
    *("max_decel", "position_tolerance", "max_apparent_age", "max_round_trip"),
)
_POINT_TYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"), start=1))


def compute_message_age(header: Any, t: float) -> float:
    """Return `t` minus the header stamp in s: negative for a future stamp, 0 for an unset one."""
    stamp = get_stamp(header)
    return t - stamp if stamp else 0.0


def parse_twist(message: Any) -> Triple:
    """Return (vx, vy, wz) from a Twist, or from a message with a `twist` field."""
    twist = getattr(message, "twist", message)
    return twist.linear.x, twist.linear.y, twist.angular.z


def parse_command(message: Any) -> tuple[Triple, float | None]:
    """Return the twist and the steering angle (None if absent) of any command message type."""
    if drive := getattr(message, "drive", None):
        return (drive.speed, 0.0, 0.0), drive.steering_angle
    return parse_twist(message), None


def parse_pose(pose: Any) -> Triple:
    return pose.position.x, pose.position.y, compute_yaw(pose.orientation)


def parse_target_observation(
    message: Any, t: float, odom_frame: str, stamped: bool = True
) -> tuple[float, tuple[float, float]]:
    """Return the observation time and the target position (x, y) of a PoseStamped.

    Raises ValueError if the message names a frame other than `odom_frame`.
    """
    if (frame := message.header.frame_id) not in ("", odom_frame):
        raise ValueError(f"frame_id is '{frame}'; publish the pose in '{odom_frame}'")
    position = message.pose.position
    return t - max(compute_message_age(message.header, t), 0.0) * stamped, (position.x, position.y)


def set_pose(pose: Any, x: float, y: float, yaw: float = 0.0) -> None:
    pose.position.x, pose.position.y = x, y
    pose.orientation.z, pose.orientation.w = math.sin(yaw / 2), math.cos(yaw / 2)


def set_twist(twist: Any, values: Sequence[float]) -> None:
    twist.linear.x, twist.linear.y, twist.angular.z = values


def set_command(message: Any, twist: Sequence[float], steer: float) -> None:
    """Write `twist` and `steer` into a command message; the inverse of `parse_command`."""
    if drive := getattr(message, "drive", None):
        drive.speed, drive.steering_angle = twist[0], steer
    else:
        set_twist(getattr(message, "twist", message), twist)


@lru_cache(maxsize=64)
def _create_point_dtype(
    fields: tuple[tuple[str, int, int], ...], point_step: int, big_endian: bool
) -> np.dtype[Any]:
    used_fields = [field for field in fields if field[0] in (*PEER_FIELDS, "z", "id")]
    byte_order = ">" if big_endian else "<"
    return np.dtype(
        {
            "names": [name for name, _, _ in used_fields],
            "offsets": [offset for _, offset, _ in used_fields],
            "formats": [byte_order + _POINT_TYPES[datatype] for _, _, datatype in used_fields],
            "itemsize": point_step,
        }
    )


def _read_columns(
    cloud: Any, names: Sequence[str], required_count: int, dtype: type
) -> tuple[Any, Any]:
    """Return the fields `names` of a PointCloud2 as columns, and the structured point array.

    The first `required_count` names must be present.
    """
    if not cloud.width * cloud.height:
        return np.zeros((0, len(names)), dtype), None
    fields = tuple((field.name, field.offset, field.datatype) for field in cloud.fields)
    try:
        point_dtype = _create_point_dtype(fields, cloud.point_step, cloud.is_bigendian)
        strides = max(cloud.row_step, cloud.width * cloud.point_step), cloud.point_step
        records = np.ndarray((cloud.height, cloud.width), point_dtype, cloud.data, strides=strides)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"malformed cloud: {error}") from None
    if not set(names[:required_count]) <= set(field_names := point_dtype.names or ()):
        raise ValueError(f"the cloud must have the fields {', '.join(names[:required_count])}")
    columns: Any = np.zeros((*records.shape, len(names)), dtype)
    for i, name in enumerate(names):
        if name in field_names:
            columns[..., i] = records[name]
    return columns.reshape(-1, len(names)), records


def parse_points(cloud: Any) -> Any:
    """Return the (n, 3) points (x, y, z) of a PointCloud2. Raises ValueError if malformed."""
    return _read_columns(cloud, "xyz", 3, np.float32)[0]


def parse_discs(cloud: Any, fields: Sequence[str] = DISC_FIELDS) -> tuple[Array, list[int] | None]:
    """Return the (n, len(fields)) table of a PointCloud2, and its ids (None if absent).

    Absent fields other than x and y are 0. Raises ValueError if the cloud is malformed.
    """
    discs, records = _read_columns(cloud, fields, 2, np.float64)
    has_ids = records is not None and "id" in records.dtype.names
    return discs, records["id"].ravel().tolist() if has_ids else None
